"""An encoder is never scored on held-out images whose labels it has learnt."""

import pytest

from ge2ae.config.loading import load_config
from ge2ae.encoders.file import write_encoder
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.runs.planning import plan_run
from ge2ae.utils.errors import DataError
from tests.helpers.advice import Advice
from tests.helpers.support import save_distinct, small_vit

KNN = "classification/knn_quick.py"
FINETUNE = "classification/finetune_smoke.py"
PRETRAIN = "pretrain/ge2ae_own-images.py"


def planned(config, root, encoder, **options):
    return plan_run(load_config(config, {"encoder": str(encoder), "data_root": str(root), "data_options": options}))


def trained_by(plan, path):
    write_encoder(StoredEncoder.of(small_vit(), plan.provenance), path)
    return path


def photos(root, *splits):
    return save_distinct(root, *(f"{split}/{name}/{i}.png" for split in splits for name in "ab" for i in range(10)))


def paths(split):
    return {sample["img_path"] for sample in split.samples}


def test_a_fine_tuned_encoder_is_scored_only_on_the_fifth_that_it_has_not_seen(encoder_file, tmp_path):
    root = photos(tmp_path / "photos", ".")
    training = planned(FINETUNE, root, encoder_file)
    tuned = trained_by(training, tmp_path / "tuned.safetensors")
    options = Advice("Score the fifth that it has not seen").refusing(planned, KNN, root, tuned)
    assert paths(planned(KNN, root, tuned, **options).dataset.eval) == paths(training.dataset.eval)
    assert paths(planned(FINETUNE, root, tuned).dataset.eval) == paths(training.dataset.eval)


def test_no_part_of_a_training_split_that_it_has_learnt_is_scored_under_any_name(encoder_file, tmp_path):
    training = planned(FINETUNE, photos(tmp_path / "photos", "train", "val"), encoder_file)
    tuned = trained_by(training, tmp_path / "tuned.safetensors")
    copy = photos(tmp_path / "copy", "train", "val")
    with pytest.raises(DataError, match="without the data option hold_out"):
        planned(KNN, copy, tuned, hold_out=True)
    assert planned(KNN, copy, tuned).dataset.eval.name == "val"


def test_pre_training_without_labels_earns_a_caution(encoder_file, tmp_path):
    root = photos(tmp_path / "photos", ".")
    pretrained = trained_by(planned(PRETRAIN, root, encoder_file), tmp_path / "pretrained.safetensors")
    assert "may have seen the held-out images" in planned(KNN, root, pretrained).cautions[0]
