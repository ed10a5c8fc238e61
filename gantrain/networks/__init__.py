"""Ordinary Keras models for images in [-1, 1], one family to a file."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
