"""The cohort's table and page."""

import base64
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Template

from learned_snakes.io.files import atomic, write_csv
from learned_snakes.report.measurements import MEASUREMENTS

Record = Mapping[str, Any]
COLUMNS = ("name", "status", *MEASUREMENTS, "doubts", "note", "input")
PAGE_COLUMNS = {
    "volume_ml": "Volume (ml)",
    "craniocaudal_length_mm": "Length (mm)",
    "largest_diameter_mm": "Diameter (mm)",
    "mean_hu": "Mean (HU)",
    "convergence": "Convergence",
}


def summary(records: Sequence[Record]) -> str:
    counts = ", ".join(f"{n} {status}" for status, n in Counter(r["status"] for r in records).most_common())
    doubtful = sum(bool(r["doubts"]) and r["status"] != "failed" for r in records)
    return f"{len(records)} scan{'s' * (len(records) != 1)}: {counts}; {doubtful} to check."


def _doubtful_first(record: Record) -> tuple[Any, ...]:
    return record["status"] != "failed", not record["doubts"], record.get("coarse_agreement") or 0, record["name"]


def write_report(
    stem: Path, organ: str, records: Sequence[Record], skipped: Sequence[str], preview: Callable[[str], Path]
) -> None:
    """Write ``stem`` + .csv and .html. ``preview`` gives the path of a scan's overlay from its name."""
    records = sorted(records, key=_doubtful_first)
    write_csv(Path(f"{stem}.csv"), COLUMNS, ({**r, "doubts": "; ".join(r["doubts"])} for r in records))

    def picture(record: Record) -> str:
        path = preview(record["name"])
        return base64.b64encode(path.read_bytes()).decode() if record["status"] != "failed" and path.exists() else ""

    template = Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True, trim_blocks=True)
    rows = ((record, picture(record)) for record in records)  # streamed: one picture in memory at a time
    page = template.stream(organ=organ, summary=summary(records), columns=PAGE_COLUMNS, rows=rows, skipped=skipped)
    with atomic(Path(f"{stem}.html")) as draft:
        page.dump(str(draft), "utf-8", "backslashreplace")
