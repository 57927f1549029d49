"""NIfTI: nibabel for headers, ISA-L for gzip."""

from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np
from isal import igzip

from learned_snakes.errors import InputError
from learned_snakes.io.checks import check_affine, spatial_shape
from learned_snakes.io.files import atomic
from learned_snakes.io.scan import Scan

MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
CHUNK_BYTES = 2**22


def placement(image: nib.Nifti1Image) -> tuple[tuple[int, ...], np.ndarray]:
    """An image's checked shape and affine in mm: the sform's if it has one, else the qform's."""
    shape = spatial_shape(image.shape)
    if image.get_data_dtype().kind not in "iuf":
        raise InputError("its voxels are colours or complex numbers, not intensities")
    if not image.header["sform_code"] and not image.header["qform_code"]:
        raise InputError("its header has neither a qform nor an sform, so its orientation is unknown")
    affine = image.header.get_best_affine()
    affine[:3] *= MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
    check_affine(affine, shape)
    return shape, affine


def read_nifti(path: Path) -> Scan:
    """Read straight into one array of the stored type; only ``scl_slope`` makes it float32."""
    image = nib.load(path)
    if not isinstance(image, nib.Nifti1Image):
        raise InputError("it is not a NIfTI volume")
    shape, affine = placement(image)
    stored = cast(nib.arrayproxy.ArrayProxy, image.dataobj)
    voxels = np.empty(shape[::-1], stored.dtype)
    buffer = voxels.reshape(-1).view(np.uint8).data
    with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        file.seek(stored.offset)
        count = sum(file.readinto(buffer[start : start + CHUNK_BYTES]) for start in range(0, len(buffer), CHUNK_BYTES))
        file.read(1)  # reaching the end checks gzip's checksum
    if count < len(buffer):
        raise EOFError
    if not voxels.dtype.isnative:
        voxels = voxels.byteswap(inplace=True).view(voxels.dtype.newbyteorder())
    if (stored.slope, stored.inter) != (1, 0):
        voxels = np.multiply(voxels, np.float32(stored.slope), dtype=np.float32)
        voxels += np.float32(stored.inter)
    return Scan(voxels.T, affine, image.header)


def mask_image(mask: np.ndarray, affine: np.ndarray, header: nib.Nifti1Header | None) -> nib.Nifti1Image:
    """A uint8 image that every reader places as it places the scan: a NIfTI scan's two forms are both kept."""
    if header is None:
        image = nib.Nifti1Image(mask, affine)
        # A qform cannot hold a shear. ITK ignores one too, and stacks tilted slices along their normal.
        axes, sizes = np.linalg.qr(affine[:3, :3])
        image.set_qform(nib.affines.from_matvec(axes * sizes.diagonal(), affine[:3, 3]), "scanner")
        image.set_sform(affine, "scanner")
        image.header.set_xyzt_units("mm")
        return image
    image = (nib.Nifti2Image if isinstance(header, nib.Nifti2Header) else nib.Nifti1Image)(
        mask, header.get_best_affine(), header
    )
    image.set_data_dtype(np.uint8)
    image.header.extensions.clear()
    for field, value in {"cal_min": 0, "cal_max": 1, "descrip": "", "aux_file": "", "vox_offset": 0}.items():
        image.header[field] = value
    return image


def write_nifti(path: Path, image: nib.Nifti1Image) -> None:
    with atomic(path) as draft, draft.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as packed:
        image.to_stream(packed)
