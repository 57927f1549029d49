"""Training samples must show what their targets say."""

import numpy as np
import pytest
import torch

from learned_snakes import InputError
from learned_snakes.api import configuration
from learned_snakes.training.augment import Luck, shadows, swell_neighbour, unenhanced, vary_appearance
from learned_snakes.training.shapes import read_shapes, warp_into
from tests.helpers import CPU, SHARED, ellipsoid, needs_shared, save


@pytest.fixture(scope="module")
def part(decathlon):
    settings = {"dataset_dir": decathlon, "shapes_dir": decathlon / "labelsTr", "device": "cpu"}
    return configuration("train", **settings, **{"slices#reshaped": 1}).get_parsed_content


@pytest.fixture(scope="module")
def case(part):
    return part("train#dataset")[0]


def test_patch_targets_agree_with_what_the_rays_see(part, case):
    inputs, target = part("patches").batch([case], np.ones(1), part("network"), Luck([0], CPU))
    seen, true = inputs[:, part("evolve").offsets.index(0)], target[:, part("evolve").outputs.index(0)]
    assert seen[true > 2].mean() > seen[true < -2].mean() + 0.4  # the phantom's spleen is brighter than its fat
    assert (target[:, 0] > target[:, -1]).float().mean() > 0.6  # rays point outward


def test_reshaped_slices_agree_with_their_targets(part, case):
    assert len(part("slices").shapes) == 4
    inputs, target, _ = part("slices").batch([case], np.ones(1), part("network"), Luck([0], CPU))
    inside = target[:, 0] > 0.9
    rim = (torch.nn.functional.max_pool2d(target[:, 0], 3, 1, 1) > 0.2) & (target[:, 0] < 0.05)
    assert inputs[:, 1][inside].mean() > inputs[:, 1][rim].mean() + 0.15


def test_another_contrast_leaves_a_blurred_edge_half_way_between_its_tissues():
    profile = torch.tensor([150.0, 150, 150, 25, -100, -100, -100]).view(1, 7, 1, 1).expand(200, 7, 6, 6)
    hu, _ = vary_appearance(profile, 0 * profile, 150, 0, Luck([0], CPU), edge=2)
    assert hu[:, 0].min() < 70 and hu[:, 0].max() > 170
    torch.testing.assert_close(hu[:, 3], (hu[:, 0] + hu[:, -1]) / 2, atol=1e-3, rtol=0)


def test_without_contrast_agent_soft_tissues_are_alike_and_fat_and_bone_stay():
    hu = unenhanced(torch.tensor([-125.0, -90, 30, 110, 200, 275]))
    torch.testing.assert_close(hu, torch.tensor([-125.0, -90, 30, 44, 55, 275]), atol=1, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_a_swollen_neighbour_takes_the_organs_place_behind_a_dark_line(seed):
    points = torch.cartesian_prod(torch.zeros(1), torch.arange(-90.0, 1), torch.arange(-20.0, 20)).view(1, 91, 40, 3)
    organ = torch.tensor([100.0, 1, 0]).view(3, 1, 1, 1).expand(3, 1, 91, 40)
    hu, own, other = swell_neighbour(organ, points, torch.zeros(3), 2, 100, Luck([seed], CPU))[:, 0, :, 20]
    torch.testing.assert_close(own + other, torch.ones(91))
    assert other[-1] > 0.99 and own[0] > 0.99 and hu[0] == pytest.approx(100, abs=0.1)
    assert hu[(own - 0.5).abs().argmin()] < 95


def test_shadows_vary_along_a_ray_and_mostly_darken():
    points = torch.arange(-17.0, 18).view(1, 35, 1, 1, 1).expand(200, 35, 1, 1, 3)
    cast = shadows(points, 30, Luck([0], CPU))
    assert 30 < (cast.std(1) > 0).sum() < 100 and cast.mean() < 0 and -60 <= cast.min() < -30


def test_an_organ_takes_on_a_shape(case, tmp_path):
    tall = ellipsoid((25, 25, 70), (2.0, 2.0, 2.0))
    (shape,) = read_shapes(save(tmp_path / "tall.nii.gz", tall.data.byte(), tall.affine).parent)
    points, organ = case.small.grid.points(CPU), case.small.holding(case.small.data[1])
    warped = organ.sample(points + warp_into(shape, case.pivots, Luck([0], CPU)).displacement(points))
    before, after = (points[share > 0.5].std(0) for share in (organ.data, warped))
    assert after[2] / after[1] > max(1.8, 1.5 * before[2] / before[1])


@needs_shared
def test_the_41_msd_labels_serve_as_shapes():
    shapes = read_shapes(SHARED / "msd_spleen_labels")
    assert len(shapes) == 41 and all(60 < (shape.amax(0) - shape.amin(0)).max() < 200 for shape in shapes)


@pytest.mark.parametrize(
    ("values", "cause"), [(None, "no labels found"), ([0], "is empty"), ([1, 2], "2 organs"), ([1], "too little")]
)
def test_an_unusable_shape_is_named(tmp_path, values, cause):
    if values:
        label = np.zeros((20, 20, 20), np.uint8)
        label[5, 5, 5 : 5 + len(values)] = values
        save(tmp_path / "odd.nii.gz", label, np.eye(4))
    with pytest.raises(InputError, match=cause) as caught:
        read_shapes(tmp_path)
    assert str(tmp_path) in str(caught.value)
