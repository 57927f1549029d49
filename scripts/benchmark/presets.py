"""Each stage of the paper preset and of the default, on the same scans."""

import argparse
from pathlib import Path

from scripts.benchmark.processes import OURS, stage_seconds, stage_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("weights", type=Path, help="a trained checkpoint of the paper preset")
    parser.add_argument("scans", type=Path, nargs="+")


def run(options: argparse.Namespace, scratch: Path) -> None:
    scans, settings = [scan.absolute() for scan in options.scans], {"device": options.device, "output_dir": scratch}
    paper = [*OURS, OURS[0].with_name("paper.json")], {**settings, "weights": options.weights.absolute()}
    stages = {
        "paper": stage_seconds(*paper, scans, 1, scratch),
        "default": stage_seconds(OURS, settings, scans, 3, scratch),
    }
    print(f"Mean seconds over the scans\n{stage_table(stages)}")
    print("The paper preset's totals:", ", ".join(f"{scan['total']:.1f} s" for scan in stages["paper"]))
