"""What each command does, as one call: from a file to a model, and from a model to its results.

A ``source`` is anything that ``mlemb.data.load`` takes, and further keywords go to that function.
Rows count from 1. An output is checked before the work, and replaced whole or not at all.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
