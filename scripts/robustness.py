"""Dice on altered copies of a data set's validation scans, and with other pivot spacings."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from learned_snakes.api import configuration
from learned_snakes.geometry.distance import distance_to, signed_distance
from learned_snakes.geometry.downsample import average_down
from learned_snakes.geometry.volume import Box, Volume, occupied_box
from learned_snakes.io.find import scan_name
from learned_snakes.io.labels import read_labelled
from learned_snakes.training.augment import unenhanced
from learned_snakes.transforms.coarse import mirrored
from learned_snakes.workflow.evaluation import table
from learned_snakes.workflow.metrics import dice
from scripts.paper_experiment import add_settings_option

Pair = tuple[Volume, Volume]  # a scan and its label
EVERYTHING = (-1e4, 1e4)


def noisy(image: Volume, label: Volume, hu: float = 30) -> Pair:
    noise = torch.randn(image.data.shape, generator=torch.Generator().manual_seed(0))
    return image.holding(image.data + hu * noise), label


def _coarser(image: Volume, label: Volume, spacing: ArrayLike) -> Pair:
    """The new label is the inside of the old one's signed distance, averaged as the scan is."""
    near = signed_distance(label.crop(occupied_box(label).grown(20)), 8)
    distance = torch.full(label.data.shape, -8.0)
    distance[label.grid.region(near.grid.box)] = near.data
    thick = average_down(label.holding(distance), spacing, EVERYTHING)
    return average_down(image, spacing, EVERYTHING), thick.holding(thick.data > 0)


def thicker(image: Volume, label: Volume) -> Pair:
    spacing = image.grid.spacing
    spacing[spacing.argmax()] *= 2
    return _coarser(image, label, spacing)


def plain(image: Volume, label: Volume) -> Pair:
    image, label = _coarser(image.holding(unenhanced(image.data.float())), label, 3)
    return noisy(image, label, 8)


def _turn(label: Volume, axis: str) -> np.ndarray:
    turn, centre = np.eye(4), occupied_box(label).centre
    turn[:3, :3] = Rotation.from_euler(axis, 20, degrees=True).as_matrix()
    turn[:3, 3] = centre - turn[:3, :3] @ centre
    return turn


def oblique(image: Volume, label: Volume) -> Pair:
    """Cut new slices at an angle; the affine says so."""
    grid = Volume(image.data, _turn(label, "x") @ image.affine).grid
    scan, share = (v.holding(v.data.float()).resampled(grid) for v in (image, label))
    return scan, share.holding(share.data > 0.5)


def turned(image: Volume, label: Volume) -> Pair:
    """The patient lies at an angle."""
    affine = _turn(label, "z") @ image.affine
    return Volume(image.data, affine), Volume(label.data, affine)


def cut(share: float, upper: bool) -> Callable[[Volume, Volume], Pair]:
    """Keep the upper or the lower part of the scan, with this share of the organ in it."""

    def alter(image: Volume, label: Volume) -> Pair:
        box, heights = image.grid.box, label.grid.to_world(label.data.nonzero())[:, 2]
        height = np.quantile(heights, 1 - share if upper else share)
        kept = Box(np.r_[box.low[:2], height], box.high) if upper else Box(box.low, np.r_[box.high[:2], height])
        return image.crop(kept), label.crop(kept)

    return alter


def tight(image: Volume, label: Volume) -> Pair:
    box = occupied_box(label).grown(5)
    return image.crop(box), label.crop(box)


def painted_out(image: Volume, label: Volume) -> Pair:
    region, painted = label.grid.region(occupied_box(label).grown(5)), image.data.clone()
    painted[region][distance_to(label.data[region], label.grid.spacing, 3) <= 2] = -90
    return image.holding(painted), label.holding(torch.zeros_like(label.data))


def below(image: Volume, label: Volume) -> Pair:
    box = image.grid.box
    kept = Box(box.low, np.r_[box.high[:2], occupied_box(label).low[2] - 15])
    return image.crop(kept), label.crop(kept)


ALTERATIONS: dict[str, Callable[[Volume, Volume], Pair]] = {
    "unaltered": lambda image, label: (image, label),
    "30 HU of noise": noisy,
    "doubled slice thickness": thicker,
    "no contrast agent, 3 mm voxels": plain,
    "slices 20 degrees oblique": oblique,
    "patient turned 20 degrees": turned,
    "upper half only": cut(0.5, upper=True),
    "lower half only": cut(0.5, upper=False),
    "top quarter only": cut(0.25, upper=True),
    "top 40% only, no contrast agent, 3 mm voxels": lambda *pair: cut(0.4, upper=True)(*plain(*pair)),
    "tight crop, 5 mm margin": tight,
    "left and right mirrored": lambda image, label: (mirrored(image), mirrored(label)),
    "organ painted out": painted_out,
    "only what lies below the organ": below,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_dir", type=Path)
    add_settings_option(parser)
    options = parser.parse_args()
    config = configuration("inference", "evaluate", dataset_dir=options.dataset_dir, **options.set)
    evaluation, surface = config.get_parsed_content("validate#evaluator"), config.get_parsed_content("surface")

    def outcome(image: Volume, label: Volume) -> str:
        result = evaluation.inferer.segment(image.holding(image.data.to(evaluation.device)), evaluation.network)
        mask = result.mask(result.field).cpu().bool()
        if label.data.any():
            return f"{dice(mask, label.data):.3f}"
        return f"{mask.sum() * image.grid.cell_volume / 1000:.0f} ml" if mask.any() else "empty"

    rows: dict[str, dict[str, str]] = {}
    usual = surface.spacing
    for entry in evaluation.dataset:
        image, mask, _ = read_labelled(entry, evaluation.label_id)
        label = image.holding(mask)
        column = {name: outcome(*alter(image, label)) for name, alter in ALTERATIONS.items()}
        for surface.spacing in (8, 12, 24):
            column[f"pivots {surface.spacing} mm apart"] = outcome(image, label)
        surface.spacing = usual
        for name, value in column.items():
            rows.setdefault(name, {"change": name})[scan_name(Path(entry["image"]))] = value
    print(table(list(rows.values())))


if __name__ == "__main__":
    main()
