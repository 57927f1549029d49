"""With true distances in the U-Net's place, the chain must give a label back."""

from dataclasses import dataclass

import numpy as np
import pytest

from learned_snakes.api import configuration
from learned_snakes.geometry.distance import signed_distance
from learned_snakes.geometry.volume import Box, occupied_box
from learned_snakes.io.nifti import read_nifti
from learned_snakes.transforms import (
    AlphaShapeVoxelized,
    Encryptd,
    EquidistantSurfaced,
    EstimateNormalsd,
    Evolved,
    VoteVoxelized,
)
from tests.helpers import SHARED, dice, ellipsoid, needs_shared

PRESETS = {"default": ("inference",), "paper": ("inference", "paper")}


@dataclass
class TrueEvolved(Evolved):
    def reader(self, state):
        return lambda rays: state["truth"].sample(rays.points(self.outputs))


def recovered(label, preset, voxelize=None):
    """Dice after seeding on a coarse copy of the label that is set 2 units askew."""
    settings = {"evolve#_target_": f"{__name__}.TrueEvolved", "binarize#min_level": None}
    if isinstance(voxelize, AlphaShapeVoxelized):
        settings["evolve#iterations"] = 3  # it sees only the rays' ends, so they must have arrived
    part = configuration(*PRESETS[preset], **settings).get_parsed_content
    label = part("units").convert(label.crop(occupied_box(label).grown(15)))
    small = part("downsample").shrink(label, (0, 1))
    small.affine[:2, 3] += [1.5, -1.3]
    truth = signed_distance(label, part("evolve").tau + 1)
    state = part("binarize")({"image": label, "small": small, "probability": small, "truth": truth})
    for left in reversed(range(part("inferer").rounds)):
        for step in [*part("inferer").cycle[:-1], voxelize or part("voxelize")]:
            state = step({**state, "draft": left > 0})
    points = label.grid.points(label.data.device)
    return dice((state["field"].sample(points) > 0) & state["field"].grid.contains(points), label.data)


@needs_shared
@pytest.mark.parametrize(("preset", "mean", "least"), [("default", 0.99, 0.98), ("paper", 0.95, 0.9)])
def test_the_41_msd_labels_come_back(preset, mean, least):
    labels = (read_nifti(path).volume for path in sorted((SHARED / "msd_spleen_labels").glob("*.nii.gz")))
    scores = [recovered(label.holding(label.data > 0), preset) for label in labels]
    print(f"{preset}: mean Dice {np.mean(scores):.4f}, least {min(scores):.4f}")
    assert len(scores) == 41 and np.mean(scores) >= mean and min(scores) >= least


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("voxelize", [VoteVoxelized(), AlphaShapeVoxelized()], ids=["votes", "alpha shape"])
@pytest.mark.parametrize("cut", [False, True], ids=["whole", "cut by the scan"])
def test_either_voxelizer_works_with_either_evolution(preset, voxelize, cut):
    label = ellipsoid((40, 30, 36), (1.0, 1.0, 3.0))
    if cut:
        label = label.crop(Box(np.full(3, -99), np.array([99, 99, 9])))
    assert recovered(label, preset, voxelize) > 0.95


@pytest.mark.parametrize(
    ("neck", "belief", "kept"), [(4, 0.7, False), (4, 0.95, True), (10, 0.55, False), (10, 0.7, True)]
)
def test_a_lump_on_a_neck_stays_only_if_the_coarse_network_believes_in_it(neck, belief, kept):
    space = ellipsoid((45, 20, 20))
    x, y, z = space.grid.points(space.data.device).unbind(-1)
    organ, lump = (x + 20) ** 2 + y**2 + z**2 < 20**2, (x - 15) ** 2 + y**2 + z**2 < 11**2
    label = space.holding(organ | lump | ((x.abs() < 10) & (y**2 + z**2 < (neck / 2) ** 2)))
    truth = signed_distance(label, 6)
    probability = label.holding(label.data * (1 - (x > 2) * (1 - belief)))
    state = {"image": label, "field": truth, "truth": truth, "probability": probability, "draft": neck > 5}
    for step in (EquidistantSurfaced(spacing=8), EstimateNormalsd(), Encryptd(), TrueEvolved(), VoteVoxelized()):
        state = step(state)
    found = state["field"].resampled(label.grid).data > 0
    assert dice(found, organ | lump if kept else organ) > 0.98
