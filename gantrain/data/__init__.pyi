from ._image_set import ImageSet as ImageSet
from ._inputs import batches as batches
from ._inputs import from_dataset as from_dataset
from ._inputs import noise as noise
from ._inputs import seed as seed
from ._load import load as load
from ._named import mnist as mnist
