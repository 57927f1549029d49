"""The step that runs the coarse network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from learned_snakes.geometry.batches import batches
from learned_snakes.geometry.components import label_components
from learned_snakes.geometry.slices import VIEWS, slice_offsets
from learned_snakes.geometry.volume import SLACK, Box, Grid, Volume, occupied_box
from learned_snakes.networks import LearnedSnakes
from learned_snakes.transforms.step import NoOrgan, State, Step, check_option

ORGAN, MIRRORED = 0, 1  # the coarse network's first channels
BATCH_PIXELS = 24_000
SURENESS = 4  # a part's score is the sum of its probabilities to this power: a sure organ beats a larger guess
RIVAL_SHARE = 0.2  # of the best score, above which another part also gets a close look
TISSUE_HU = 10  # above the scan's floor
MIRROR = np.diag([-1.0, 1, 1, 1])


def mirrored(volume: Volume) -> Volume:
    return Volume(volume.data, MIRROR @ volume.affine)


def _seen(probability: Volume, scan: Grid) -> Volume:
    """Zero outside the scan, where the network was shown the edge's values drawn out."""
    return probability.holding(probability.data * scan.contains(probability.grid.points(probability.data.device)))


def _candidates(probability: Volume, threshold: float) -> list[Box]:
    """Boxes round the likeliest part above a threshold and up to two rivals, the likeliest first."""
    labels = label_components(probability.data > threshold)
    scores = torch.bincount(labels.flatten(), probability.data.flatten() ** SURENESS)
    scores[0] = 0
    best, ids = (values.tolist() for values in scores.topk(min(3, len(scores))))
    rivals = [label for score, label in zip(best, ids, strict=True) if score > RIVAL_SHARE * best[0]]
    return [occupied_box(probability.holding(labels == label)) for label in rivals]


@dataclass
class CoarseMaskd(Step):
    """Eq. 6: run the DeepLabv3+ on slices of the small copy.

    Args:
        pitch: the size of the network's pixels, for all axes or for each.
        context: how far off a slice's two neighbour channels lie.
        views: the planes to look in; their probabilities are averaged.
        stride: the gap between slices, in pixels.
        scout_gap: first look at axial slices this far apart, then only round what they show. 0 looks everywhere.
        scout_zoom: how many times larger the pixels of that first look are.
        min_size: the fewest pixels a side that the network is shown.
    """

    pitch: float | Sequence[float] = 5.0
    context: float = 7.0
    views: Sequence[str] = ("axial", "coronal", "sagittal")
    stride: float = 3.0
    scout_gap: float = 30.0
    scout_zoom: float = 1.2
    min_size: int = 40

    def __post_init__(self) -> None:
        for view in self.views:
            check_option("view", view, VIEWS)
        self.cell = np.broadcast_to(np.asarray(self.pitch, float), 3)

    def update(self, state: State) -> State:
        image, small, network = state["image"], state["small"], state["network"]
        if not self.scout_gap:
            return {"probability": self._average_views(network, small, small.grid.box)}
        scouted = self._scout(network, small)
        if self._mirror_score(scouted) > 0.3:
            other = self._scout(network, mirrored(small))
            if self._mirror_score(other) < self._mirror_score(scouted):
                image, small, scouted = mirrored(image), mirrored(small), other
            if self._mirror_score(scouted) > 0.5:  # wrong either way round, as a crop of the liver alone looks
                raise NoOrgan
        margin = self.scout_gap * np.array([0.5, 0.5, 1])
        boxes = _candidates(scouted.holding(scouted.data[ORGAN]), 0.2)
        looks = [self._look_closely(network, small, box.grown(margin), image.grid) for box in boxes]
        if not looks:
            raise NoOrgan
        best = max(looks, key=lambda look: float((_seen(look, image.grid).data ** SURENESS).sum()))
        return {"image": image, "small": small, "probability": best}

    def look(self, network: LearnedSnakes, small: Volume, view: str, box: Box, gap: float, zoom: float = 1) -> Volume:
        """Every channel's probabilities on slices at most ``gap`` apart through a box."""
        across, *plane = axes = VIEWS[view]
        extent, steps = box.high - box.low, self.cell * zoom
        shape = np.maximum(np.ceil((extent / steps + 1 - SLACK) / 8) * 8, self.min_size).astype(int)
        shape[across] = max(np.ceil(extent[across] / gap - SLACK), 1) + 1
        steps[across] = max(extent[across], SLACK) / (shape[across] - 1)
        half = steps * (shape - 1) / 2
        grid = Grid.covering(Box(box.centre - half, box.centre + half), steps)
        centres = np.tile(box.centre, (shape[across], 1))
        centres[:, across] = grid.affine[across, 3] + steps[across] * np.arange(shape[across])
        offsets = slice_offsets(view, shape[plane].tolist(), steps, self.context, small.data.device)
        places = offsets.new_tensor(centres)[:, None, None, None]
        stacks = (small.sample(places[some] + offsets) for some in batches(places, shape[plane].prod(), BATCH_PIXELS))
        logits = torch.cat([network.coarse(network.scaled(stack)).float() for stack in stacks])
        return Volume(logits.sigmoid().transpose(0, 1).permute(0, *(np.argsort(axes) + 1)), grid.affine)

    def _scout(self, network: LearnedSnakes, small: Volume) -> Volume:
        body = small.data > small.data.min() + TISSUE_HU
        if not body.any():
            raise NoOrgan
        box = occupied_box(small.holding(body))
        return _seen(self.look(network, small, "axial", box, self.scout_gap, self.scout_zoom), small.grid)

    def _average_views(self, network: LearnedSnakes, small: Volume, box: Box) -> Volume:
        grid = Grid.covering(box, self.cell)
        looks = (self.look(network, small, view, box, self.stride * self.cell[VIEWS[view][0]]) for view in self.views)
        organ = [look.holding(look.data[ORGAN]).resampled(grid).data for look in looks]
        return Volume(torch.stack(organ).mean(0), grid.affine)

    def _look_closely(self, network: LearnedSnakes, small: Volume, box: Box, scan: Grid) -> Volume:
        """Average the views in a box, which grows until it holds the organ whole."""
        while True:
            box = box.within(scan.box)
            probability = self._average_views(network, small, box)
            organs = _candidates(_seen(probability, scan), 0.5)
            if not organs:
                return probability
            below = (organs[0].low < box.low + self.cell / 2) & (box.low > scan.box.low + SLACK)
            above = (organs[0].high > box.high - self.cell / 2) & (box.high < scan.box.high - SLACK)
            if not (below.any() or above.any()):
                return probability
            box = Box(box.low - 2 * self.scout_gap * below, box.high + 2 * self.scout_gap * above)

    @staticmethod
    def _mirror_score(scouted: Volume) -> float:
        """How sure the network is that left and right are swapped, asked where it sees organs."""
        if len(scouted.data) <= MIRRORED:
            return 0.0
        organs = scouted.data.sum(0) - scouted.data[MIRRORED]
        return float((scouted.data[MIRRORED] * organs).sum() / organs.sum().clamp(min=1e-6))
