"""Connected components in torch, so that a mask stays on its device."""

import torch
from torch import Tensor

JUMPS = 6  # each halves the chains of roots. The number is fixed, since asking whether to go on would stall a GPU


def label_components(mask: Tensor) -> Tensor:
    """Give each face-connected part of a 3D mask a positive number of its own, and the background 0."""
    # Runs along the last axis are the nodes of a graph; runs that lie side by side are joined.
    mask = mask.contiguous()
    starts = mask.clone()
    starts[..., 1:] &= ~mask[..., :-1]
    runs = starts.flatten().cumsum(0, dtype=torch.int32).view(mask.shape) * mask
    pairs = []
    for here, there in (((slice(-1),), (slice(1, None),)), ((slice(None), slice(-1)), (slice(None), slice(1, None)))):
        meet = (mask[here] & mask[there] & (starts[here] | starts[there])).nonzero(as_tuple=True)
        pairs.append(torch.stack([runs[here][meet], runs[there][meet]]))
    edges = torch.cat(pairs, 1).long()
    root = torch.arange(int(runs.max()) + 1, device=mask.device)
    while not torch.equal(*(ends := root[edges])):
        root.scatter_reduce_(0, ends.amax(0), ends.amin(0), "amin")
        for _ in range(JUMPS):
            root = root.index_select(0, root)
    return root.int().index_select(0, runs.flatten()).view(mask.shape)


def largest_component(mask: Tensor) -> Tensor:
    """The part with the most cells."""
    labels = label_components(mask)
    totals = torch.bincount(labels.flatten())
    totals[0] = 0
    return mask & (labels == totals.argmax())


def fill_holes(mask: Tensor) -> Tensor:
    """Add the background that is cut off from the grid's edge."""
    labels = label_components(torch.nn.functional.pad(~mask, (1,) * 6, value=True))
    return labels[1:-1, 1:-1, 1:-1] != labels[0, 0, 0]
