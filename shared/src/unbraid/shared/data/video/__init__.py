"""Video: finding it, decoding it by its timestamps, and keeping its frames in the cache."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
