"""Listing the cases of a folder in the Medical Segmentation Decathlon's layout."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from learned_snakes.errors import InputError
from learned_snakes.io.find import extension

SPLITS = ("training", "validation", "all")
Entry = dict[str, str]


def _listed(root: Path) -> dict[str, list[Entry]]:
    """The training and validation entries of ``dataset.json``, or, without one, of ``imagesTr``."""
    listing = root / "dataset.json"
    if not listing.is_file():
        images = sorted(path for path in (root / "imagesTr").glob("*") if extension(path))
        return {"training": [{"image": str(path), "label": str(root / "labelsTr" / path.name)} for path in images]}
    try:
        content: Any = json.loads(listing.read_bytes())
    except ValueError as error:
        raise InputError(f"{listing}: not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{listing}: it must hold an object with a 'training' list")
    sections: dict[str, list[Entry]] = {}
    for key, entries in content.items():
        if (section := key.strip().lower()) not in SPLITS[:2] or entries is None:
            continue
        if not isinstance(entries, list):
            raise InputError(f"{listing}: '{key}' must be a list of cases")
        for number, entry in enumerate(entries, 1):
            if not isinstance(entry, dict) or not all(isinstance(entry.get(k), str) for k in ("image", "label")):
                raise InputError(f"{listing}: case {number} of '{key}' needs an 'image' and a 'label' path: {entry}")
            paths = {k: str(root / entry[k].strip().replace("\\", "/")) for k in ("image", "label")}
            sections.setdefault(section, []).append(paths)
    return sections


def list_cases(
    dataset_dir: Path,
    split: str,
    validation_share: float = 0.2,
    seed: int = 0,
    label_dir: str | None = None,
    organs_dir: str | None = None,
) -> list[Entry]:
    """The ``image``, ``label`` and ``organs`` paths of a split; none if the folder is no data set.

    Args:
        validation_share: held out at random, by ``seed``, if the data set lists no validation cases.
        label_dir: take the labels from this folder of the data set, under the names listed.
        organs_dir: a folder with multi-organ maps under the same names, used where a case has one.
    """
    if split not in SPLITS:
        raise InputError(f"split must be one of {', '.join(SPLITS)}, not '{split}'")
    listed = _listed(dataset_dir)
    training, validation = (
        [e for e in listed.get(s, []) if not Path(e["image"]).name.startswith(".")] for s in SPLITS[:2]
    )
    images = [entry["image"] for entry in training + validation]
    if twice := next((image for image in images if images.count(image) > 1), None):
        raise InputError(f"{dataset_dir / 'dataset.json'}: {twice} is listed twice")
    if not validation and training:
        count = min(round(validation_share * len(training)), len(training) - 1)
        training.sort(key=lambda entry: entry["image"])
        validation = [training[k] for k in sorted(np.random.default_rng(seed).permutation(len(training))[:count])]
        training = [entry for entry in training if entry not in validation]
    cases = {"training": training, "validation": validation, "all": training + validation}[split]
    for entry in cases:
        name = Path(entry["label"]).name
        if label_dir:
            entry["label"] = str(dataset_dir / label_dir / name)
        if organs_dir and (dataset_dir / organs_dir / name).exists():
            entry["organs"] = str(dataset_dir / organs_dir / name)
    return cases
