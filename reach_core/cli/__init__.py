"""The `reach` command, and what a plugin needs to add subcommands that behave like its own.

These modules import nothing heavy until it is used, since `reach --help` loads them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
