"""A labelled scan, reduced to what training samples from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from torch import Tensor

from learned_snakes.geometry.components import fill_holes
from learned_snakes.geometry.distance import signed_distance
from learned_snakes.geometry.downsample import average_down, windowed
from learned_snakes.geometry.surface import thin_out
from learned_snakes.geometry.volume import Volume, occupied_box
from learned_snakes.io.labels import read_labelled
from learned_snakes.phantom import SPLEEN, make_phantom
from learned_snakes.training.augment import unenhanced
from learned_snakes.transforms import Binarized, Downsampled, EquidistantSurfaced, EstimateNormalsd, Evolved, Unitsd

MAX_THICKNESS = 8.0  # of the thick-sliced copy, in mm
CONTACT = 25.0  # a neighbour this near to the organ can swell into it, in mm


@dataclass(frozen=True)
class Case:
    small: Volume  # channels: HU, the organ's share of each cell, then each group of neighbours' share
    plain: Volume  # HU on that grid, with the contrast agent taken out before averaging
    sources: Sequence[Volume]  # HU round the organ: as scanned, with thicker slices, and at low resolution
    distance: Volume  # the true signed distance round the organ
    pivots: Tensor
    normals: Tensor
    level: float  # the organ's median HU
    contacts: Tensor  # (N, 3): places in the neighbours that lie near the organ


@dataclass
class PrepareCased(Transform):
    """Read ``image``, ``label`` and, if listed, ``organs`` into a ``Case``, with the steps that inference uses.

    Args:
        label_id: the organ's value in the label; None requires a label with one organ.
        neighbours: groups of ids in ``organs``; the coarse network learns each group as one more class.
        margin: how much of the scan round the organ is kept for rays.
    """

    units: Unitsd
    downsample: Downsampled
    binarize: Binarized
    surface: EquidistantSurfaced
    normals: EstimateNormalsd
    evolve: Evolved
    window: Sequence[float]
    device: torch.device | str = "cpu"
    label_id: int | None = None
    neighbours: Sequence[Sequence[int]] = ()
    margin: float = 45.0

    def __call__(self, data: Mapping[str, Any]) -> Case:
        return self.prepare(*read_labelled(data, self.label_id, with_organs=bool(self.neighbours)))

    def phantoms(self, count: int) -> list[Case]:
        """Cases from the generated spleen phantom, with seeds that the demo and the tests do not use."""
        made = (make_phantom(1000 + k, (1.5, 1.5, 2.0 + k % 4)) for k in range(count))
        tensors = ((torch.from_numpy(image), torch.from_numpy(organs), affine) for image, organs, affine in made)
        return [self.prepare(Volume(image, affine), organs == SPLEEN, organs) for image, organs, affine in tensors]

    def prepare(self, scan: Volume, mask: Tensor, organs: Tensor | None) -> Case:
        image = self.units.convert(scan.holding(scan.data.to(self.device)))
        label = image.holding(mask.to(self.device))
        groups = [] if organs is None else [torch.from_numpy(np.isin(organs.numpy(), ids)) for ids in self.neighbours]
        small = self.downsample.shrink(image, self.window)
        shares = [self.downsample.shrink(image.holding(m.to(self.device)), (0, 1)).data for m in (mask, *groups)]

        box = occupied_box(label).grown(self.margin)
        state: dict[str, Any] = {"image": image, "small": small, "probability": small.holding(shares[0]).crop(box)}
        for step in (
            replace(self.binarize, min_volume=0, sure=0, min_level=None),
            replace(self.surface, spacing=0),
            self.normals,
        ):
            state = step(state)

        source = self.evolve.source(image, box, self.window)
        thickness, slice_axis = scan.grid.spacing.max(), scan.grid.spacing.argmax()
        thick = source.grid.spacing
        thick[slice_axis] = image.grid.spacing[slice_axis] * min(max(2, 5 / thickness), MAX_THICKNESS / thickness)
        solid = label.crop(box)
        solid = solid.holding(fill_holes(solid.data))  # as inference fills them
        limit = self.evolve.tau + 3
        return Case(
            small.holding(torch.stack([small.data, *shares])),
            self.downsample.shrink(image.holding(unenhanced(windowed(image.data, self.window))), self.window),
            (
                source,
                average_down(source, thick, self.window),
                average_down(source, 2.4 * self.evolve.spacing, self.window),
            ),
            self.evolve.source(signed_distance(solid, limit), box, (-limit, limit)),
            state["pivots"],
            state["normals"],
            float(state["level"]),
            _contacts(small.holding(torch.stack(shares)), state["pivots"]),
        )


def _contacts(shares: Volume, pivots: Tensor) -> Tensor:
    """Cells near the pivots that a neighbour fills. The organ, the first channel, may itself be in a group."""
    places = shares.grid.to_world(((shares.data[1:].sum(0) > 0.9) & (shares.data[0] < 0.5)).nonzero())
    return places[torch.cdist(places, thin_out(pivots, CONTACT / 3)).amin(1) < CONTACT]
