"""The one training loop, and the run folders that it fills. It knows no method."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
