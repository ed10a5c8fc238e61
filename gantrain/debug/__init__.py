"""Tools for inspecting a run: tensor recording, the embedding projector and diagnosis.

None of these hooks changes the trained weights.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
