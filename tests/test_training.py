import csv
import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import torch
from ignite.engine import Events

from learned_snakes import BUNDLE_ROOT, InputError, segment
from learned_snakes.api import configuration
from learned_snakes.io.decathlon import list_cases
from learned_snakes.io.weights import load_weights
from learned_snakes.networks import LearnedSnakes
from learned_snakes.workflow.metrics import METRICS
from tests.helpers import TINY, dice, save, voxels


def trainer(dataset_dir, ckpt_dir, **settings):
    config = configuration("train", **{**TINY, "dataset_dir": dataset_dir, "ckpt_dir": ckpt_dir, **settings})
    config.get_parsed_content("initialize")
    return config.get_parsed_content("train#trainer")


def weights(folder):
    return torch.load(folder / "model.pt", weights_only=True)


@pytest.fixture(scope="module")
def finished(decathlon, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    trainer(decathlon, folder).run()
    return folder


def test_one_run_trains_both_networks_into_a_checkpoint_that_inference_loads(finished):
    torch.manual_seed(0)
    start, end = LearnedSnakes(), load_weights(LearnedSnakes(), finished / "model.pt", "cpu")
    assert end.trained_steps == 4
    for part in ("coarse", "evolution"):
        assert 0 < (getattr(end, part).head.weight - getattr(start, part).head.weight).abs().max() < 0.05
    assert sorted(path.name for path in finished.iterdir()) == ["model.pt", "progress.csv"]


def test_a_killed_run_resumes_to_the_same_weights_and_only_with_the_same_settings(decathlon, finished, tmp_path):
    def kill():
        raise KeyboardInterrupt

    first = trainer(decathlon, tmp_path)
    first.add_event_handler(Events.ITERATION_COMPLETED(once=3), kill)
    with pytest.raises(KeyboardInterrupt):
        first.run()
    with pytest.raises(InputError, match="other data or settings"):
        trainer(decathlon, tmp_path, **{"patches#delta": 2}).run()
    assert load_weights(LearnedSnakes(), tmp_path / "resume.ckpt", "cpu").trained_steps == 2
    second, steps = trainer(decathlon, tmp_path), []
    second.add_event_handler(Events.ITERATION_COMPLETED, lambda engine: steps.append(engine.state.iteration))
    second.run()
    assert steps == [3, 4]
    torch.testing.assert_close(weights(tmp_path), weights(finished), rtol=0, atol=0)


def test_the_networks_trained_one_at_a_time_are_those_of_one_run(decathlon, finished, tmp_path):
    trainer(decathlon, tmp_path / "a", **{"patches#patches": 0}).run()
    trainer(decathlon, tmp_path / "b", coarse_weights=tmp_path / "a/model.pt", **{"slices#pixels": 0}).run()
    apart, together = weights(tmp_path / "b"), weights(finished)
    del apart["trained_steps"], together["trained_steps"]
    torch.testing.assert_close(apart, together, rtol=0, atol=0)


def test_earlier_and_shipped_weights_are_not_overwritten(decathlon, finished):
    for folder in (finished, BUNDLE_ROOT / "models"):
        with pytest.raises(InputError, match=r"model\.pt exists"):
            trainer(decathlon, folder).run()


def test_another_organ_from_a_multi_organ_label(decathlon, tmp_path):
    run = trainer(decathlon, tmp_path, organ="left_kidney", label_dir="organsTr", label_id=3, window=[-100, 300])
    run.run()
    assert all(case.level > 150 and case.pivots[:, 0].max() < 0 for case in run.cases)  # bright, and on the left
    for case in run.cases:  # the kidneys are also a group of neighbours, but the organ must not swell into itself
        assert len(case.contacts) == 0 or case.small.sample(case.contacts[None])[1].max() < 0.5
    with pytest.raises(InputError, match=r"--window '\[-100.0, 300.0\]'"):
        load_weights(LearnedSnakes(), tmp_path / "model.pt", "cpu")


def test_every_unusable_case_is_named_before_training(decathlon, tmp_path):
    root = shutil.copytree(decathlon, tmp_path / "data")
    label = nib.load(root / "labelsTr/spleen_0.nii.gz")
    save(root / "labelsTr/spleen_0.nii.gz", voxels(label), nib.affines.from_matvec(np.eye(3), [0, 0, 5]) @ label.affine)
    save(root / "labelsTr/spleen_1.nii.gz", 0 * voxels(label), label.affine)
    shutil.copyfile(root / "organsTr/spleen_2.nii.gz", root / "labelsTr/spleen_2.nii.gz")
    (root / "labelsTr/spleen_3.nii.gz").unlink()
    evaluation = configuration("inference", "evaluate", dataset_dir=root, split="all", output_dir=tmp_path / "run")
    for job in (
        trainer(root, tmp_path / "run", validation_share=0),
        evaluation.get_parsed_content("validate#evaluator"),
    ):
        with pytest.raises(InputError, match="4 of 4 cases") as caught:
            job.run()
        for k, cause in enumerate(("another grid", "empty", "--label_id", "no such file")):
            assert any(f"spleen_{k}" in part and cause in part for part in str(caught.value).split("|"))
    assert not (tmp_path / "run").exists()


def test_the_split_is_seeded_and_disjoint(tmp_path):
    listing = [{"image": f"./imagesTr/s{k}.nii.gz", "label": f"./labelsTr/s{k}.nii.gz"} for k in range(41)]
    (tmp_path / "dataset.json").write_text(json.dumps({"training": listing}))
    share = configuration("train", "paper").get_parsed_content("validation_share")
    training, test = (list_cases(tmp_path, split, share) for split in ("training", "validation"))
    assert (len(training), len(test)) == (21, 20) and not any(case in training for case in test)
    assert test == list_cases(tmp_path, "validation", share) != list_cases(tmp_path, "validation", share, seed=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_dataset_json_as_windows_saves_it(tmp_path, encoding):
    listing = {"training": [{"image": ".\\imagesTr\\é.nii.gz", "label": ".\\labelsTr\\é.nii.gz"}]}
    (tmp_path / "dataset.json").write_text(json.dumps(listing, ensure_ascii=False), encoding)
    assert list_cases(tmp_path, "training")[0]["image"] == str(tmp_path / "imagesTr" / "é.nii.gz")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"training": [],}', "line 1"),
        ('{"training": [{"image": "a"}]}', "case 1"),
        ("[]", "object"),
    ],
)
def test_a_bad_dataset_json_says_what_is_wrong(tmp_path, text, cause):
    (tmp_path / "dataset.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        list_cases(tmp_path, "training")


def test_a_folder_without_cases_is_named(tmp_path):
    with pytest.raises(InputError, match=f"no training cases found in .*{tmp_path.name}"):
        trainer(tmp_path, tmp_path / "run").run()


@pytest.mark.parametrize("base", ["inference", "train"])
def test_evaluation_scores_both_masks(decathlon, tmp_path, base):

    configuration(base, "evaluate", dataset_dir=decathlon, output_dir=tmp_path).get_parsed_content("run#1")
    with (tmp_path / "metrics.csv").open(encoding="utf-8-sig") as file:
        coarse, final, *means = csv.DictReader(file)
    assert [(row["case"], row["stage"]) for row in means] == [("mean", "coarse"), ("mean", "final")]
    assert all(row[metric] for row in (coarse, final) for metric in METRICS)
    mask = segment(decathlon / "imagesTr" / f"{final['case']}.nii.gz").mask
    assert float(final["dice"]) == pytest.approx(
        dice(voxels(mask), voxels(decathlon / "labelsTr" / f"{final['case']}.nii.gz"))
    )
    assert float(final["dice"]) > float(coarse["dice"])
