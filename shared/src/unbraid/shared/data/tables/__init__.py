"""Reading and writing tables.

A file becomes a grid of text (`formats`), the grid gets a header (`_layout`, `_transposed`), and
its cells become numbers or words (`_numbers`, `_words`). `_reading` joins those steps.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
