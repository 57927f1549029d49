"""What the steps have in common. Each takes a dictionary and returns it with more in it:

=============  ======================================================================
image          ``Volume``: the scan in HU; its affine gives the unit of every length
network        ``LearnedSnakes``
small          ``Volume``: the windowed, downsampled scan
probability    ``Volume``: the coarse network's answer
field          ``Volume``: the organ so far, positive inside
level          the organ's median HU under the coarse mask
pivots         (N, 3) positions
normals        (N, 3) unit vectors
rays           ``Rays``
draft          True in every round but the last, where steps may work more coarsely
readings       a list of ``Readings``, one for each iteration so far
=============  ======================================================================
"""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

from monai.transforms import Transform

from learned_snakes.errors import InputError

State = Mapping[str, Any]


class NoOrgan(Exception):
    """Raised by a step to end the chain with an empty mask."""


class Step(Transform):
    """A dictionary transform that only has to say what it adds."""

    def __call__(self, data: State) -> dict[str, Any]:
        return {**data, **self.update(data)}

    @abstractmethod
    def update(self, state: State) -> State:
        """The entries to add or replace."""


def check_option(name: str, value: object, valid: Collection[str]) -> None:
    if value not in valid:
        raise InputError(f"{name} must be one of {', '.join(valid)}, not '{value}'")
