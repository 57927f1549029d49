"""Work shared between the processes that ``torchrun`` starts. Alone, a process is rank 0 of 1."""

import atexit
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed

T = TypeVar("T")


def default_device() -> torch.device:
    """This process's GPU where there is one, else the CPU."""
    return (
        torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if torch.cuda.is_available() else torch.device("cpu")
    )


def join(device: torch.device | str) -> None:
    """Meet the other processes, if there are any."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        on_gpu = torch.device(device).type == "cuda"
        if on_gpu:
            torch.cuda.set_device(torch.device(device).index or default_device())
        # A rank may wait long for another's share of a large cohort.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=timedelta(days=1))
        atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def my_share(count: int) -> range:
    return range(rank(), count, world_size())


def gathered(items: Sequence[T]) -> list[T]:
    """Every rank's items, on every rank."""
    parts = [items] * world_size()
    if distributed.is_initialized():
        distributed.all_gather_object(parts, items)
    return [item for part in parts for item in part]
