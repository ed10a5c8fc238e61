"""GAN training for TensorFlow and Keras 3, in four steps that each return a plain tuple.

`gan_model` -> `gan_loss` -> `gan_train_ops` -> `gan_train`
"""

import os
import sys

import lazy_loader

__version__ = "0.2.0"

# oneDNN's kernels are faster on CPUs without AVX-512 too, where TensorFlow leaves them off. It
# reads this variable only once, as it is imported.
if "tensorflow" not in sys.modules:
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

# `__init__.pyi` lists the public names. They load on first use, so that the command line can
# answer without importing TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
