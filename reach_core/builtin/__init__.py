"""The plugins that ship inside the core. Like any other plugin, they import only public names."""
