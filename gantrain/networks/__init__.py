"""Ordinary Keras models for images in [-1, 1], one family to a file."""

from gantrain.networks._backbone import backbone
from gantrain.networks._dcgan import discriminator, generator
from gantrain.networks._light import light_generator
from gantrain.networks._projected import projected_discriminator

__all__ = ["backbone", "discriminator", "generator", "light_generator", "projected_discriminator"]
