"""What the method found in one scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from learned_snakes.geometry.rays import Readings
from learned_snakes.geometry.volume import Volume, occupied_box


@dataclass(frozen=True)
class Segmentation:
    """A scan's result. The fields are in RAS millimetres, and None where no organ was found."""

    scan: Volume
    coarse: Volume | None
    field: Volume | None
    readings: Sequence[Readings]  # in the steps' own frame
    to_world: np.ndarray  # from that frame to RAS millimetres
    seconds: dict[str, float]  # for each kind of step

    @property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self.to_world) < 0)

    def region(self, field: Volume) -> tuple[slice, ...]:
        """The scan's index ranges that hold a field's inside."""
        return self.scan.grid.region(occupied_box(field).grown(field.grid.spacing.max()))

    def mask(self, field: Volume | None) -> Tensor:
        """A field's inside on the scan's own grid, as uint8 in the scan's memory order."""
        mask = torch.zeros_like(self.scan.data, dtype=torch.uint8)
        if field is not None:
            region = self.region(field)
            mask[region] = field.resampled(self.scan.part(region).grid).data > 0
        return mask

    def __deepcopy__(self, memo: object) -> "Segmentation":
        return self  # a MetaTensor copies its metadata freely, and this holds the whole scan
