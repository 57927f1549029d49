"""The contracts of MONAI's bundle tools, the model zoo and MONAI Label."""

import copy
import hashlib
import json
import shutil
import sysconfig
import zipfile

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import torch
from monai.transforms import SaveImaged

import learned_snakes
from learned_snakes import BUNDLE_ROOT, InputError
from learned_snakes.api import configuration
from learned_snakes.networks import LearnedSnakes
from learned_snakes.networks.folding import folded
from scripts.package_bundle import NAME, build_zip
from tests.helpers import SHARED, TINY, bundle_arguments, dice, mask_path, needs_shared, python, save, voxels

CONFIGS, WEIGHTS = BUNDLE_ROOT / "configs", BUNDLE_ROOT / "models/model.pt"
FILES = {"meta_file": str(CONFIGS / "metadata.json"), "config_file": str(CONFIGS / "inference.json")}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    with zipfile.ZipFile(build_zip(folder)) as archive:
        archive.extractall(folder)
    return folder / NAME


def test_metadata_and_weights_are_as_the_zoo_wants_them():
    assert (BUNDLE_ROOT / "metadata.json").read_bytes() == (CONFIGS / "metadata.json").read_bytes()
    metadata = json.loads((CONFIGS / "metadata.json").read_bytes())
    assert metadata["version"] == learned_snakes.__version__ and metadata["version"] in metadata["changelog"]
    assert "+" not in metadata["pytorch_version"]
    assert list(WEIGHTS.parent.glob("*.[pt][ts]")) == [WEIGHTS] and WEIGHTS.stat().st_size <= 16 * 2**20


def test_the_default_network_still_takes_checkpoints_of_format_1():
    weights = configuration("inference").get_parsed_content("network_def").state_dict()
    layout = sorted((name, *tensor.shape) for name, tensor in weights.items())
    assert hashlib.sha256(str(layout).encode()).hexdigest()[:16] == "78ecc6a53c72f3b6"


def test_training_and_inference_configure_the_same_method():
    train, inference = (json.loads((CONFIGS / f"{name}.json").read_bytes()) for name in ("train", "inference"))
    steps = [name.removeprefix("@") for name in inference["inferer"]["start"] + inference["inferer"]["cycle"]]
    for key in ("network_def", "window", "inferer", *steps):
        assert train[key] == inference[key], key


@needs_shared
def test_verify_metadata(tmp_path):
    schema = shutil.copyfile(SHARED / "meta_schema_20240725.json", tmp_path / "schema.json")
    done = python("-m", "monai.bundle", "verify_metadata", "--meta_file", FILES["meta_file"], "--filepath", schema)
    assert "metadata is verified with no error" in done.stdout, done.stdout + done.stderr


def test_the_network_verifies_and_exports(tmp_path):
    monai.bundle.verify_net_in_out("network_def", **FILES)
    monai.bundle.ckpt_export("network_def", str(tmp_path / "coarse.ts"), str(WEIGHTS), **FILES)
    volume = torch.rand(1, 1, 48, 40, 3)
    torch.testing.assert_close(
        torch.jit.load(tmp_path / "coarse.ts").eval()(volume),
        configuration("inference", device="cpu").get_parsed_content("network")(volume),
    )


@pytest.mark.parametrize("kind", ["train", "inference"])
def test_check_properties(kind):
    workflow = monai.bundle.ConfigWorkflow(str(CONFIGS / f"{kind}.json"), workflow_type=kind, logging_file=False)
    workflow.initialize()
    assert workflow.check_properties() == []


def test_monai_bundle_load_gives_the_trained_network(unpacked):
    network = monai.bundle.load(NAME, bundle_dir=unpacked.parent, device="cpu")
    torch.testing.assert_close(dict(network.state_dict()), torch.load(WEIGHTS, weights_only=True), check_stride=False)


def test_the_zip_runs_without_the_package_installed(unpacked, phantom, tmp_path):
    assert (unpacked / "docs/README.md").exists() and (unpacked / "docs/data_license.txt").exists()
    settings = {
        "input": save(tmp_path / "ct.nii", phantom.hu, phantom.affine),
        "output_dir": tmp_path,
        "bundle_root": unpacked,
    }
    libraries = {"PYTHONPATH": sysconfig.get_path("purelib")}  # with -S, an editable install of ours is not seen
    assert python("-S", "-c", "import learned_snakes", cwd=tmp_path, env=libraries).returncode == 1
    done = python(
        "-S", *bundle_arguments(["inference"], settings, unpacked), "--run_id", "inference", cwd=tmp_path, env=libraries
    )
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(voxels(mask_path(tmp_path, "ct")), phantom.mask)


def test_missing_or_mismatched_weights_are_errors(phantom, tmp_path):
    image, good = nib.Nifti1Image(phantom.hu, phantom.affine), torch.load(WEIGHTS, weights_only=True)
    (tmp_path / "text.pt").write_text("not a checkpoint")
    torch.save({"model": good}, tmp_path / "nested.pt")
    torch.save({**good, "evolution.head.bias": torch.zeros(1)}, tmp_path / "shape.pt")
    torch.save({**good, "format_version": torch.tensor(2)}, tmp_path / "future.pt")
    torch.save(LearnedSnakes().state_dict(), tmp_path / "random.pt")
    causes = {"none": "no weights at", "text": "not a readable", "nested": "do not fit", "shape": "do not fit"}
    for name, cause in {**causes, "future": "upgrade", "random": "untrained"}.items():
        with pytest.raises(InputError, match=cause):
            learned_snakes.segment(image, weights=tmp_path / f"{name}.pt")
    with pytest.raises(InputError, match="do not fit"):
        LearnedSnakes().load_state_dict({"model": good}, strict=False)


def test_monai_labels_way_of_calling(phantom, tmp_path):
    """The steps of Label's BundleInferTask; tests/test_label_server.py drives the real one."""
    path = tmp_path / "ct.nii"
    nib.save(nib.Nifti1Image(phantom.hu, phantom.affine).as_reoriented([[2, -1], [0, 1], [1, -1]]), path)
    part = configuration("inference", output_dir=tmp_path / "out").get_parsed_content
    network, data = copy.deepcopy(part("network_def")), {"image": str(path)}
    for transform in part("preprocessing").transforms:
        data = transform(data)
    with pytest.raises(InputError, match="untrained"):
        part("inferer")(data["image"][None], network)
    network.load_state_dict(torch.load(WEIGHTS), strict=False)
    data["pred"] = part("inferer")(inputs=data["image"][None], network=network.eval())[0]
    for transform in part("postprocessing").transforms:
        data = data if isinstance(transform, SaveImaged) else transform(data)
    assert tuple(data["pred"].shape[1:]) == tuple(data["image"].meta["spatial_shape"])
    mask = nib.Nifti1Image(data["pred"].array[0], data["image"].meta["original_affine"])
    assert dice(voxels(nib.as_closest_canonical(mask)), phantom.mask) >= 0.999
    assert json.loads(json.dumps(data["result"]))["volume_ml"] > 0 and list(tmp_path.iterdir()) == [path]


def test_monai_labels_way_of_training_fine_tunes_in_place_and_keeps_the_old_weights(decathlon, unpacked, tmp_path):
    root = shutil.copytree(unpacked, tmp_path / NAME)
    loader = {
        "_target_": "CheckpointLoader",
        "load_path": str(root / "models/model.pt"),
        "load_dict": {"model": "$@network"},
    }
    cases = [
        {"image": str(decathlon / "imagesTr/spleen_0.nii.gz"), "label": str(decathlon / "labelsTr/spleen_0.nii.gz")}
    ]
    overrides = {"train#trainer#max_epochs": 1, "train#dataset#data": cases, "validate#dataset#data": []}
    for _ in range(2):
        monai.bundle.run(
            config_file=str(root / "configs/train.json"),
            logging_file=False,
            bundle_root=str(root),
            **{**TINY, **overrides, "train#handlers": [{**loader, "strict": False}]},
        )
    old, new = (torch.load(path, weights_only=True) for path in (WEIGHTS, root / "models/model.pt"))
    assert new["trained_steps"] == old["trained_steps"] + 4
    for key in ("coarse.head.weight", "evolution.head.weight"):
        assert 0 < (new[key] - old[key]).abs().max() < 0.01
    assert WEIGHTS.read_bytes() in [path.read_bytes() for path in (root / "models/previous").iterdir()]


def test_folding_changes_no_output_and_follows_new_weights():
    network = configuration("inference", device="cpu").get_parsed_content("network")
    slices, patches = torch.rand(2, 3, 32, 32), torch.rand(2, 38, 16, 16)
    for _ in range(2):
        fast = folded(network)
        assert fast is folded(network) and not any(isinstance(m, torch.nn.BatchNorm2d) for m in fast.modules())
        torch.testing.assert_close(fast.coarse(slices), network.coarse(slices), atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(fast.evolution(patches), network.evolution(patches), atol=1e-3, rtol=1e-3)
        half = folded(network, half=True).evolution(patches)
        torch.testing.assert_close(half.float(), fast.evolution(patches), atol=0.1, rtol=0.02)
        network.load_state_dict({**network.state_dict(), "evolution.head.bias": torch.ones(11)})
