"""Steps that find the coarse mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from learned_snakes.geometry.components import fill_holes, largest_component
from learned_snakes.geometry.slices import VIEWS, slice_offsets
from learned_snakes.geometry.volume import SLACK, Box, Grid, Volume, occupied_box
from learned_snakes.networks import LearnedSnakes
from learned_snakes.transforms.step import NoOrgan, State, Step, check_option

ORGAN, MIRRORED = 0, 1  # the coarse network's first channels
BATCH_PIXELS = 20_000
MIRROR = np.diag([-1.0, 1, 1, 1])
FIELD_SLOPE = 10.0  # makes probability less threshold roughly a distance in mm


def mirrored(volume: Volume) -> Volume:
    return Volume(volume.data, MIRROR @ volume.affine)


@dataclass
class CoarseMaskd(Step):
    """Eq. 6: run the DeepLabv3+ on slices of the small copy.

    Args:
        pitch: the size of the network's pixels, for all axes or for each.
        context: how far off a slice's two neighbour channels lie.
        views: the planes to look in; their probabilities are averaged.
        stride: the gap between slices, in pixels.
        scout_gap: first look at axial slices this far apart, then only round what they show. 0 looks everywhere.
        min_size: the fewest pixels a side that the network is shown.
    """

    pitch: float | Sequence[float] = 5.0
    context: float = 7.0
    views: Sequence[str] = ("axial", "coronal", "sagittal")
    stride: float = 2.0
    scout_gap: float = 25.0
    min_size: int = 48

    def __post_init__(self) -> None:
        for view in self.views:
            check_option("view", view, VIEWS)
        self.cell = np.broadcast_to(np.asarray(self.pitch, float), 3)

    def update(self, state: State) -> State:
        image, small, network = state["image"], state["small"], state["network"]
        box = small.grid.box
        if self.scout_gap:
            scouted = self.look(network, small, "axial", box, self.scout_gap)
            if self._mirror_score(scouted) > 0.3:
                other = self.look(network, mirrored(small), "axial", box.mapped(MIRROR), self.scout_gap)
                if self._mirror_score(other) < self._mirror_score(scouted):
                    image, small, scouted = mirrored(image), mirrored(small), other
            box = self._box_round(scouted.holding(scouted.data[ORGAN]), 0.2).grown(
                self.scout_gap * np.array([0.6, 0.6, 1])
            )
        return {"image": image, "small": small, "probability": self._look_closely(network, small, box, image.grid.box)}

    def look(self, network: LearnedSnakes, small: Volume, view: str, box: Box, gap: float) -> Volume:
        """Every channel's probabilities on slices at most ``gap`` apart through a box."""
        across, *plane = axes = VIEWS[view]
        extent, steps = box.high - box.low, self.cell.copy()
        shape = np.maximum(np.ceil((extent / steps + 1 - SLACK) / 8) * 8, self.min_size).astype(int)
        shape[across] = max(np.ceil(extent[across] / gap - SLACK), 1) + 1
        steps[across] = max(extent[across], SLACK) / (shape[across] - 1)
        half = steps * (shape - 1) / 2
        grid = Grid.covering(Box(box.centre - half, box.centre + half), steps)
        centres = np.tile(box.centre, (shape[across], 1))
        centres[:, across] = grid.affine[across, 3] + steps[across] * np.arange(shape[across])
        offsets = slice_offsets(view, shape[plane].tolist(), self.cell, self.context, small.data.device)
        batches = offsets.new_tensor(centres)[:, None, None, None].split(
            max(2, BATCH_PIXELS // int(shape[plane].prod()))
        )
        logits = torch.cat([network.coarse(network.scaled(small.sample(batch + offsets))).float() for batch in batches])
        return Volume(logits.sigmoid().transpose(0, 1).permute(0, *(np.argsort(axes) + 1)), grid.affine)

    def _look_closely(self, network: LearnedSnakes, small: Volume, box: Box, scan: Box) -> Volume:
        """Average the views in a box, which grows until it holds the organ whole."""
        box = box.within(scan)
        while True:
            grid = Grid.covering(box, self.cell)
            looks = (self.look(network, small, v, box, self.stride * self.cell[VIEWS[v][0]]) for v in self.views)
            mean = torch.stack([look.holding(look.data[ORGAN]).resampled(grid).data for look in looks]).mean(0)
            probability = Volume(mean, grid.affine)
            if not self.scout_gap:
                return probability
            organ = self._box_round(probability, 0.5)
            below = (organ.low < box.low + self.cell / 2) & (box.low > scan.low + SLACK)
            above = (organ.high > box.high - self.cell / 2) & (box.high < scan.high - SLACK)
            if not (below.any() or above.any()):
                return probability
            box = Box(box.low - 2 * self.scout_gap * below, box.high + 2 * self.scout_gap * above).within(scan)

    @staticmethod
    def _box_round(probability: Volume, threshold: float) -> Box:
        likeliest = largest_component(probability.data > threshold, probability.data.square())
        if not likeliest.any():
            raise NoOrgan
        return occupied_box(probability.holding(likeliest))

    @staticmethod
    def _mirror_score(scouted: Volume) -> float:
        """How sure the network is that left and right are swapped, asked where it sees organs."""
        if len(scouted.data) <= MIRRORED:
            return 0.0
        organs = scouted.data.sum(0) - scouted.data[MIRRORED]
        return float((scouted.data[MIRRORED] * organs).sum() / organs.sum().clamp(min=1e-6))


def two_means_threshold(values: Tensor) -> float:
    """The value midway between the two centres that K-means finds."""
    threshold = (values.min() + values.max()) / 2
    while (upper := values > threshold).any():
        previous, threshold = threshold, (values[upper].mean() + values[~upper].mean()) / 2
        if abs(threshold - previous) < 1e-6:
            break
    return float(threshold)


def one_solid(field: Volume) -> Volume:
    """Keep a field's largest positive part, with its holes filled."""
    solid = largest_component(field.data > 0)
    if not solid.any():
        raise NoOrgan
    size = field.data.abs().clamp(min=1e-4)
    return field.holding(torch.where(fill_holes(solid), size, -size))


@dataclass
class Binarized(Step):
    """Threshold the probabilities into one solid, or decide that the scan has no such organ.

    Args:
        threshold: a probability, or ``kmeans``.
        spacing: of the grid that the solid is drawn on; None keeps the network's.
        min_volume: the organ is absent unless this much of it (in the unit, cubed) is above ``sure``.
    """

    threshold: float | str = 0.5
    spacing: float | None = 2.5
    min_volume: float = 3000.0
    sure: float = 0.8

    def __post_init__(self) -> None:
        if isinstance(self.threshold, str):
            check_option("threshold, if not a number,", self.threshold, ("kmeans",))

    def update(self, state: State) -> State:
        probability, small = state["probability"], state["small"]
        threshold = two_means_threshold(probability.data) if isinstance(self.threshold, str) else self.threshold
        if self.spacing:
            probability = probability.resampled(Grid.covering(probability.grid.box, self.spacing))
        field = one_solid(probability.holding((probability.data - threshold) * FIELD_SLOPE))
        inside = (field.data > 0).nonzero()
        points = field.grid.to_world(inside)
        sure = (probability.data[inside.unbind(1)] > self.sure) & state["image"].grid.contains(points)
        if not sure.any() or sure.sum() * field.grid.cell_volume < self.min_volume:
            raise NoOrgan
        return {"field": field, "level": small.sample(points[sure][None]).median()}
