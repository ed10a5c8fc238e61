"""Hooks for `gan_train`. A hook changes the trained weights only if it assigns a variable."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
