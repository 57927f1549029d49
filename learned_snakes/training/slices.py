"""Training samples and loss for the coarse network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from learned_snakes.geometry.slices import VIEWS, slice_offsets
from learned_snakes.geometry.warp import radius
from learned_snakes.networks import LearnedSnakes
from learned_snakes.training.augment import (
    Luck,
    remove_organ,
    shadows,
    swell_neighbour,
    unenhanced,
    vary_appearance,
    vary_neighbours,
)
from learned_snakes.training.cases import Case
from learned_snakes.training.shapes import warp_into
from learned_snakes.transforms.coarse import MIRRORED, ORGAN, CoarseMaskd


@dataclass
class SliceTask:
    """Crops of slices, warped and recoloured. Lengths here are in the network's pixels.

    Args:
        pixels: in one step's batch; 0 leaves the coarse network as it is.
        sizes: the crops' sides; each step draws one.
        degrees: the spread of their rotation.
        mirrored: the share of axial crops that are mirrored, to teach the network to notice that.
        removed: the share with the organ painted out.
        cut: the share from a scan that ends near the organ.
        plain: the share without contrast agent.
        crowded: the share in which a neighbour swells into the organ.
        streaks: the strongest shadows added, in HU.
        shapes: outlines from ``read_shapes``; the organ is warped into one of them in the ``reshaped`` share of crops.
    """

    coarse: CoarseMaskd
    pixels: int = 28_000
    sizes: Sequence[int] = (40, 40, 48, 56, 72)
    degrees: float = 10.0
    mirrored: float = 0.25
    removed: float = 0.06
    cut: float = 0.25
    plain: float = 0.18
    crowded: float = 0.25
    streaks: float = 15.0
    shapes: Sequence[Tensor] = ()
    reshaped: float = 0.35
    learning_rate: float = 2e-3

    @property
    def active(self) -> bool:
        return self.pixels > 0

    def batch(self, cases: Sequence[Case], odds: np.ndarray, network: LearnedSnakes, luck: Luck) -> list[Tensor]:
        """Inputs (N, 3, h, w), and targets and their weights (N, channels, h, w)."""
        size = int(luck.numbers.choice(self.sizes))
        chosen = luck.numbers.choice(len(cases), max(2, round(self.pixels / size**2)), p=odds)
        return [
            torch.stack(part)
            for part in zip(*(self._sample(cases[k], size, network, luck) for k in chosen), strict=True)
        ]

    def _sample(self, case: Case, size: int, network: LearnedSnakes, luck: Luck) -> tuple[Tensor, Tensor, Tensor]:
        views, channels = self.coarse.views, network.coarse.out_channels
        view = views[0] if luck.hits(0.3) else str(luck.numbers.choice(views))
        flipped = channels > MIRRORED and view == "axial" and luck.hits(self.mirrored)
        points = self._positions(case, view, size, flipped, luck)
        values, level = self._values(case, points, luck)
        hu, organ, others = values[:1], values[1:2], values[2:]
        others = others * (1 - organ)
        hu = vary_neighbours(hu, others, level, luck)
        if luck.hits(self.removed):
            hu, organ = remove_organ(hu, organ, luck), 0 * organ
        hu = vary_appearance(hu, organ, level, 10, luck)[0][0] + shadows(points[None], self.streaks, luck)[0]

        target, weight = hu.new_zeros(2, channels, size, size)
        known, say = others[: max(channels - 2, 0), 1], 0.5 if flipped else 1.0
        target[ORGAN], weight[ORGAN] = organ[0, 1], say
        target[2 : 2 + len(known)], weight[2 : 2 + len(known)] = known, say
        if channels > MIRRORED and view == "axial":
            target[MIRRORED] = flipped
            weight[MIRRORED] = (hu[1] > network.window[0] + 60) * (3 if flipped else 1)  # they are the fewer
        return network.scaled(hu), target, weight

    def _values(self, case: Case, points: Tensor, luck: Luck) -> tuple[Tensor, float]:
        """The channels of ``case.small`` at some positions, and the organ's level in them."""
        layers, level = points[None], case.level
        if luck.hits(0.2):  # thick slices
            reach = points.new_tensor([0, 0, luck.numbers.uniform(0.3, 0.7) * self.coarse.cell[2]])
            layers = torch.stack([points + reach, points - reach])
        values = case.small.sample(layers).mean(1)
        if luck.hits(self.plain):
            values[0], level = case.plain.sample(layers).mean(0), float(unenhanced(torch.tensor(level)))
        if len(case.contacts) and luck.hits(self.crowded):
            centre = case.contacts[luck.numbers.integers(len(case.contacts))]
            group = 2 + int(case.small.sample(centre[None, None])[2:].argmax())
            values = swell_neighbour(values, points, centre + 6 * luck.normal(3), group, level, luck)
        return values, level

    def _positions(self, case: Case, view: str, size: int, flipped: bool, luck: Luck) -> Tensor:
        rng, cell, box = luck.numbers, self.coarse.cell, case.small.grid.box
        organ = case.pivots.mean(0)
        if view == "axial" and luck.hits(0.4):  # anywhere in the scan, as scouting looks
            centre = organ.new_tensor(box.centre + (box.high - box.low) * rng.uniform(-0.5, 0.5, 3) * [0.4, 0.3, 1])
        else:
            spread = np.full(3, size / 10)
            spread[VIEWS[view][0]] = 2.5
            anchor = torch.lerp(case.pivots[rng.integers(len(case.pivots))], organ, rng.uniform(0, 0.3))
            centre = anchor + organ.new_tensor(rng.normal(0, spread) * cell)
        pose = luck.pose(self.degrees, 0.2) * [-1 if flipped else 1, 1, 1]
        pixel = organ.new_tensor(cell)
        offsets = slice_offsets(view, (size, size), cell, self.coarse.context, luck.device) / pixel
        warp = luck.smooth((1, 3, size, size), size // 10).movedim(1, -1) * rng.uniform(0, 1.3)
        points = centre + (offsets @ organ.new_tensor(pose.T) + warp) * pixel
        if self.shapes and luck.hits(self.reshaped):
            moves = warp_into(self.shapes[int(rng.integers(len(self.shapes)))], case.pivots, luck).displacement(points)
            points = points + moves - moves[1, size // 2, size // 2]
        elif luck.hits(0.4):  # a smaller or a larger organ
            away = points - organ
            reach = radius(case.pivots) ** 2
            points = points + rng.uniform(-0.35, 0.6) * away * torch.exp(-away.square().sum(-1, True) / (3 * reach))
        if luck.hits(self.cut):
            low, high = case.pivots.amin(0), case.pivots.amax(0)
            margins = rng.uniform(0, 6, (2, 3)) * cell if luck.hits(0.5) else np.full((2, 3), np.inf)
            if np.isinf(margins[0, 0]) or luck.hits(0.2):
                margins[rng.integers(2), 2] = -rng.uniform(0, 0.7) * float(high[2] - low[2])
            points = points.clamp(low - organ.new_tensor(margins[0]), high + organ.new_tensor(margins[1]))
        return points

    def loss(self, network: LearnedSnakes, inputs: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """Cross-entropy plus soft Dice over the batch; the channels after the organ's count for less."""
        logits, axes = network.coarse(inputs).float(), (0, 2, 3)
        entropy = functional.binary_cross_entropy_with_logits(logits, target, weight, reduction="none").mean(axes)
        found = logits.sigmoid()
        both, either = (weight * found * target).sum(axes), (weight * (found.square() + target.square())).sum(axes)
        overlap = (2 * both + 20) / (either + 20)
        channel = torch.arange(len(entropy), device=entropy.device)
        losses = torch.where(channel == MIRRORED, 4 * entropy, 4 * entropy + 1 - overlap)
        return (losses * torch.where(channel == ORGAN, 1.0, 0.25)).sum()
