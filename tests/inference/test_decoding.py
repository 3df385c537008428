"""A loose image is decoded as in its run, and the same whichever others come with it."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import ge2ae
from tests.helpers.advice import Advice
from tests.helpers.images import aerial, blocks, save_phone_photo
from tests.helpers.support import ge2ae as command
from tests.helpers.support import noise, record


def save_deep(path, seed, scale):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise(seed, 32)[..., 0].astype(np.uint16) * scale).save(path)
    return path


def test_an_embedding_does_not_depend_on_the_other_images(encoder_file, tmp_path):
    dark, bright = save_deep(tmp_path / "dark.png", 0, 4), save_deep(tmp_path / "bright.png", 1, 256)
    plain = [Image.fromarray(noise(seed, 32)[..., 0].astype(np.uint8)) for seed in (0, 1)]
    together = ge2ae.embed(encoder_file, [dark, bright])
    np.testing.assert_allclose(ge2ae.embed(encoder_file, dark)[0], together[0], atol=1e-5)
    np.testing.assert_allclose(together, ge2ae.embed(encoder_file, plain), atol=1e-5)
    encoder = ge2ae.load_encoder(encoder_file)
    np.testing.assert_array_equal(encoder.preprocess([dark, bright]), encoder.preprocess(plain))


def test_predict_reads_a_phones_folder_and_names_what_it_leaves_out(encoder_file, tmp_path, capsys):
    paths = [save_phone_photo(tmp_path / "photos" / name, blocks(0)) for name in ("a.HEIC", "b.avif", "c.jpg")]
    paths[2] = paths[2].rename(paths[2].with_suffix(""))
    (tmp_path / "photos/d.dng").write_text("raw")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("mine")
    assert command("predict", encoder_file, tmp_path / "photos", "--out", tmp_path / "mine") == 2
    Advice("Give a new --out.").in_text(capsys.readouterr().err)
    assert command("predict", encoder_file, tmp_path / "photos", "--out", tmp_path / "out") == 0
    assert "1 files, such as d.dng" in capsys.readouterr().err
    assert json.loads((tmp_path / "out/embeddings.json").read_text())["images"] == list(map(str, paths))
    np.testing.assert_allclose(np.load(tmp_path / "out/embeddings.npy"), ge2ae.embed(encoder_file, paths), atol=1e-5)


def trained(config, root, encoder_file):
    inputs = ["--encoder", encoder_file, "--data-root", root, "--work-dir", root.with_name("run")]
    assert command("train", f"classification/{config}.py", *inputs, "--cfg-options", "image_size=32") == 0
    return root.with_name("run")


@pytest.mark.slow
def test_a_runs_depth_holds_for_all_that_it_sees_later(encoder_file, tmp_path):
    for index in range(16):
        name = f"{'train' if index < 12 else 'val'}/{'ab'[index % 2]}/{index}.png"
        save_deep(tmp_path / "data" / name, index, 16)
        dim = save_deep(tmp_path / "dim" / name, index, 4)
    run = trained("finetune_smoke", tmp_path / "data", encoder_file)
    shown = Image.fromarray(noise(15, 32)[..., 0].astype(np.uint8) // 4)
    model = ge2ae.load_model(run)
    assert model(dim)[0]["labels"] == model(shown)[0]["labels"]
    np.testing.assert_array_equal(ge2ae.embed(run, dim), ge2ae.embed(run, shown))
    checkpoint = (run / "last_checkpoint").read_text()
    flags = ["--data-root", tmp_path / "dim", "--work-dir", tmp_path / "scored"]
    assert command("test", run / "config.py", checkpoint, *flags) == 0
    assert record(tmp_path / "scored")["dataset"]["bits"] == 12


@pytest.mark.slow
def test_a_run_on_near_infrared_predicts_without_alpha(encoder_file, tmp_path):
    for index in range(16):
        (folder := tmp_path / "data" / ("train" if index < 12 else "val") / "ab"[index % 2]).mkdir(0o755, True, True)
        Image.fromarray(aerial(index, index % 2)).save(folder / f"{index}.tif")
    model = ge2ae.load_model(trained("knn_quick", tmp_path / "data", encoder_file))
    shutil.rmtree(tmp_path / "data")
    doubtful = aerial(99)
    doubtful[..., 3] = 0
    doubtful[:4, :, 3] = 255
    assert model(Image.fromarray(doubtful)) == model(Image.fromarray(doubtful[..., :3]))
