"""GAN training for TensorFlow and Keras 3, in four steps that each return a plain tuple.

`gan_model` -> `gan_loss` -> `gan_train_ops` -> `gan_train`
"""

import lazy_loader

from gantrain._base import onednn as _onednn

__version__ = "0.2.0"

_onednn.choose()

# `__init__.pyi` lists the public names. They load on first use, so that the command line can
# answer without importing TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
