"""Ordinary Keras models for images in [-1, 1], one family to a file."""

from gantrain.networks._backbone import backbone
from gantrain.networks._dcgan import discriminator, generator
from gantrain.networks._latents import project, truncated
from gantrain.networks._mixture import Mixture
from gantrain.networks._pix2pix import patch_discriminator, resnet_generator, unet_generator
from gantrain.networks._projected import light_generator, projected_discriminator
from gantrain.networks._r3gan import r3gan_discriminator, r3gan_generator
from gantrain.networks._residual import residual_discriminator, residual_generator
from gantrain.networks._state_dicts import from_state_dict
from gantrain.networks._stylegan2 import stylegan2_discriminator, stylegan2_generator
from gantrain.networks._translating import translation_generator

__all__ = [
    "Mixture",
    "backbone",
    "discriminator",
    "from_state_dict",
    "generator",
    "light_generator",
    "patch_discriminator",
    "project",
    "projected_discriminator",
    "r3gan_discriminator",
    "r3gan_generator",
    "residual_discriminator",
    "residual_generator",
    "resnet_generator",
    "stylegan2_discriminator",
    "stylegan2_generator",
    "translation_generator",
    "truncated",
    "unet_generator",
]
