"""Tables in files, whatever they hold. These modules import only each other and libraries."""
