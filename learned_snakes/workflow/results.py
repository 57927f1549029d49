"""The output folder: where each scan's files go, and which scans are finished."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from learned_snakes.errors import InputError
from learned_snakes.io.files import write_json
from learned_snakes.io.find import PREVIEW
from learned_snakes.io.scan import Source
from learned_snakes.report.mesh import MESH_FORMATS
from learned_snakes.transforms.step import check_option
from learned_snakes.workflow.fingerprint import fingerprint

MASK, PICTURE = ".nii.gz", "_evolution.png"


def identity(source: Source) -> str:
    """Tells one input from another. It is a hash, as DICOM file names are often UIDs."""
    return fingerprint(str(source.path.resolve()), source.series_uid)


def version(source: Source) -> str:
    """Changes when any of an input's files does, a detached header's data file included."""
    files = source.files or (source.path,)
    if source.path.suffix.lower() in (".mhd", ".nhdr"):
        files += tuple(sorted(p for p in source.path.parent.iterdir() if p.name.startswith(f"{source.path.stem}.")))
    return fingerprint([(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)])


@dataclass(frozen=True)
class ResultFolder:
    """A scan's files are ``path/NAME/NAME_organ*``. Its JSON record is written last, and marks it as finished.

    Args:
        mesh: the formats of the surface meshes wanted, as a list or joined by commas.
        picture: whether a picture of the surface at each iteration is wanted.
    """

    path: Path
    organ: str
    mesh: str | Sequence[str] | None = None
    picture: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.organ, str) or not re.fullmatch(r"[\w -]+", self.organ):
            raise InputError(f"organ must be a name of letters, digits, spaces, _ and -, not {self.organ!r}")
        for ending in self.meshes:
            check_option("mesh", ending[1:], MESH_FORMATS)

    @property
    def meshes(self) -> list[str]:
        kinds = self.mesh if isinstance(self.mesh, list | tuple) else str(self.mesh or "").replace(",", " ").split()
        return [f".{kind}".lower() for kind in kinds]

    def endings(self, status: str) -> list[str]:
        """Of the files that a scan must have, beside its record."""
        return [PREVIEW, MASK] + (self.meshes + [PICTURE] * bool(self.picture) if status == "ok" else [])

    def file(self, name: str, ending: str) -> Path:
        return self.path / name / f"{name}_{self.organ}{ending}"

    def preview(self, name: str) -> Path:
        return self.file(name, PREVIEW)

    def record(self, name: str) -> dict[str, Any] | None:
        try:
            record = json.loads(self.file(name, ".json").read_bytes())
        except (OSError, ValueError):
            return None
        return (
            record if isinstance(record, dict) and {"name", "status", "doubts", "provenance"} <= set(record) else None
        )

    def records(self) -> Iterable[dict[str, Any]]:
        """The records of all finished scans, whichever run wrote them."""
        return filter(None, (self.record(folder.name) for folder in self.path.glob("*")))

    def claim_names(self, sources: Sequence[Source]) -> list[Source]:
        """Number the names that another input has, in this run or in the folder."""
        taken: set[str] = set()
        named = []
        for source in sources:
            for name in (f"{source.name}_{k}" if k > 1 else source.name for k in count(1)):
                record = self.record(name)
                if name.casefold() not in taken and (not record or record["provenance"]["input"] == identity(source)):
                    break
            taken.add(name.casefold())
            named.append(replace(source, name=name))
        return named

    def finished(self, source: Source, settings: str) -> dict[str, Any] | None:
        """A scan's record, if its files are all there and come from this input and these settings."""
        record = self.record(source.name)
        if not record or source.problem or not source.path.exists():
            return None
        whole = all(self.file(source.name, ending).exists() for ending in self.endings(record["status"]))
        return record if whole and record["provenance"] == provenance(source, settings) else None

    def retire(self, name: str, provenance: dict[str, str]) -> None:
        """Before a scan gets a different mask: mark its record unfinished, and remove what showed the old mask."""
        record = self.record(name)
        if record and record["provenance"] != provenance:
            write_json(self.file(name, ".json"), {**record, "provenance": {**record["provenance"], "settings": None}})
            for ending in (PICTURE, *(f".{kind}" for kind in MESH_FORMATS)):
                self.file(name, ending).unlink(missing_ok=True)


def provenance(source: Source, settings: str) -> dict[str, str]:
    return {"input": identity(source), "version": version(source), "settings": settings}
