"""What a DICOM file's header says about its slices."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from learned_snakes.errors import InputError

CT_IMAGE = "1.2.840.10008.5.1.4.1.1.2"
PREAMBLE = 132  # bytes, with the "DICM" that ends it
# Some archives drop the preamble. Such a file starts with one of these tags.
FIRST_TAGS = [bytes([group, 0, element, 0]) for group, element in ((2, 0), (2, 1), (8, 0), (8, 5), (8, 8), (8, 0x16))]
# Each geometry element, and the functional group that holds it in a multi-frame file.
GEOMETRY = {
    "PixelSpacing": "PixelMeasuresSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "ImagePositionPatient": "PlanePositionSequence",
}


@dataclass(frozen=True)
class Slice:
    """What sorting and placing a slice needs."""

    path: Path
    frame: int
    series: str
    number: str
    instance: str
    acquisition: str
    skip: str  # why it is no part of a CT volume
    cut_short: bool
    size: tuple[int, ...]  # columns, rows
    spacing: tuple[float, ...]  # between rows, between columns
    orientation: tuple[float, ...]
    position: tuple[float, ...]


def read_slices(path: Path) -> list[Slice]:
    """None for a file that is not DICOM; ``InputError`` for one that is too damaged to tell its series."""
    status = path.stat()
    return _read_slices(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=4096)  # the search and the reader both ask
def _read_slices(path: Path, size: int, _modified: int) -> list[Slice]:
    import pydicom

    with path.open("rb") as file:
        start = file.read(PREAMBLE)
        if start[128:] != b"DICM" and start[:4] not in FIRST_TAGS and path.suffix.lower() != ".dcm":
            return []
        file.seek(0)
        try:
            tags = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            return [] if "DirectoryRecordSequence" in tags else _describe(path, tags, size - file.tell())
        except Exception as error:  # pydicom fails in many ways on a damaged header
            raise InputError(f"the DICOM file {path.name} is empty, truncated or damaged") from error


def _geometry(tags: Any, frame: int, key: str) -> tuple[float, ...]:
    groups = [
        *tags.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1],
        *tags.get("SharedFunctionalGroupsSequence", []),
    ]
    holder = next((group.get(GEOMETRY[key])[0] for group in groups if GEOMETRY[key] in group), tags)
    return tuple(map(float, holder.get(key) or ()))


def _describe(path: Path, tags: Any, bytes_left: int) -> list[Slice]:
    frames, size = int(tags.get("NumberOfFrames") or 1), (tags.get("Columns") or 0, tags.get("Rows") or 0)
    syntax, is_ct = tags.file_meta.get("TransferSyntaxUID"), tags.get("SOPClassUID") == CT_IMAGE
    packed = syntax is not None and (not syntax.is_transfer_syntax or syntax.is_compressed or syntax.is_deflated)
    pixel_bytes = 0 if packed else frames * size[0] * size[1] * tags.get("BitsAllocated", 0) // 8
    cut_short = bytes_left < pixel_bytes or (is_ct and not all(size))
    number, instance, acquisition = (
        str(tags.get(k) or "") for k in ("SeriesNumber", "SOPInstanceUID", "AcquisitionNumber")
    )
    modality = tags.get("Modality") or ("CT" if is_ct else "unknown")
    slices = []
    for frame in range(frames if modality == "CT" else 1):
        spacing, orientation, position = geometry = [_geometry(tags, frame, key) for key in GEOMETRY]
        skip = ""
        if modality != "CT":
            skip = f"not CT (modality {modality})"
        elif "LOCALIZER" in (tags.get("ImageType") or ()):
            skip = "a scout"
        elif [len(values) for values in geometry] != [2, 6, 3]:
            skip = "a report or screen capture: its images have no position"
        names = str(tags.SeriesInstanceUID), number, instance, acquisition
        slices.append(Slice(path, frame, *names, skip, cut_short, size, spacing, orientation, position))
    return slices
