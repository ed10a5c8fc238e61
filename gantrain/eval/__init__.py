"""Metrics for generated data, the features they are measured in, image grids and summaries.

`score` does a whole evaluation in one call. The other metrics take features or logits.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
