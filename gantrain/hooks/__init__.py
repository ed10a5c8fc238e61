"""Hooks for `gan_train`. Only what a hook assigns changes what training reaches."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
