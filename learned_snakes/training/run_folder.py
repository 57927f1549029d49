"""A training run's files: it resumes its own work, and overwrites no other."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from learned_snakes.errors import InputError
from learned_snakes.io.files import atomic, write_bytes
from learned_snakes.io.weights import read_checkpoint


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


@dataclass(frozen=True)
class RunFolder:
    """``settings`` is a fingerprint of all that decides the run's result."""

    path: Path
    settings: str

    @property
    def weights(self) -> Path:
        return self.path / "model.pt"

    @property
    def snapshot(self) -> Path:
        return self.path / "resume.ckpt"

    def saved_state(self, overwrite: bool) -> Mapping[str, Any] | None:
        """The state to resume from, or None to start afresh."""
        advice = "choose another --ckpt_dir, or pass --overwrite True"
        if self.weights.exists() and not overwrite:
            raise InputError(f"{self.weights.absolute()} exists: {advice}")
        state = read_checkpoint(self.snapshot) if self.snapshot.exists() else None
        if state is None or state["settings"] == self.settings:
            return state
        if not overwrite:
            raise InputError(f"{self.path.absolute()} holds an unfinished run with other data or settings: {advice}")
        return None

    def save_state(self, state: Mapping[str, Any]) -> None:
        with atomic(self.snapshot) as draft:
            torch.save({**state, "settings": self.settings}, draft)

    def publish(self, target: Path) -> None:
        """Put the run's weights in ``target``'s place, and keep the ones that were there."""
        write_bytes(target.parent / "previous" / f"{digest(target)}.pt", target.read_bytes())
        write_bytes(target, self.weights.read_bytes())
