"""One module for both networks, so that one state dict holds the whole method."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from learned_snakes.errors import InputError
from learned_snakes.networks.deeplab import DeepLabV3Plus
from learned_snakes.networks.unet import EvolutionUNet

FORMAT_VERSION = 1


class LearnedSnakes(nn.Module):
    """The coarse network and the evolution network. ``forward`` is the coarse pass alone.

    Args:
        coarse: arguments of ``DeepLabV3Plus``.
        evolution: arguments of ``EvolutionUNet``.
        window: the HU range that both networks see. Checkpoints record it.
    """

    format_version: Tensor
    trained_steps: Tensor
    trained_window: Tensor

    def __init__(
        self,
        coarse: Mapping[str, Any] | None = None,
        evolution: Mapping[str, Any] | None = None,
        window: Sequence[float] = (-125, 275),
    ) -> None:
        super().__init__()
        if len(window) != 2 or not window[0] < window[1]:
            raise InputError(f"window must be [low, high] in HU, not {window}")
        self.window = (float(window[0]), float(window[1]))
        self.coarse = DeepLabV3Plus(**(coarse or {}))
        self.evolution = EvolutionUNet(**(evolution or {}))
        self.register_buffer("format_version", torch.tensor(FORMAT_VERSION))
        self.register_buffer("trained_steps", torch.tensor(0))
        self.register_buffer("trained_window", torch.tensor(self.window))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, volumes: Tensor) -> Tensor:
        """Axial slices of RAS volumes (N, 1, X, Y, Z), at the coarse pitch and in 0..1, to 2 class probabilities."""
        count, _, x, y, z = volumes.shape
        stacks = torch.cat([volumes[..., :1], volumes, volumes[..., -1:]], -1)[:, 0].unfold(-1, 3, 1)
        logits = self.coarse(stacks.permute(0, 3, 4, 1, 2).reshape(count * z, 3, x, y))
        organ = logits[:, 0].sigmoid().view(count, z, x, y).permute(0, 2, 3, 1)
        return torch.stack([1 - organ, organ], 1)

    def scaled(self, hu: Tensor) -> Tensor:
        """HU to 0..1 across the window."""
        low, high = self.window
        return ((hu - low) / (high - low)).clamp(0, 1)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Load all of a matching checkpoint or raise, whatever ``strict`` says: MONAI Label passes False."""
        version = int(state_dict.get("format_version", FORMAT_VERSION))
        if version > FORMAT_VERSION:
            raise InputError(f"the weights have format {version}; upgrade Learned Snakes to read them")
        own = self.state_dict()
        odd = sorted(set(own) ^ set(state_dict)) or [key for key in own if own[key].shape != state_dict[key].shape]
        if odd:
            raise InputError(f"the weights do not fit the configured network: {len(odd)} entries differ, as '{odd[0]}'")
        window = state_dict["trained_window"].tolist()
        if window != self.trained_window.tolist():
            raise InputError(f"the weights were trained with another window: pass --window '{window}'")
        return super().load_state_dict(state_dict, True, assign)
