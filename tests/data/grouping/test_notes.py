import pytest

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.splitting import NEVER_SCORED
from tests.helpers.advice import Advice
from tests.helpers.scenes import frames, write_clips
from tests.helpers.support import ge2ae, save_distinct, save_image


def test_a_class_with_one_group_is_named_and_only_trains(tmp_path):
    write_clips(tmp_path)
    write_clips(tmp_path, "lone/clip{clip}/{frame}.png", [50])
    write_clips(tmp_path, "few/clip{clip}/{frame}.png", [60, 61, 62])
    dataset = read_dataset("classes", tmp_path, folds=5)
    audit(dataset).check()
    assert {dataset.classes[sample["gt_label"]] for sample in dataset.eval.samples} == {"a", "b", "few"}
    assert (dataset.train.folds == NEVER_SCORED).sum() == 6
    lone, few = audit(dataset).cautions
    assert lone.endswith("trained on and not scored: lone.")
    assert few.endswith("sure score: few.")


def test_one_clip_for_each_class_is_refused_unless_the_split_is_given(tmp_path, capsys):
    write_clips(tmp_path / "own", clips=[0, 1], count=20)
    check = ["check", "--task", "knn", "--out", tmp_path / "sheet.png"]
    assert ge2ae(*check, tmp_path / "own") == 2
    message = capsys.readouterr().err
    assert "These classes have one group each: a, b." in message
    cure = Advice("If each image shows an item of its own").in_text(message)
    assert ge2ae(*check, tmp_path / "own", "--data-option", f"group_by={cure['group_by']}") == 0
    assert "Groups: none among the 40 images" in capsys.readouterr().out
    write_clips(tmp_path / "given/train", clips=[0, 1], count=20)
    write_clips(tmp_path / "given/test", clips=[2, 3], count=20)
    assert ge2ae(*check, tmp_path / "given") == 0
    assert "the scored images are only 2 groups" in capsys.readouterr().out


@pytest.mark.parametrize("pattern", ["{label}/{track}_{frame}.png", "{label}/{random}.png"])
def test_a_given_split_that_cuts_through_clips_is_pointed_out_and_a_clean_one_is_not(pattern, tmp_path):
    for path in list(write_clips(tmp_path / "cut/train", pattern))[::3]:
        (target := tmp_path / "cut/test" / path.rsplit("/train/")[1]).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).rename(target)
    (caution,) = audit(read_dataset("classes", tmp_path / "cut")).cautions
    assert caution.startswith("the given split cuts through groups: at least 40 of the 40 scored images")
    write_clips(tmp_path / "clean/train", pattern)
    for clip in range(20):  # Other scenes, under the names of the training split's.
        for frame, pixels in enumerate(frames(100 + clip)):
            save_image(tmp_path / "clean/test" / "ab"[clip % 2] / f"{clip // 2}_{frame}.png", pixels)
    assert audit(read_dataset("classes", tmp_path / "clean")).cautions == []


def test_the_line_on_groups_names_the_option_that_corrects_it(tmp_path):
    save_distinct(
        tmp_path, *(f"{label}/{item}{label}-{view}.png" for label in "ab" for item in "uvwxyz" for view in "lr")
    )
    (option,) = Advice("set by --data-option group_by=").in_text(audit(read_dataset("classes", tmp_path)).notes)
    notes = audit(read_dataset("classes", tmp_path, {option: r"regex:/(\w+)-"})).notes
    assert "Groups: 12 among the 24 images" in " ".join(notes)
