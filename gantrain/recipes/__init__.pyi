from ._catalogue import get as get
from ._catalogue import stored as stored
from ._dcgan_1 import DCGAN1 as DCGAN1
from ._options import option as option
from ._projected_1 import Projected1 as Projected1
from ._recipe import Recipe as Recipe
from ._training import train as train
