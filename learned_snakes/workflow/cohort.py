"""Running the method over many scans."""

import hashlib
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from monai.data import Dataset
from monai.inferers import Inferer
from tqdm import tqdm

from learned_snakes import __version__
from learned_snakes.errors import InputError, input_error_behind, one_line
from learned_snakes.io.find import Found, find_scans, single_source
from learned_snakes.io.scan import Source
from learned_snakes.networks import LearnedSnakes
from learned_snakes.report.cohort import summary, write_report
from learned_snakes.workflow import ranks
from learned_snakes.workflow.fingerprint import fingerprint
from learned_snakes.workflow.results import ResultFolder, provenance


def find_inputs(path: Path | None = None, dataset_dir: Path | None = None) -> Found:
    """The scans at ``--input``, or else the test scans of a Decathlon folder.

    Finding none is an error only once the cohort runs, since MONAI's checks build a config without any data.
    """
    if path is None and dataset_dir is None:
        return Found(problem="give --input (a scan or a folder of scans) or --dataset_dir (a Decathlon folder)")
    try:
        return find_scans(path or Path(str(dataset_dir), "imagesTs"))
    except InputError as error:
        return Found(problem=str(error))


def predict(
    data: dict[str, Any], inferer: Inferer, network: LearnedSnakes, device: torch.device | str
) -> dict[str, Any]:
    """Add ``pred`` to a loaded scan, calling the inferer as MONAI Label does."""
    return {**data, "pred": inferer(data["image"][None].to(device), network)[0]}


@dataclass
class Cohort:
    """Segment every scan of ``dataset`` that is not finished, then report on the whole output folder.

    The next scan is read while one is segmented. A bad scan does not stop the rest; ``run`` raises at the end.
    """

    dataset: Dataset
    inferer: Inferer
    network: LearnedSnakes
    postprocessing: Callable[[dict[str, Any]], dict[str, Any]]
    folder: ResultFolder
    device: torch.device | str
    found: Found = field(default_factory=Found)

    def run(self) -> None:
        began = time.perf_counter()
        ranks.join(self.device)
        settings, entries = self._settings(), self.dataset.data
        if not entries:
            raise InputError(self.found.problem)
        try:
            self.folder.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write to {self.folder.path.absolute()}: {error.strerror}") from error
        listed = [e["image"] if isinstance(e["image"], Source) else single_source(Path(e["image"])) for e in entries]
        # Rank 0 alone decides, before anything is written.
        sources = self.folder.claim_names(listed) if ranks.rank() == 0 else []
        plan = ranks.gathered([(source, self.folder.finished(source, settings)) for source in sources])
        todo = [source for source, record in plan if not record]
        mine = [todo[k] for k in ranks.my_share(len(todo))]
        self._say(*(f"Skipped {line}" for line in self.found.skipped))
        bar = tqdm(
            self._segment(mine, settings), "segmenting", len(mine), unit="scan", disable=ranks.rank() > 0 or not mine
        )
        records = ranks.gathered(list(bar)) + [record for _, record in plan if record]
        stem = self.folder.path / f"{self.folder.organ}_report"
        if ranks.rank() == 0:
            everything = {record["name"]: record for record in (*self.folder.records(), *records)}
            write_report(stem, self.folder.organ, list(everything.values()), self.found.skipped, self.folder.preview)
        reused = f" {len(plan) - len(todo)} finished earlier." if len(todo) < len(plan) else ""
        self._say(
            f"{summary(records)}{reused} {time.perf_counter() - began:.1f} s on {self.device}.",
            f"Read {_common_folder(listed)}; wrote {self.folder.path.absolute()} (open {stem.name}.html).",
        )
        ranks.gathered([])  # torchrun ends every rank when one fails: wait for the report
        if failed := sum(record["status"] == "failed" for record in records):
            raise InputError(f"{failed} of {len(records)} scans failed")

    def _settings(self) -> str:
        weights = hashlib.sha256()
        for tensor in self.network.state_dict().values():
            weights.update(tensor.cpu().numpy().tobytes())
        return fingerprint(__version__, weights.hexdigest(), self.dataset.transform, self.inferer, self.postprocessing)

    def _load(self, source: Source, settings: str) -> dict[str, Any]:
        # Noted before reading, so that a file that changes meanwhile is done again next time.
        stamp = provenance(source, settings) if source.path.exists() else None
        return dict(self.dataset.transform({"image": source, "provenance": stamp}))

    def _segment(self, sources: Sequence[Source], settings: str) -> Iterator[dict[str, Any]]:
        with ThreadPoolExecutor(1) as reader:
            loads = deque(reader.submit(self._load, source, settings) for source in sources[:1])
            for index, source in enumerate(sources, 1):
                loads.extend(reader.submit(self._load, ahead, settings) for ahead in sources[index : index + 1])
                yield self._finish(source, loads.popleft())

    def _finish(self, source: Source, loading: Future[dict[str, Any]]) -> dict[str, Any]:
        try:
            return self.postprocessing(predict(loading.result(), self.inferer, self.network, self.device))["result"]
        except Exception as error:  # whatever one scan does, the rest go on
            message = one_line(error) if input_error_behind(error) else f"{source}: {one_line(error)}"
            tqdm.write(f"error: {message}", sys.stderr)
            return {"name": source.name, "status": "failed", "doubts": [message], "input": str(source)}

    @staticmethod
    def _say(*lines: str) -> None:
        if ranks.rank() == 0 and lines:
            print(*lines, sep="\n")


def _common_folder(sources: Sequence[Source]) -> Path:
    """The deepest path that holds every source; a drive's root if they are on several."""
    first = sources[0].path
    return next(
        (p for p in (first, *first.parents) if all(s.path.is_relative_to(p) for s in sources)), Path(first.anchor)
    )
