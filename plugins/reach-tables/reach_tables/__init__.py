"""Tables in files, whatever they hold. The libraries for a format are imported only when they are needed."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
