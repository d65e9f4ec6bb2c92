"""Pydantic AI agents as durable ones. Names load on first use, so that `reach --help` stays quick."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
