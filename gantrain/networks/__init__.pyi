from ._dcgan import discriminator as discriminator
from ._dcgan import generator as generator
