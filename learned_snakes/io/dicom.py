"""Stacking a DICOM series by its slices' positions."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from learned_snakes.errors import InputError
from learned_snakes.io.checks import check_affine, spatial_shape
from learned_snakes.io.dicom_series import grouped
from learned_snakes.io.dicom_slices import Slice, read_slices
from learned_snakes.io.itk import LPS_TO_RAS, image_reader, pixels
from learned_snakes.io.scan import Scan

EVEN_MM = 0.1  # slices this close to an even lattice are on it: positions are stored as rounded text
MAX_GAP_MM = 20.0


def read_series(files: Sequence[Path]) -> Scan:
    """Stack slices by position. Uneven gaps are interpolated onto an even grid, as NIfTI can hold no other."""
    slices = [one for path in files for one in read_slices(path)]
    first = slices[0]
    across, down = np.reshape(first.orientation, (2, 3))
    slices.sort(key=lambda one: float(np.dot(np.cross(across, down), one.position)))
    positions = np.array([one.position for one in slices])
    depths = np.linalg.norm(positions - positions[0], axis=1)
    gaps = np.diff(depths)
    if gaps.min() < 0.01:
        raise InputError("it is 4D: several slices share one position")
    if gaps.max() > MAX_GAP_MM:
        raise InputError(f"slices are missing: two neighbours lie {gaps.max():.0f} mm apart")
    line = (positions[-1] - positions[0]) / depths[-1]
    if np.abs(positions - positions[0] - depths[:, None] * line).max() > 1:
        raise InputError("its slices do not lie along one line")
    even = np.abs(depths - np.linspace(0, depths[-1], len(depths))).max() < EVEN_MM
    count = len(depths) if even else round(depths[-1] / np.quantile(gaps, 0.1, method="lower")) + 1
    step = depths[-1] / (count - 1)
    affine = np.eye(4)
    affine[:3] = np.column_stack([across * first.spacing[1], down * first.spacing[0], line * step, positions[0]])
    check_affine(affine, spatial_shape((*first.size, count)))

    voxels = np.empty((len(slices), *first.size[::-1]), np.int16)
    order = {(one.path, one.frame): index for index, one in enumerate(slices)}

    def decode(frames: list[Slice]) -> None:
        path = frames[0].path
        try:
            values = pixels(image_reader(path, "GDCMImageIO"))
        except RuntimeError as error:
            raise InputError(f"the DICOM file {path.name} is truncated or cannot be decoded") from error
        if values.dtype != np.int16:
            values = np.clip(values.astype(np.float32).round(), -(2**15), 2**15 - 1)
        voxels[[order[path, one.frame] for one in frames]] = values[[one.frame for one in frames]]

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(decode, grouped(slices, lambda one: one.path)))
    if even:
        return Scan(voxels.T, LPS_TO_RAS @ affine)
    lattice = np.empty((count, *voxels.shape[1:]), np.int16)
    for plane, place in zip(lattice, np.interp(np.arange(count) * step, depths, np.arange(len(depths))), strict=True):
        below = min(int(place), len(depths) - 2)
        plane[:] = np.rint(
            voxels[below] * np.float32(below + 1 - place) + voxels[below + 1] * np.float32(place - below)
        )
    note = f"slice gaps of {gaps.min():.3g} to {gaps.max():.3g} mm; the mask has even {step:.3g} mm slices"
    return Scan(lattice.T, LPS_TO_RAS @ affine, note=note)
