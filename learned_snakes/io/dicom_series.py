"""Sorting a folder's DICOM files into CT volumes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np

from learned_snakes.errors import InputError
from learned_snakes.io.dicom_slices import PREAMBLE, Slice, read_slices
from learned_snakes.io.scan import Source


def grouped(slices: Iterable[Slice], key: Callable[[Slice], Hashable]) -> list[list[Slice]]:
    groups = defaultdict(list)
    for one in slices:
        groups[key(one)].append(one)
    return list(groups.values())


def _stacks(series: Sequence[Slice]) -> Iterable[list[Slice]]:
    """Split a series into parallel slices of one size, and further where positions repeat. Copies count once."""
    planes: list[tuple[float, ...]] = []

    def kind(one: Slice) -> Hashable:
        values = one.orientation + one.spacing
        same = (p for p in planes if len(p) == len(values) and (p == values or np.allclose(p, values, atol=1e-3)))
        if (plane := next(same, None)) is None:
            planes.append(plane := values)
        return one.skip, one.size, plane

    once = (copies[0] for copies in grouped(series, lambda one: (one.instance, one.frame, one.position)))
    for stack in grouped(once, kind):
        repeats = len({one.position for one in stack}) < len(stack)
        yield from grouped(stack, lambda one: one.acquisition) if repeats else [stack]


def _read_all(files: Sequence[Path]) -> tuple[list[Slice], dict[str, str]]:
    """The whole slices, and the damage found: by series, or under "" where it could belong to any."""
    slices, damage = [], {}
    for path in files:
        try:
            slices.extend(read_slices(path))
        except (InputError, OSError) as error:
            damage[""] = str(error)
    whole = [one for one in slices if not one.cut_short]
    known, lengths = {one.series for one in whole}, {len(one.path.name) for one in slices}
    for one in slices:
        if one.cut_short:
            damage[one.series if one.series in known else ""] = f"the DICOM file {one.path.name} is truncated"
    for path in files:  # too short to show that it is DICOM, but named like the slices
        if len(path.name) in lengths and not path.suffix[1:].isalpha() and path.stat().st_size < PREAMBLE:
            damage[""] = f"the DICOM file {path.name} is empty or truncated"
    return whole, damage


def find_series(folder: Path, files: Sequence[Path]) -> tuple[list[Source], list[str]]:
    """The CT volumes among a folder's files, and a line for each thing skipped."""
    slices, damage = _read_all(files)
    volumes, skipped = [], []
    for series in grouped(slices, lambda one: one.series):
        for stack in _stacks(series):
            if reason := stack[0].skip or ("a 2D image, not a volume" if len(stack) < 2 else ""):
                skipped.append(f"{folder} (series {stack[0].number or '?'}): {reason}")
            else:
                volumes.append(stack)
    if damage and not volumes:
        return [Source(folder, folder.name, problem=next(iter(damage.values())))], skipped
    volumes.sort(key=lambda stack: (stack[0].number, stack[0].series, stack[0].acquisition))
    sources, numbers = [], [stack[0].number for stack in volumes]
    for k, stack in enumerate(volumes):
        first = stack[0]
        repeat = f"-{numbers[: k + 1].count(first.number)}" if numbers.count(first.number) > 1 else ""
        label = first.number + repeat if len(volumes) > 1 else ""
        name = f"{folder.name}_series{label}" if label else folder.name
        problem = damage.get(first.series) or damage.get("", "")
        sources.append(
            Source(folder, name, tuple(dict.fromkeys(one.path for one in stack)), label, problem, first.series + repeat)
        )
    return sources, skipped
