"""Small agents that reach each other durably, through one protocol.

The public names are listed in `__init__.pyi`. Each loads on first use, so that `reach --help` and a plugin's
`from reach_core import hookimpl` stay quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
