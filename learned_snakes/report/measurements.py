"""The figures reported for a scan, and the reasons to doubt them."""

from typing import Any

import numpy as np
import torch
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from torch import Tensor

from learned_snakes.geometry.surface import boundary
from learned_snakes.geometry.volume import Grid, Volume, occupied_region
from learned_snakes.segmentation import Segmentation

MEASUREMENTS = (
    "volume_ml",
    "craniocaudal_length_mm",
    "largest_diameter_mm",
    "mean_hu",
    "partial",
    "convergence",
    "coarse_agreement",
)
PADDING_HU = -1500  # scanners write -2000 or -3024 outside the field of view
LOW_AGREEMENT = 0.85


def largest_diameter(mask: Tensor, grid: Grid) -> float:
    """The longest distance between two of a mask's voxel centres."""
    cells = mask.cpu().numpy()
    axis = int(np.argmax(cells.shape))
    lines = np.argwhere(cells.any(axis))  # only the two ends of each line of voxels can be on the hull
    ends = (cells.argmax(axis), cells.shape[axis] - 1 - np.flip(cells, axis).argmax(axis))
    points = np.concatenate([np.insert(lines, axis, end[tuple(lines.T)], 1) for end in ends]) @ grid.affine[:3, :3].T
    hull = points[ConvexHull(points, qhull_options="QJ").vertices] if len(points) > 100 else points
    return float(pdist(hull).max())


def _touches_edge(mask: Tensor, hu: Tensor) -> bool:
    """Whether a mask reaches a face of its box, or the padding outside the field of view."""
    if any(mask.select(axis, end).any() for axis in range(3) for end in (0, -1)):
        return True
    seen = hu > PADDING_HU
    return not seen.all() and bool((mask & (boundary(seen) | ~seen)).any())


def _agreement(coarse: Volume, final: Volume) -> float:
    """Dice between the insides of two fields."""
    inside = coarse.grid.to_world((coarse.data > 0).nonzero())
    shared = int(((final.sample(inside[None])[0] > 0) & final.grid.contains(inside)).sum()) * coarse.grid.cell_volume
    return min(1.0, 2 * shared / sum(int((v.data > 0).count_nonzero()) * v.grid.cell_volume for v in (coarse, final)))


def measure(result: Segmentation, mask: Tensor, organ: str) -> dict[str, Any]:
    """The status, ``MEASUREMENTS`` and doubts of a result whose mask is ``mask``."""
    if result.field is None or result.coarse is None or not mask[region := result.region(result.field)].any():
        empty = {**dict.fromkeys(MEASUREMENTS), "volume_ml": 0.0, "partial": False}
        return {"status": f"no_{organ}", **empty, "doubts": [f"no {organ} found"]}
    found = occupied_region(mask[region])
    # One voxel more on each side, so that the box's faces touch the mask only where the scan ends.
    region = tuple(
        slice(max(r.start + f.start - 1, 0), r.start + f.stop + 1) for r, f in zip(region, found, strict=True)
    )
    scan, inside = result.scan.part(region), mask[region].bool().contiguous()
    hu, grid = scan.data.contiguous().float(), scan.grid
    heights = grid.to_world(boundary(torch.nn.functional.pad(inside, (1,) * 6)).nonzero())[:, 2]
    values = hu[inside]
    figures = {
        "volume_ml": round(len(values) * grid.cell_volume / 1000, 1),
        "craniocaudal_length_mm": round(float(heights.max() - heights.min()) + float(abs(grid.affine[2, :3]).max()), 1),
        "largest_diameter_mm": round(largest_diameter(inside, grid), 1),
        "mean_hu": round(float(values[values > PADDING_HU].mean().nan_to_num()), 1),
        "partial": _touches_edge(inside, hu),
        "convergence": round(float(result.readings[-1].convergence.mean()), 3),
        "coarse_agreement": round(_agreement(result.coarse, result.field), 3),
    }
    doubts = {
        "the two networks disagree": figures["coarse_agreement"] < LOW_AGREEMENT,
        "left and right look swapped": result.mirrored,
        f"the scan cuts the {organ}: the volume is partial": figures["partial"],
    }
    return {"status": "ok", **figures, "doubts": [doubt for doubt, holds in doubts.items() if holds]}
