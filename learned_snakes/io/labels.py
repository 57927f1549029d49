"""Reading a scan with its label, and checking that the two belong together."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learned_snakes.errors import InputError
from learned_snakes.geometry.volume import Volume
from learned_snakes.io.find import single_source
from learned_snakes.io.read import read_ct, read_volume
from learned_snakes.io.scan import Scan

SAME_PLACE = 0.1  # of a voxel


def _ids(label: Scan) -> np.ndarray:
    return label.voxels.round() if label.voxels.dtype.kind == "f" else label.voxels


def _read_on_grid(path: Path, image: Volume) -> np.ndarray:
    label = read_volume(single_source(path))
    if label.voxels.shape != image.grid.shape:
        raise InputError(f"{path}: on another grid than its image: {label.voxels.shape} against {image.grid.shape}")
    corners = np.array([[0, 0, 0], *np.diag(image.grid.shape)])
    drift = np.abs(np.c_[corners, np.ones(4)] @ (label.affine - image.affine).T).max()
    if drift > SAME_PLACE * image.grid.spacing.min():
        raise InputError(f"{path}: on another grid than its image: their affines are up to {drift:.3g} mm apart")
    return _ids(label)


def _organ(path: Path, values: np.ndarray, label_id: int | None, advice: str) -> Tensor:
    mask = values > 0 if label_id is None else values == label_id
    if not mask.any():
        raise InputError(f"{path}: the label is empty" if label_id is None else f"{path}: no voxel has id {label_id}")
    if label_id is None and len(ids := np.unique(values.T[mask.T])) > 1:
        raise InputError(f"{path}: the label has {len(ids)} organs (ids {ids[0]:g}..{ids[-1]:g}); {advice}")
    return torch.from_numpy(mask)


def read_label(path: Path) -> Volume:
    """The mask in a label of one organ that comes without a scan."""
    label = read_volume(single_source(path))
    return Volume(_organ(path, _ids(label), None, "it must have one"), label.affine)


def read_labelled(
    entry: Mapping[str, Any], label_id: int | None, with_organs: bool = False
) -> tuple[Volume, Tensor, Tensor | None]:
    """An entry's ``image``, the organ's mask from its ``label``, and its ``organs`` map if wanted and listed."""
    if not entry.get("label"):
        raise InputError(f"{entry['image']}: it has no label")
    image, path = read_ct(single_source(Path(entry["image"]))).volume, Path(entry["label"])
    mask = _organ(path, _read_on_grid(path, image), label_id, "give --label_id")
    organs = _read_on_grid(Path(entry["organs"]), image) if with_organs and entry.get("organs") else None
    return image, mask, None if organs is None else torch.from_numpy(organs)
