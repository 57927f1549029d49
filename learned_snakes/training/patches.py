"""Training samples and loss for the evolution network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from learned_snakes.geometry.encryption import rotations_to
from learned_snakes.geometry.rays import Rays
from learned_snakes.geometry.volume import Volume, transform_points
from learned_snakes.networks import LearnedSnakes
from learned_snakes.training.augment import Luck, shadows, vary_appearance
from learned_snakes.training.cases import Case
from learned_snakes.transforms import Encryptd, Evolved

CASES_A_STEP = 4


@dataclass
class PatchTask:
    """Eq. 11 and 12: patches seeded near the true surface and moved by the true distance for a while.

    Args:
        patches: in one step's batch; 0 leaves the evolution network as it is.
        iterations: the paper's M: each patch is taken after 0 to M moves.
        displacement: the usual distance of a pivot from its place, standing for the coarse network's errors.
        strays: the share of pivots that are put five times as far away.
        tilt: the spread of the normals' errors, in radians.
        step_noise: the size of the errors added to each move.
        degrees, scale: how far a case is turned and stretched.
        turned: the share of cases that are turned any way at all, so that thick slices do not always lie axially.
        streaks: the strongest shadows added, in HU.
        edge: how many samples along a ray a blurred edge reaches each way.
        delta: of the Huber loss (Eq. 15).
        side_weight: of a cross-entropy on the distance's sign, which sharpens the boundary.
    """

    encrypt: Encryptd
    evolve: Evolved
    patches: int = 72
    iterations: int = 0
    displacement: float = 2.0
    strays: float = 0.12
    tilt: float = 0.2
    step_noise: float = 1.0
    degrees: float = 10.0
    scale: float = 0.15
    turned: float = 0.12
    streaks: float = 30.0
    edge: int = 2
    delta: float = 0.5
    side_weight: float = 3.0
    learning_rate: float = 3e-3

    @property
    def active(self) -> bool:
        return self.patches > 0

    def batch(self, cases: Sequence[Case], odds: np.ndarray, network: LearnedSnakes, luck: Luck) -> list[Tensor]:
        """Inputs (N, channels, h, w) and true signed distances (N, outputs, h, w)."""
        chosen = luck.numbers.choice(len(cases), CASES_A_STEP, p=odds)
        count = math.ceil(self.patches / CASES_A_STEP)
        return [
            torch.cat(part)
            for part in zip(*(self._sample(cases[k], count, network, luck) for k in chosen), strict=True)
        ]

    def _sample(self, case: Case, count: int, network: LearnedSnakes, luck: Luck) -> tuple[Tensor, Tensor]:
        pose = np.eye(4)
        pose[:3, :3] = luck.pose(90 if luck.hits(self.turned) else self.degrees, self.scale)
        source = case.sources[luck.numbers.choice(3, p=(0.76, 0.12, 0.12))]
        source, distance = (Volume(v.data, pose @ v.affine) for v in (source, case.distance))
        stretch, evolve = float(np.cbrt(np.linalg.det(pose))), self.evolve

        rays = self._seed(case, count, pose, luck)
        moves = torch.as_tensor(luck.numbers.integers(self.iterations + 1, size=(count, 1, 1)), device=luck.device)
        for move in range(self.iterations):
            error = luck.smooth((count, 1, *rays.travelled.shape[1:]), 4) * luck.uniform(count, 0, 2 * self.step_noise)
            steps = (stretch * distance.sample(rays.ends)).clamp(-evolve.tau, evolve.tau) + error[:, 0]
            rays = rays.advanced(steps * (move < moves), evolve.outward_only)

        points = rays.points(evolve.offsets, evolve.inner)
        true = stretch * distance.sample(points)
        organ = (true * (1.5 / float(source.grid.spacing.min()))).sigmoid()
        hu, level = vary_appearance(source.sample(points), organ, case.level, 20, luck, self.edge)
        hu += shadows(points, self.streaks, luck)
        target = true[:, [evolve.offsets.index(offset) for offset in evolve.outputs]].clamp(-evolve.tau, evolve.tau)
        return evolve.features(network, hu, rays, level, source.grid), target

    def _seed(self, case: Case, count: int, pose: np.ndarray, luck: Luck) -> Rays:
        chosen = torch.as_tensor(luck.numbers.integers(len(case.pivots), size=count), device=luck.device)
        spread = self.displacement * (luck.uniform(count, 0.3, 1.7) + luck.uniform(count, 4, 4, self.strays)).view(
            -1, 1
        )
        pivots = transform_points(pose, case.pivots[chosen]) + spread * luck.normal(count, 3)
        normals = functional.normalize(transform_points(pose, case.normals[chosen]), dim=1)
        normals = functional.normalize(normals + self.tilt * luck.normal(count, 3), dim=1)
        angle, hand = luck.uniform(count, 0, 2 * math.pi).flatten(), luck.normal(count).sign()
        cosine, sine, zero = angle.cos(), angle.sin(), 0 * angle
        spins = torch.stack([cosine, -sine * hand, zero, sine, cosine * hand, zero, zero, zero, zero + 1], 1)
        return self.encrypt.rays(pivots, rotations_to(normals) @ spins.view(-1, 3, 3))

    def loss(self, network: LearnedSnakes, inputs: Tensor, target: Tensor) -> Tensor:
        """Eq. 15. Past a clipped target, going further costs nothing."""
        found, tau = network.evolution(inputs).float(), self.evolve.tau
        clipped = torch.where((target.abs() >= tau) & (found * target > tau**2), target, found)
        loss = functional.huber_loss(clipped, target, delta=self.delta)
        if self.side_weight:
            side = functional.binary_cross_entropy_with_logits(found * 1.5, (target * 3).sigmoid())
            loss = loss + self.side_weight * side
        return loss
