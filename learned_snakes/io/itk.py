"""NRRD, MetaImage and DICOM pixels, through ITK (as SimpleITK, which loads in a tenth of the time)."""

from pathlib import Path
from typing import Any

import numpy as np

from learned_snakes.errors import InputError
from learned_snakes.io.checks import check_affine, spatial_shape
from learned_snakes.io.scan import Scan

LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


def image_reader(path: Path, io: str = "") -> Any:
    import SimpleITK

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO(io)
    return reader


def pixels(reader: Any) -> np.ndarray:
    """The file's values, slowest axis first."""
    import SimpleITK

    return SimpleITK.GetArrayFromImage(reader.Execute())


def read_itk(path: Path) -> Scan:
    reader = image_reader(path)
    reader.ReadImageInformation()
    shape, dimensions = spatial_shape((*reader.GetSize(), reader.GetNumberOfComponents())), reader.GetDimension()
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(reader.GetDirection(), (dimensions, dimensions)) * reader.GetSpacing())[:3, :3]
    affine[:3, 3] = reader.GetOrigin()[:3]
    check_affine(affine, shape)
    if path.suffix.lower() in (".nrrd", ".nhdr") and not reader.HasMetaDataKey("NRRD_space"):
        raise InputError("its header has no 'space' field, so its orientation is unknown")
    return Scan(pixels(reader).reshape(shape[::-1]).T, LPS_TO_RAS @ affine)
