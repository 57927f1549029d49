"""A scan as it was stored."""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import torch

from learned_snakes.geometry.volume import Volume


@dataclass(frozen=True)
class Source:
    """Where a scan is: a file, or a folder with the files of one DICOM series.

    ``problem`` says why it cannot be read, if the search already showed that.
    """

    path: Path
    name: str
    files: tuple[Path, ...] = ()
    series: str = ""
    problem: str = ""
    series_uid: str = ""

    def __str__(self) -> str:
        return f"{self.path} (series {self.series})" if self.series else str(self.path)


@dataclass(frozen=True)
class Scan:
    """Voxels (X, Y, Z) in their stored type and order, and the affine from their index to RAS millimetres."""

    voxels: np.ndarray
    affine: np.ndarray
    header: nib.Nifti1Header | None = None  # a NIfTI input's own, for the mask to copy
    note: str = ""  # what a user should know about the grid

    @property
    def volume(self) -> Volume:
        return Volume(torch.from_numpy(self.voxels), self.affine)
