"""The surface as a triangle mesh."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from learned_snakes.io.files import atomic
from learned_snakes.io.itk import LPS_TO_RAS
from learned_snakes.segmentation import Segmentation

if TYPE_CHECKING:
    import pyvista

MESH_FORMATS = ("stl", "ply", "vtp")


def surface_mesh(result: Segmentation) -> "pyvista.PolyData":
    """A closed mesh with outward faces, in LPS millimetres, as 3D Slicer reads a model. Empty without an organ."""
    import pyvista
    from skimage.measure import marching_cubes

    field = result.field
    if field is None:
        return pyvista.PolyData()
    inside = (field.data > 0) & result.scan.grid.contains(field.grid.points(field.data.device))
    # Values stay clear of 0, so that no two vertices meet when a format stores triangles one by one.
    size = field.data.abs().clamp(min=0.05)
    values = np.pad(torch.where(inside, size, -size).cpu().numpy(), 1, mode="edge")
    for axis in range(3):  # close the surface half a cell past the grid
        faces = np.moveaxis(values, axis, 0)
        faces[[0, -1]] = -np.abs(faces[[0, -1]])
    vertices, triangles, *_ = marching_cubes(values, 0, gradient_direction="ascent")
    to_lps = LPS_TO_RAS @ field.affine
    points = (vertices - 1) @ to_lps[:3, :3].T + to_lps[:3, 3]
    mesh = pyvista.PolyData.from_regular_faces(points, triangles[:, ::-1] if np.linalg.det(to_lps) < 0 else triangles)
    mesh.field_data["SPACE"] = ["LPS"]
    return mesh


def write_meshes(paths: Sequence[Path], result: Segmentation) -> None:
    """Write the surface to each path, in the format that its ending names."""
    if paths:
        mesh = surface_mesh(result)
        for path in paths:
            with atomic(path) as draft:
                mesh.save(draft)
