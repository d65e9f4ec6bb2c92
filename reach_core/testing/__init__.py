"""The testing kit: a throwaway runtime, a scripted model, and the contract suites for plugins.

The suites import pytest, so every name loads on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
