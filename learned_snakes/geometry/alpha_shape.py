"""The paper's reconstruction (Section 2.5): a density filter, then the alpha shape of what it keeps."""

import itertools
import math

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import Delaunay
from torch import Tensor

from learned_snakes.geometry.components import fill_holes

JITTER = 1e-3  # lattice points lie on common spheres, where the triangulation is ambiguous and slow


def log_density(points: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The log of an Epanechnikov density estimate with bandwidth 1, at a grid's integer points.

    ``points`` (N, 3) are in cells. Only the 8 integer points round one can lie within its kernel.
    """
    floor = points.floor()
    sums = points.new_zeros(math.prod(shape))
    sides = []
    for axis, size in enumerate(shape):
        cells = floor[:, axis] + points.new_tensor([[0], [1]])
        squares = torch.where((cells >= 0) & (cells < size), (points[:, axis] - cells).square(), 1.0)
        sides.append(list(zip(cells.clamp(0, size - 1).long() * math.prod(shape[axis + 1 :]), squares, strict=True)))
    for (i, a), (j, b), (k, c) in itertools.product(*sides):
        sums.index_add_(0, i + j + k, (1 - a - b - c).clamp(min=0))
    return (sums.view(shape) * (15 / (8 * math.pi) / len(points))).log()


def circumradii(tetrahedra: np.ndarray) -> np.ndarray:
    """The radii of the spheres through corners (N, 4, 3); infinite or NaN for a flat one."""
    a, b, c = np.moveaxis(tetrahedra[:, 1:] - tetrahedra[:, :1], 1, 0)
    centres = sum((u * u).sum(1, keepdims=True) * np.cross(v, w) for u, v, w in ((a, b, c), (b, c, a), (c, a, b)))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.linalg.norm(centres, axis=1) / np.abs(2 * (a * np.cross(b, c)).sum(1))


def alpha_faces(points: np.ndarray, alpha: float) -> np.ndarray:
    """The surface (N, 3 corners, 3) of the Delaunay tetrahedra whose circumradius is at most ``alpha``."""
    if len(points) < 5:
        return np.empty((0, 3, 3))
    mesh = Delaunay(points + np.random.default_rng(0).uniform(-JITTER, JITTER, points.shape))
    kept = np.append(circumradii(mesh.points[mesh.simplices]) <= alpha, False)  # neighbour -1 is the outside
    tetrahedron, opposite = np.nonzero(kept[:-1, None] & ~kept[mesh.neighbors])
    return points[mesh.simplices[tetrahedron[:, None], (opposite[:, None] + [1, 2, 3]) % 4]]


def alpha_shell(cells: Tensor, alpha: float) -> Tensor:
    """A mask's cells, and those that their alpha shape's subdivided faces pass through."""
    shell = cells.cpu().numpy().copy()
    faces = alpha_faces(np.argwhere(shell).astype(float), alpha)
    parts = 2 * math.ceil(alpha) + 1  # odd, so that no point falls midway between two cells
    for i in range(parts + 1):
        for j in range(parts + 1 - i):
            shell[tuple(np.rint(np.array([i, j, parts - i - j]) / parts @ faces).astype(int).T)] = True
    return torch.from_numpy(shell).to(cells.device)


def fill_shell(shell: Tensor, guess: Tensor) -> Tensor:
    """The solid that a shell encloses. ``guess`` is a rough mask of it.

    Where the scan cuts the organ or no ray arrived, the shell is open and plain filling would leave it hollow.
    A watershed then closes each opening at its narrowest.
    """
    solid = fill_holes(shell)
    if (solid & guess).sum() > 0.9 * guess.sum():
        return solid
    from skimage.segmentation import watershed

    clearance, inside = ndimage.distance_transform_edt(~shell.cpu().numpy()), guess.cpu().numpy()
    markers = np.zeros(shell.shape, np.int32)
    for label, side in enumerate((inside, ~inside), 1):
        markers[side & (clearance > 0.7 * clearance[side].max(initial=0))] = label
    interior = watershed(-clearance, markers, mask=clearance > 0) == 1
    return fill_holes(shell | torch.from_numpy(interior).to(shell.device))
