"""Segment a generated abdominal phantom with the shipped weights."""

import argparse
import subprocess
import sys
from pathlib import Path

import nibabel as nib

from learned_snakes import BUNDLE_ROOT
from learned_snakes.io.nifti import read_nifti
from learned_snakes.phantom import SPLEEN, make_phantom


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the phantom and its results")
    folder = parser.parse_args().folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    image, organs, affine = make_phantom()
    nib.save(nib.Nifti1Image(image, affine), folder / "phantom.nii.gz")
    command = ["-m", "monai.bundle", "run", "inference", "--config_file", "configs/inference.json"]
    options = ["--input", str(folder / "phantom.nii.gz"), "--output_dir", str(folder), "--picture", "True"]
    subprocess.run([sys.executable, *command, *options], cwd=BUNDLE_ROOT, check=True)
    found, drawn = read_nifti(folder / "phantom/phantom_spleen.nii.gz").voxels, organs == SPLEEN
    millilitres = affine.diagonal().prod() / 1000
    print(f"The phantom's spleen is {drawn.sum() * millilitres:.0f} ml; the mask is {found.sum() * millilitres:.0f}.")
    print("A phantom shows that the installation works. It says nothing about accuracy in patients.")


if __name__ == "__main__":
    main()
