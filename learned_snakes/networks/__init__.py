"""The two networks, and the module that owns both."""

from learned_snakes.networks.deeplab import DeepLabV3Plus
from learned_snakes.networks.model import LearnedSnakes
from learned_snakes.networks.unet import EvolutionUNet

__all__ = ["DeepLabV3Plus", "EvolutionUNet", "LearnedSnakes"]
