"""DICOM: sort a folder's files into CT volumes by their headers, and stack a volume by slice position."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from learned_snakes.errors import InputError
from learned_snakes.io.checks import check_affine, spatial_shape
from learned_snakes.io.itk import LPS_TO_RAS, image_reader, pixels, read_itk
from learned_snakes.io.scan import Scan, Source

CT_IMAGE = "1.2.840.10008.5.1.4.1.1.2"
EVEN_MM = 0.1  # slices this close to an even lattice are on it: positions are stored as rounded text
MAX_GAP_MM = 20.0


@dataclass(frozen=True)
class Header:
    """What placing a slice needs. Nothing here identifies a patient."""

    path: Path
    series: str
    number: str
    instance: str
    acquisition: str
    skip: str  # why this is no slice of a CT volume
    frames: int
    size: tuple[int, ...]  # columns, rows
    spacing: tuple[float, ...]  # between rows, between columns
    orientation: tuple[float, ...]
    position: tuple[float, ...]
    cut_short: bool


def read_header(path: Path) -> Header | None:
    """None for a file that is not DICOM; ``InputError`` for one that is too damaged to tell its series."""
    status = path.stat()
    return _read_header(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=4096)  # the search and the reader both ask
def _read_header(path: Path, size: int, _modified: int) -> Header | None:
    import pydicom

    with path.open("rb") as file:
        start = file.read(132)
        # Some archives drop the preamble; the file then starts with a tag of group 2 or 8.
        if start[128:] != b"DICM" and start[:2] not in (b"\x02\x00", b"\x08\x00") and path.suffix.lower() != ".dcm":
            return None
        file.seek(0)
        try:
            tags = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            if "FileSetID" in tags or "DirectoryRecordSequence" in tags:
                return None
            geometry = [
                tags.get(key) or () for key in ("PixelSpacing", "ImageOrientationPatient", "ImagePositionPatient")
            ]
            spacing, orientation, position = (tuple(map(float, values)) for values in geometry)
            frames, plane = int(tags.get("NumberOfFrames") or 1), (tags.get("Columns") or 0, tags.get("Rows") or 0)
            syntax = tags.file_meta.get("TransferSyntaxUID")
            packed = syntax is not None and (syntax.is_compressed or syntax.is_deflated)
            pixel_bytes = 0 if packed else frames * plane[0] * plane[1] * tags.get("BitsAllocated", 0) // 8
            cut_short = size - file.tell() < pixel_bytes or (tags.get("SOPClassUID") == CT_IMAGE and not all(plane))
            series, modality = str(tags.SeriesInstanceUID), tags.get("Modality")
        except Exception as error:  # pydicom fails in many ways on a damaged header
            raise InputError(f"the DICOM file {path.name} is empty, truncated or damaged") from error
    skip = ""
    if modality != "CT":
        skip = f"not CT (modality {modality})"
    elif "LOCALIZER" in (tags.get("ImageType") or ()):
        skip = "a scout"
    elif not (position and orientation and spacing) and "PerFrameFunctionalGroupsSequence" not in tags:
        skip = "a report or screen capture"
    number, instance, acquisition = (
        str(tags.get(key) or "") for key in ("SeriesNumber", "SOPInstanceUID", "AcquisitionNumber")
    )
    return Header(
        path, series, number, instance, acquisition, skip, frames, plane, spacing, orientation, position, cut_short
    )


def _grouped(headers: Iterable[Header], key: Callable[[Header], Hashable]) -> list[list[Header]]:
    groups = defaultdict(list)
    for header in headers:
        groups[key(header)].append(header)
    return list(groups.values())


def _stacks(series: Sequence[Header]) -> Iterable[list[Header]]:
    """Split a series into parallel slices of one size, and by acquisition where positions repeat."""
    planes: list[tuple[float, ...]] = []

    def kind(header: Header) -> Hashable:
        values = header.orientation + header.spacing
        same = (p for p in planes if len(p) == len(values) and (p == values or np.allclose(p, values, atol=1e-3)))
        if (plane := next(same, None)) is None:
            planes.append(plane := values)
        return header.skip, header.size, plane, header.frames > 1 and header.instance

    for stack in _grouped(series, kind):
        repeats = len({header.position for header in stack}) < len(stack)
        yield from _grouped(stack, lambda header: header.acquisition) if repeats else [stack]


def find_series(folder: Path, files: Sequence[Path]) -> tuple[list[Source], list[str]]:
    """The CT volumes among a folder's files, and a line for each thing skipped."""
    headers: list[Header] = []
    damage = ""
    for path in files:
        try:
            headers += filter(None, [read_header(path)])
        except (InputError, OSError) as error:
            damage = str(error)
    lengths = {len(header.path.name) for header in headers}
    for path in files:  # too short to show that it is DICOM, but named like the slices
        if len(path.name) in lengths and not path.suffix[1:].isalpha() and path.stat().st_size < 132:
            damage = f"the DICOM file {path.name} is empty or truncated"
    volumes, skipped = [], []
    for series in _grouped(headers, lambda header: header.series):
        once = [copies[0] for copies in _grouped(series, lambda header: (header.instance, header.position))]
        broken = next((f"the DICOM file {header.path.name} is truncated" for header in series if header.cut_short), "")
        for stack in _stacks([header for header in once if not header.cut_short]):
            reason = stack[0].skip or ("a 2D image, not a volume" if len(stack) * stack[0].frames < 2 else "")
            if reason:
                skipped.append(f"{folder} (series {stack[0].number or '?'}): {reason}")
            else:
                volumes.append((stack, broken or damage))
        damage = damage or (broken if all(header.cut_short for header in series) else "")
    if damage and not volumes:
        return [Source(folder, folder.name, problem=damage)], skipped
    volumes.sort(key=lambda volume: (volume[0][0].number, volume[0][0].series, volume[0][0].acquisition))
    sources, numbers = [], [stack[0].number for stack, _ in volumes]
    for k, (stack, problem) in enumerate(volumes):
        label = "" if len(volumes) == 1 else numbers[k]
        if numbers.count(numbers[k]) > 1:
            label += f"-{numbers[: k + 1].count(numbers[k])}"
        name = f"{folder.name}_series{label}" if label else folder.name
        uid = f"{stack[0].series}/{label.partition('-')[2]}"
        sources.append(Source(folder, name, tuple(header.path for header in stack), label, problem, uid))
    return sources, skipped


def read_series(files: Sequence[Path]) -> Scan:
    """Stack slices by position. Uneven gaps are interpolated onto an even grid, as NIfTI can hold no other."""
    headers = [header for header in map(read_header, files) if header]
    first = headers[0]
    if first.frames > 1:
        return read_itk(first.path)
    across, down = np.reshape(first.orientation, (2, 3))
    headers.sort(key=lambda header: float(np.dot(np.cross(across, down), header.position)))
    positions = np.array([header.position for header in headers])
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

    voxels = np.empty((len(headers), *first.size[::-1]), np.int16)

    def decode(index: int) -> None:
        path = headers[index].path
        try:
            values = pixels(image_reader(path, "GDCMImageIO"))[0]
        except RuntimeError as error:
            raise InputError(f"the DICOM file {path.name} is truncated or cannot be decoded") from error
        voxels[index] = np.clip(values.round() if values.dtype.kind == "f" else values, -(2**15), 2**15 - 1)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(decode, range(len(headers))))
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
