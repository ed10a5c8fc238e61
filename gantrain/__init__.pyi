from . import data as data
from . import eval as eval
from ._tuples import GANModel as GANModel
