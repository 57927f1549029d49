"""Random changes to samples. A scan is never warped: the positions that sample it are."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

# The tone curve's knots in HU: the floor, fat, unenhanced tissue, enhanced tissue, bone. The ends stay put.
KNOTS = (-125.0, -80.0, 35.0, 200.0, 275.0)


class Luck:
    """Seeded random numbers, as Python values or as tensors on a device."""

    def __init__(self, seed: Sequence[int], device: torch.device) -> None:
        self.numbers = np.random.default_rng(seed)
        self.device = device
        self.generator = torch.Generator(device).manual_seed(int(self.numbers.integers(2**62)))

    def hits(self, probability: float) -> bool:
        return bool(self.numbers.random() < probability)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def uniform(self, count: int, low: float, high: float, probability: float = 1.0) -> Tensor:
        """Values of shape (count, 1, 1, 1); each is 0 unless its chance comes up."""
        values = self.numbers.uniform(low, high, count) * (self.numbers.random(count) < probability)
        return torch.tensor(values, dtype=torch.float32, device=self.device).view(-1, 1, 1, 1)

    def smooth(self, shape: Sequence[int], knots: int) -> Tensor:
        """Noise (N, C, h, w) that is interpolated between ``knots`` values along each of h and w."""
        coarse = self.normal(*shape[:2], knots, knots)
        return functional.interpolate(coarse, tuple(shape[2:]), mode="bilinear", align_corners=True)

    def pose(self, degrees: float, scale: float) -> np.ndarray:
        """A 3 x 3 map that turns by about ``degrees`` round each axis and stretches by up to about ``scale``."""
        turn = Rotation.from_rotvec(self.numbers.normal(0, degrees, 3), degrees=True).as_matrix()
        return turn * np.exp(self.numbers.uniform(-scale, scale) + self.numbers.uniform(-scale, scale, 3) / 2)


def unenhanced(hu: Tensor) -> Tensor:
    """HU as they might be without contrast agent: all soft tissue is alike, and fat and bone are as they were."""
    return hu - 0.88 * (hu - 35).clamp(0, 195) + 3.8 * (hu - 230).clamp(0, 45)


def _extremes(hu: Tensor, reach: int) -> tuple[Tensor, Tensor]:
    """The least and the greatest of the samples (N, C, h, w) within ``reach`` channels of each."""
    low, high = hu.clone(), hu.clone()
    for shift in range(1, min(reach + 1, hu.shape[1])):
        for here, there in ((slice(shift, None), slice(-shift)), (slice(-shift), slice(shift, None))):
            low[:, here].clamp_(max=hu[:, there])
            high[:, here].clamp_(min=hu[:, there])
    return low, high


def shadows(points: Tensor, strength: float, luck: Luck) -> Tensor:
    """Streaks in HU at positions (N, C, h, w, 3): bands along axial lines, as arms beside the body cast."""
    count = len(points)
    angle, period = luck.uniform(count, 0, np.pi), luck.uniform(count, 12, 70)
    across = (
        points[..., 0] * angle.cos() + points[..., 1] * angle.sin() + points[..., 2] * luck.uniform(count, -0.4, 0.4)
    )
    phase = across * (2 * np.pi / period) + luck.uniform(count, 0, 2 * np.pi)
    return (phase.sin() + 0.5 * (2.7 * phase).sin() - 0.5) * luck.uniform(count, 0, strength, 0.3)


def vary_appearance(
    hu: Tensor, organ: Tensor, level: float, noise: float, luck: Luck, edge: int = 0
) -> tuple[Tensor, Tensor]:
    """Give samples (N, C, h, w) another contrast phase, tone and noise. Return them and the organ's new level.

    ``organ`` is the organ's share of each sample, and ``noise`` the largest standard deviation added, in HU.
    An edge is taken to reach ``edge`` channels each way. A sample on it stays the same mix of the tissues on its two
    sides: toning the sample itself would move the edge.
    """
    count = len(hu)
    uptake = luck.uniform(count, -30, 45, 0.3)
    layers = luck.smooth((count, hu.shape[1] + 2, *hu.shape[2:]), hu.shape[2] // 3)
    mottle = (layers[:, :-2] + layers[:, 1:-1] + layers[:, 2:]) / 3  # the arterial phase's patchy uptake
    hu = hu + organ * (uptake + mottle * luck.uniform(count, 0, 70, 0.15))

    tissue = luck.uniform(count, -15, 15)
    enhanced = tissue + luck.uniform(count, -40, 45)
    enhanced = torch.where(luck.uniform(count, 1, 1, 0.35) > 0, tissue + luck.uniform(count, -155, -70), enhanced)
    fat = luck.uniform(count, -20, 25) + luck.uniform(count, 0, 55, 0.2)  # thin or swollen patients' fat is denser
    shifts = [0 * tissue, fat, tissue, enhanced, 0 * tissue]

    def toned(values: Tensor) -> Tensor:
        result = values.clone()
        for k in range(len(KNOTS) - 1):
            slope = (shifts[k + 1] - shifts[k]) / (KNOTS[k + 1] - KNOTS[k])
            result.addcmul_(values.clamp(KNOTS[k], KNOTS[k + 1]).sub_(KNOTS[k]), slope)
        return result

    if edge:
        low, high = _extremes(hu, edge)
        recoloured = torch.lerp(toned(low), toned(high), (hu - low) / (high - low).clamp(min=1e-3))
    else:
        recoloured = toned(hu)
    shading = luck.smooth((count, 1, *hu.shape[2:]), 4) * luck.uniform(count, 0, noise, 0.3)
    shading += luck.normal(count, 1, hu.shape[2], 1) * luck.uniform(count, 0, noise, 0.1)  # streaks
    grain = luck.normal(*hu.shape) * luck.uniform(count, 0, noise, 0.6)
    return recoloured + shading + grain, toned(level + uptake) + 6 * luck.normal(count, 1, 1, 1)


def vary_neighbours(hu: Tensor, shares: Tensor, level: float, luck: Luck) -> Tensor:
    """Give each neighbour (K, C, h, w) of one sample its own contrast, and make parts of some look like the organ."""
    count, plane = len(shares), (len(shares), 1, *hu.shape[2:])
    hu = hu + (shares * luck.uniform(count, -40, 50, 0.35)).sum(0)
    disguise = level + luck.uniform(count, -25, 45) + luck.smooth(plane, hu.shape[2] // 3) * luck.uniform(count, 0, 30)
    cover = shares * (3 * luck.smooth(plane, hu.shape[2] // 8) + 1).sigmoid() * luck.uniform(count, 0.6, 1, 0.35)
    return hu + (cover * (disguise - hu)).sum(0)


def swell_neighbour(values: Tensor, points: Tensor, centre: Tensor, group: int, level: float, luck: Luck) -> Tensor:
    """Let a neighbour that looks like the organ bulge into it, as a full stomach does, with a thin line of fat between.

    ``values`` (HU, the organ's share, the neighbours' shares) were sampled at ``points`` (C, h, w, 3).
    """
    rng, away = luck.numbers, points - centre
    depth = rng.uniform(25, 50) - (away * away.new_tensor(rng.uniform(0.7, 1.2, 3))).norm(dim=-1)
    yields = 1 - ((values[0] - 200) / 50).clamp(0, 1)  # bone does not
    inside, rim = (depth / 1.2).sigmoid() * yields, torch.exp(-(depth / 3.5).square()) * yields * (1 - values[group])
    mottle, fill = luck.smooth((1, *depth.shape), depth.shape[1] // 2)[0], level + rng.uniform(-35, 25)
    gas = ((away[..., 1] + rng.uniform(-50, 20)) / 20 + mottle - 1).clamp(0, 1)  # it rises to the front
    swollen = values * (1 - inside)
    swollen[0] += inside * (fill + rng.uniform(0, 12) * mottle - gas * rng.uniform(0.3, 1) * (fill - KNOTS[0]))
    swollen[0] -= rim * rng.uniform(0.1, 0.6) * (swollen[0] - KNOTS[1]).clamp(min=0)
    swollen[group] += inside
    return swollen


def remove_organ(hu: Tensor, organ: Tensor, luck: Luck) -> Tensor:
    """Paint the organ out of samples (N, C, h, w), with plain fat or with a texture like bowel."""
    count = len(hu)
    texture = luck.smooth((count, 1, *hu.shape[2:]), hu.shape[2] // 3) * luck.uniform(count, 50, 120, 0.4)
    fill = (luck.uniform(count, -125, 5) + texture).clamp(min=KNOTS[0])
    return torch.lerp(hu, fill.expand_as(hu), (organ * luck.uniform(count, 1, 4)).clamp(max=1))
