"""Complete training setups, as `gantrain train` runs them. Subclass one to replace a part.

The command line reads the recipes' options before it starts TensorFlow. So a recipe's file imports
TensorFlow and Keras only inside its methods.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
