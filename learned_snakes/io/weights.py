"""Checkpoints: one flat CPU state dict with both networks."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from learned_snakes.errors import InputError
from learned_snakes.io.files import atomic
from learned_snakes.networks import LearnedSnakes


def read_checkpoint(path: Path) -> Mapping[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, KeyError, IndexError, pickle.UnpicklingError) as error:
        raise InputError(f"{path}: not a readable checkpoint") from error
    if not isinstance(content, Mapping):
        raise InputError(f"{path}: not a state dict")
    return content


def _weights(path: Path) -> Mapping[str, Any]:
    """A finished run's weights, or those in an unfinished run's snapshot."""
    content = read_checkpoint(path)
    return content.get("network", content)


def load_weights(network: LearnedSnakes, path: Path, device: torch.device | str, hint: str = "") -> LearnedSnakes:
    """Fill a network from a checkpoint and make it ready for inference. ``hint`` says how to get a missing one."""
    if not path.is_file():
        raise InputError(f"no weights at {path.absolute()}. {hint}".strip())
    weights = _weights(path)
    try:
        network.load_state_dict(weights)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return network.to(device).eval()


def load_coarse_weights(network: LearnedSnakes, path: Path) -> None:
    """Take a checkpoint's coarse network, and leave the U-Net as it is."""
    kept = {key: value for key, value in network.state_dict().items() if key.startswith("evolution.")}
    network.load_state_dict({k: v for k, v in _weights(path).items() if not k.startswith("evolution.")} | kept)


def save_weights(network: LearnedSnakes, path: Path) -> None:
    with atomic(path) as draft, draft.open("wb") as file:
        torch.save({key: value.cpu().contiguous() for key, value in network.state_dict().items()}, file)
