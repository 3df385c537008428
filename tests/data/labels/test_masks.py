"""A mask value means the same in every file."""

import numpy as np
import pytest
from mmengine import Config
from PIL import Image

from ge2ae.data.factory import read_dataset
from ge2ae.data.labels.masks import read_labels
from ge2ae.data.pipeline.dataset import Ge2AEDataset, Ge2AELoadImage, Ge2AELoadMask
from ge2ae.records.outcomes import read_joined_outcomes
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.layouts import ade20k, each_image, mask_folders, mask_set, stripes
from tests.helpers.readings import first_row, load_scored_row
from tests.helpers.support import ge2ae, noise, record, save_image

BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (200, 0, 0), (0, 200, 0)


def sixteen_bits(root, values):
    for path in (mask_folders(root) / "masks").rglob("*.png"):
        Image.fromarray(np.array([values], np.uint16).repeat(2, 0).repeat(2, 1)).save(path)
    return root


def palette_image(values, *colours):
    image = Image.fromarray(values.astype(np.uint8)).convert("P")
    image.putpalette([channel for colour in colours for channel in colour])
    return image


def masks_of(root, usual, odd=None):
    """`odd` replaces the first training mask."""
    for path in mask_folders(root).glob("masks/*/*.png"):
        (usual if isinstance(usual, Image.Image) else Image.fromarray(usual.astype(np.uint8))).save(path)
    if odd:
        odd.save(root / "masks/train/0.png")
    return root


def load_training_masks(root, **options):
    dataset = Ge2AEDataset("masks", str(root), "train", [Ge2AELoadImage(), Ge2AELoadMask()], options)
    return [dataset[index]["gt_seg_map"].tolist() for index in range(len(dataset))]


def many_classes(root):
    """Each of the values 0 to 299 fills 4 pixels of a mask, and 65,535 fills 96."""
    values = np.append(np.arange(300), [65_535] * 24).reshape(18, 18).repeat(2, 0).repeat(2, 1).astype(np.uint16)
    for seed, (split, index, _) in enumerate(each_image()):
        save_image(root / f"images/{split}/{index}.png", noise(seed, 36))
        (root / "masks" / split).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(values, 2 * index, 0)).save(root / f"masks/{split}/{index}.png")
    return root


@pytest.mark.parametrize(
    ("values", "options", "expected", "classes"),
    [
        ([0, 1, 255], {}, [0, 1, 255], 2),
        ([0, 255], {}, [0, 1], 2),
        ([0, 1, 11], {"ignore_index": "11"}, [0, 1, 255], 2),
        ([0, 1, 2], {"ignore_index": "0"}, [255, 0, 1], 2),
        ([0, 1, 3], {"ignore_index": "0", "classes": "a,b,c"}, [255, 0, 2], 3),
        ([0, 3], {"classes": "5"}, [0, 3], 5),
        ([0, 128, 255], {"ignore_index": "none"}, [0, 1, 2], 3),
    ],
)
def test_what_mask_values_mean(tmp_path, values, options, expected, classes):
    found, names = load_scored_row(mask_set(tmp_path, values), **options)
    assert found == expected
    assert len(names) == classes


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([0, 128, 255], {}, "ignore_index=none"),
        ([0, 1, 7], {"classes": "2"}, "beyond the 2 classes given: 7"),
        ([[255, 0, 0], [0, 0, 0]], {}, "in colour"),
        ([0, 1], {"ignore": "1"}, "Unknown data option"),
    ],
)
def test_ambiguous_masks_are_refused(tmp_path, values, options, message):
    with pytest.raises(UserError, match=message):
        load_scored_row(mask_set(tmp_path, values), **options)


def test_a_palette_mask_gives_its_indices_and_a_wrong_size_is_named(tmp_path):
    mask = Image.open(mask_set(tmp_path, [0, 1, 2]) / "masks/val/a.png").convert("P")
    mask.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0])
    mask.save(tmp_path / "masks/val/a.png")
    assert load_scored_row(tmp_path)[0] == [0, 1, 2]
    save_image(tmp_path / "masks/val/a.png", [[0, 1]])
    with pytest.raises(UserError, match=r"is 3×1 once upright, and the mask .* is 2×1"):
        load_scored_row(tmp_path)


def test_the_advice_for_256_values_keeps_them_all(tmp_path):
    with pytest.raises(UserError, match="classes=256, or classes=255 if 255 means unlabelled"):
        read_dataset("masks", sixteen_bits(tmp_path, range(256)))
    Advice("if 255 means unlabelled").refusing(read_dataset, "masks", tmp_path)
    assert first_row(read_dataset("masks", tmp_path, {"classes": 255}))[-3::2] == [254, 255]
    dataset = read_dataset("masks", tmp_path, Advice("as pictures do").refusing(read_dataset, "masks", tmp_path))
    assert len(dataset.classes) == 256
    assert first_row(dataset)[::2] == list(range(256))
    assert read_labels(dataset.eval.samples[0], dataset.mask_classes).dtype == np.uint16


def test_the_advice_for_sparse_values_never_makes_65535_a_class(tmp_path):
    for options in ({}, {"classes": 4}):
        with pytest.raises(UserError, match="ignore_index=65535 or ignore_index=255,65535"):
            read_dataset("masks", sixteen_bits(tmp_path, [0, 3, 255, 846, 65_535]), options)
    for ignored, labels in (("65535", [0, 1, 2, 3, 255]), ("255,65535", [0, 1, 255, 2, 255])):
        assert first_row(read_dataset("masks", tmp_path, {"ignore_index": ignored}))[::2] == labels


@pytest.mark.parametrize(
    "odd",
    [
        Image.fromarray(stripes(False, True)),
        palette_image(stripes(0, 1), BLACK, WHITE),
        Image.fromarray(stripes(0, 65_535).astype(np.uint16)),
    ],
    ids=["one bit", "optimised", "16 bits"],
)
def test_white_is_one_class_however_a_file_stores_it(odd, tmp_path):
    assert load_training_masks(masks_of(tmp_path, stripes(0, 255), odd)) == [stripes(0, 1).tolist()] * 8
    dataset = read_dataset("masks", tmp_path)
    assert dataset.classes == ("0", "255")
    assert "Ignored: none" in dataset.notes[0]


def test_palette_and_grey_masks_of_the_same_numbers_go_together(tmp_path):
    masks_of(tmp_path, stripes(0, 1, 2), palette_image(stripes(0, 1, 2), BLACK, RED, GREEN))
    assert load_training_masks(tmp_path) == [stripes(0, 1, 2).tolist()] * 8


def test_masks_that_contradict_each_other_are_refused(tmp_path):
    masks_of(tmp_path, stripes(0, 255), Image.fromarray(stripes(0, 1).astype(np.uint8)))
    with pytest.raises(UserError, match=r"0 and 1, as .*train/0\.png does.* ignore_index=255"):
        read_dataset("masks", tmp_path)

    masks_of(tmp_path, palette_image(stripes(0, 1, 2), BLACK, RED, GREEN), palette_image(stripes(0, 1), BLACK, GREEN))
    with pytest.raises(UserError, match=r"value 1 has the colour .*train/0\.png.* mask_values=stored"):
        read_dataset("masks", tmp_path)
    assert read_dataset("masks", tmp_path, {"mask_values": "stored"}).classes == ("0", "1", "2")

    for path in masks_of(tmp_path, stripes(0, 1, 2)).glob("masks/val/*"):
        save_image(path, stripes(0, 10, 20))
    with pytest.raises(UserError, match="values 1, 2, and the scored masks have 10, 20"):
        read_dataset("masks", tmp_path)


@pytest.mark.parametrize(("kind", "options"), [("JPEG", {}), ("WEBP", {}), ("TIFF", {"compression": "jpeg"})])
def test_a_lossy_mask_is_refused_whatever_its_suffix(kind, options, tmp_path):
    mask = Image.fromarray(stripes(0, 1, 2).astype(np.uint8))
    mask.save(mask_folders(tmp_path) / "masks/val/1.png", kind, **options)
    with pytest.raises(UserError, match=r"val/1\.png has lossy compression"):
        read_dataset("masks", tmp_path)
    mask.save(tmp_path / "masks/val/1.png", "WEBP", lossless=True)
    assert read_dataset("masks", tmp_path).classes == ("0", "1", "2")
    mask.save(ade20k(tmp_path / "ade") / "ADEChallengeData2016/annotations/training/ADE_0.png", kind, **options)
    with pytest.raises(UserError, match="lossy compression"):
        load_training_masks(tmp_path / "ade")


def test_smoothly_resized_masks_are_refused(tmp_path):
    disc = np.hypot(*np.mgrid[-50:50, -50:50]) < 30
    masks_of(tmp_path, Image.fromarray(disc.astype(np.uint8) * 200).resize((64, 64), Image.Resampling.BILINEAR))
    with pytest.raises(UserError, match="lie only along edges"):
        read_dataset("masks", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["upernet", "semantic-fpn", "linear-seg"])
def test_255_is_a_class_like_any_other_among_300(task, encoder_file, tmp_path):
    data, run = many_classes(tmp_path / "data"), tmp_path / "run"
    inputs = ["--encoder", encoder_file, "--data-root", data, "--work-dir", run, "--cfg-options", "image_size=32"]
    short = ["model.decode_head.penalties=1"] if task == "linear-seg" else ["train_cfg.max_iters=1"]
    assert ge2ae("train", f"segmentation/{task}_smoke.py", *inputs, *short) == 0
    outcomes = read_joined_outcomes(run / "outcomes.npz")
    assert np.bincount(outcomes["label"], outcomes["pixels"]).tolist() == [16] * 300
    right = outcomes["pixels"][outcomes["label"] == outcomes["predicted"]].sum()
    assert record(run)["metrics"]["pixel_accuracy"] == pytest.approx(100 * right / 4800, abs=0.01)
    config = Config.fromfile(run / "config.py")
    assert config.model.data_preprocessor.seg_pad_val == config.val_evaluator.ignore_index == 65_535
    assert ge2ae("train", run / "config.py", "--work-dir", run, "--resume") == 0
    assert ge2ae("predict", run, data / "images/val/0.png", "--out", tmp_path / "out") == 0
    assert [Image.open(path).mode for path in (tmp_path / "out/segments").iterdir()] == ["I;16"]


def test_check_counts_class_255_and_a_picture_is_no_mask(tmp_path, capsys):
    assert ge2ae("check", many_classes(tmp_path / "many"), "--task", "upernet", "--out", tmp_path / "sheet.png") == 0
    assert "ignored: 384" in capsys.readouterr().out
    save_image(
        mask_folders(tmp_path / "grey") / "masks/train/0.png", np.arange(256).reshape(16, 16).repeat(2, 0).repeat(2, 1)
    )
    with pytest.raises(UserError, match="256 of their 256 values"):
        read_dataset("masks", tmp_path / "grey")
