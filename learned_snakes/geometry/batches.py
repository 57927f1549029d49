"""Cutting work into pieces that suit the device."""

import math

from torch import Tensor

GPU_FACTOR = 64  # a CPU is fastest on what fits its cache, and a GPU on few large calls


def batches(items: Tensor, item_size: int, cpu_size: int) -> list[slice]:
    """Ranges over ``items``, in pairs for two threads, that each hold about ``cpu_size`` or less on a CPU."""
    size, pairs = cpu_size if items.is_cpu else GPU_FACTOR * cpu_size, math.ceil(len(items) / 2)
    step = 2 * math.ceil(pairs / math.ceil(len(items) * item_size / size))
    return [slice(start, start + step) for start in range(0, len(items), step)]
