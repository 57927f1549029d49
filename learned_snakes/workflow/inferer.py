"""The inferer: it runs the configured steps with the network that it is handed."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from torch import Tensor

from learned_snakes.errors import InputError
from learned_snakes.geometry.volume import Volume
from learned_snakes.networks import LearnedSnakes
from learned_snakes.networks.folding import folded
from learned_snakes.segmentation import Segmentation
from learned_snakes.transforms.step import NoOrgan, State


class SnakesInferer(Inferer):
    """Run ``start`` once and ``cycle`` ``rounds`` times, each round seeded on the last one's solid.

    The result is a uint8 mask on the input's grid; its ``meta["segmentation"]`` is a ``Segmentation``.
    ``half`` runs the networks in float16, which is meant for GPUs.
    """

    def __init__(
        self,
        start: Sequence[Callable[[State], State]],
        cycle: Sequence[Callable[[State], State]],
        rounds: int = 1,
        half: bool = False,
    ) -> None:
        self.start, self.cycle, self.rounds, self.half = start, cycle, rounds, half

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> MetaTensor:
        if not isinstance(inputs, MetaTensor) or inputs.shape[:-3] != (1, 1):
            raise InputError(f"expected one scan in HU, as a MetaTensor (1, 1, X, Y, Z), not {tuple(inputs.shape)}")
        with torch.autocast(inputs.device.type, enabled=False):  # a caller's autocast would round positions
            result = self.segment(Volume(inputs.as_tensor()[0, 0], inputs.affine.reshape(4, 4).numpy()), network)
            began = time.perf_counter()
            output = MetaTensor(result.mask(result.field)[None, None]).copy_meta_from(inputs)
        output.meta["segmentation"] = result
        result.seconds["mask"] = time.perf_counter() - began
        return output

    @torch.no_grad()
    def segment(self, scan: Volume, network: LearnedSnakes) -> Segmentation:
        if not network.trained_steps:
            raise InputError("the network is untrained: its weights were not loaded")
        state: State = {"image": scan, "network": folded(network, self.half)}
        seconds: dict[str, float] = defaultdict(float)
        coarse = None
        try:
            for number, steps in enumerate([self.start, *[self.cycle] * self.rounds]):
                state = {**state, "draft": number < self.rounds}
                for step in steps:
                    began = time.perf_counter()
                    state = step(state)
                    seconds[type(step).__name__] += time.perf_counter() - began
                coarse = coarse or state["field"]
            field = state["field"]
        except NoOrgan:
            field = None
        to_world = scan.affine @ np.linalg.inv(state["image"].affine)
        coarse, field = (None if v is None else Volume(v.data, to_world @ v.affine) for v in (coarse, field))
        return Segmentation(scan, coarse, field, state.get("readings", ()), to_world, dict(seconds))
