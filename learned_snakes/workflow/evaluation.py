"""Scoring the coarse and the final masks of labelled cases."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from monai.data import Dataset
from tqdm import tqdm

from learned_snakes.errors import InputError, input_error_behind, one_line
from learned_snakes.io.files import write_csv, write_json
from learned_snakes.io.find import scan_name
from learned_snakes.io.labels import read_labelled
from learned_snakes.networks import LearnedSnakes
from learned_snakes.workflow import ranks
from learned_snakes.workflow.inferer import SnakesInferer
from learned_snakes.workflow.metrics import METRICS, score

T = TypeVar("T")
STAGES = ("coarse", "final")


def load_all(load: Callable[[int], T], count: int, title: str) -> list[T]:
    """Load every case, or raise one error that lists all that are unusable."""
    cases, problems = [], []
    for index in tqdm(range(count), title, unit="case", disable=ranks.rank() > 0 or not count, leave=False):
        try:
            cases.append(load(index))
        except (InputError, RuntimeError) as error:
            if not input_error_behind(error):
                raise
            problems.append(one_line(error))
    if problems:
        raise InputError(f"{len(problems)} of {count} cases cannot be used: {' | '.join(problems)}")
    return cases


def _overall(rows: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Each metric's statistics over the cases. Volume errors count by size, so that they do not cancel."""
    rows, summary = list(rows), {}
    for metric in METRICS:
        values = [abs(row[metric]) for row in rows if row[metric] is not None]
        measures: dict[str, Callable[[list[float]], float]] = {
            "mean": statistics.fmean,
            "std": statistics.pstdev,
            "min": min,
            "max": max,
        }
        summary[metric] = {name: measure(values) if values else None for name, measure in measures.items()}
    return summary


@dataclass
class Evaluation:
    """Segment each case of ``dataset`` and score it. ``run`` also prints the figures and writes them."""

    dataset: Dataset
    inferer: SnakesInferer
    network: LearnedSnakes
    device: torch.device | str
    dataset_dir: Path
    label_id: int | None = None
    output_dir: Path = Path("eval")

    def check(self) -> None:
        def check_one(index: int) -> None:
            read_labelled(self.dataset[index], self.label_id)

        load_all(check_one, len(self.dataset), "checking")

    def rows(self) -> list[dict[str, Any]]:
        """One row for each case and stage, from all ranks."""
        rows = []
        for index in tqdm(ranks.my_share(len(self.dataset)), "scoring", disable=ranks.rank() > 0, leave=False):
            entry = self.dataset[index]
            image, label, _ = read_labelled(entry, self.label_id)
            result = self.inferer.segment(image.holding(image.data.to(self.device)), self.network)
            for stage, field in zip(STAGES, (result.coarse, result.field), strict=True):
                scores = score(result.mask(field).cpu(), label, image.grid)
                rows.append({"case": scan_name(Path(entry["image"])), "stage": stage, **scores})
        return sorted(ranks.gathered(rows), key=lambda row: (row["stage"], row["case"]))

    def run(self) -> dict[str, Any]:
        ranks.join(self.device)
        if not len(self.dataset):
            raise InputError(
                f"no cases of that split found in {self.dataset_dir.absolute()}: see --dataset_dir and --split"
            )
        self.check()
        rows = self.rows()
        overall = {stage: _overall(row for row in rows if row["stage"] == stage) for stage in STAGES}
        report = {"overall": overall, "cases": rows}
        if ranks.rank() == 0:
            means = [{"case": "mean", "stage": s, **{m: overall[s][m]["mean"] for m in METRICS}} for s in STAGES]
            write_json(self.output_dir / "metrics.json", report)
            write_csv(self.output_dir / "metrics.csv", ("case", "stage", *METRICS), rows + means)
            print(table(rows + means), f"\nWrote metrics.csv and metrics.json to {self.output_dir.absolute()}")
        return report


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows with the same keys as a Markdown table."""
    cells = [list(rows[0])] + [[f"{v:.4g}" if isinstance(v, float) else str(v) for v in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)
