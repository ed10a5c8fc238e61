"""Ordinary Keras models for images in [-1, 1], one family to a file."""

from gantrain.networks._backbone import backbone
from gantrain.networks._dcgan import discriminator, generator

__all__ = ["backbone", "discriminator", "generator"]
