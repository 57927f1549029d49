"""Smooth warps that take one surface onto another."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from learned_snakes.geometry.surface import thin_out

ROUNDS = 5
STIFFNESS = 2e-3  # the cost of a bump's height against the mean miss


def radius(points: Tensor) -> float:
    """The root mean square distance of points (N, 3) from their mean."""
    return float((points - points.mean(0)).square().sum(1).mean().sqrt())


@dataclass(frozen=True)
class Warp:
    """A displacement that is a sum of Gaussian bumps, and so fades away from their ``centres``."""

    centres: Tensor
    heights: Tensor
    width: float

    @staticmethod
    def between(source: Tensor, target: Tensor) -> Warp:
        """Fit the warp that takes surface points (N, 3) onto others (M, 3), pairing the nearest ones both ways."""
        size = radius(target)
        centres = thin_out(source, 0.6 * size)
        warp = Warp(centres, torch.zeros_like(centres), 0.7 * size)
        source, target = thin_out(source, size / 3), thin_out(target, size / 3)
        bumps, ridge = warp._bumps(source), STIFFNESS * torch.eye(len(centres), device=source.device)
        moved = target.mean(0) + (source - source.mean(0)) * size / radius(source)
        for _ in range(ROUNDS):
            gaps = torch.cdist(moved, target)
            starts = torch.cat([torch.arange(len(source), device=source.device), gaps.argmin(0)])
            rows, moves = bumps[starts], torch.cat([target[gaps.argmin(1)], target]) - source[starts]
            heights = torch.linalg.solve(rows.T @ rows / len(rows) + ridge, rows.T @ moves / len(rows))
            moved = source + bumps @ heights
        return Warp(centres, heights, warp.width)

    def _bumps(self, points: Tensor) -> Tensor:
        return torch.cdist(points, self.centres).square_().mul_(-0.5 / self.width**2).clamp_(min=-30).exp_()

    def displacement(self, points: Tensor) -> Tensor:
        """How far the warp moves each point (..., 3)."""
        return (self._bumps(points.reshape(-1, 3)) @ self.heights).view(points.shape)
