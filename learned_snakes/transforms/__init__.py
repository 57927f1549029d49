"""The steps of the method, as MONAI transforms. ``learned_snakes.transforms.step`` lists what they pass on."""

from learned_snakes.transforms.binarize import Binarized
from learned_snakes.transforms.coarse import CoarseMaskd
from learned_snakes.transforms.evolution import Encryptd, Evolved
from learned_snakes.transforms.sampling import Downsampled, Unitsd
from learned_snakes.transforms.surface import EquidistantSurfaced, EstimateNormalsd
from learned_snakes.transforms.voxelization import AlphaShapeVoxelized, VoteVoxelized

__all__ = [
    "AlphaShapeVoxelized",
    "Binarized",
    "CoarseMaskd",
    "Downsampled",
    "Encryptd",
    "EquidistantSurfaced",
    "EstimateNormalsd",
    "Evolved",
    "Unitsd",
    "VoteVoxelized",
]
