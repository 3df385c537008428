"""Retrieval through the real runner, on the data that users have."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.neighbors import NearestNeighbors

import ge2ae as api
from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.grouping.partitions import factorize
from ge2ae.data.matches import Images, Matches
from ge2ae.records.outcomes import read_joined_outcomes
from ge2ae.records.result import read_record
from ge2ae.utils.errors import DataError
from tests.evaluation.support import cached_images
from tests.helpers import processes
from tests.helpers.advice import Advice
from tests.helpers.retrieval import plain_scores
from tests.helpers.scenes import frames, scene
from tests.helpers.sharding import as_parquet
from tests.helpers.support import ge2ae, probed, record, save_distinct, save_image


def write(root, classes="abc", count=8, start=0):
    """Write scenes with a slight tint for each class, and return their paths."""
    paths = [root / name / f"{number}.png" for name in classes for number in range(count)]
    for seed, path in enumerate(paths, start):
        save_image(path, scene(seed, classes.index(path.parent.name) % 3, tint=25))
    return paths


@pytest.fixture
def encoder(module):
    return module("colours")


@pytest.fixture
def embed(encoder):
    loaded = api.load_encoder(encoder)
    return torch.no_grad()(lambda paths: loaded(loaded.preprocess(list(map(str, paths)), 32)).double().numpy())


def images_of(paths, groups):
    return Images(np.array([path.parent.name for path in paths]), np.array(groups))


def scores(rows):
    return [rows[metric]["mean"] for metric in ("map_at_r", "recall_at_1", "recall_at_10")]


def read(root, **options):
    findings = audit(read_dataset("queries", root, options))
    findings.check()
    return findings


def test_new_classes_are_searched_as_the_definition_and_scikit_learn_do(encoder, embed, tmp_path):
    write(tmp_path / "set/train", "xy", 3, start=100)
    paths = write(tmp_path / "set/test", "abcdefgh", 4) + write(tmp_path / "set/test", "z", 1, start=200)
    rows = probed("retrieval", encoder, tmp_path / "set", tmp_path)

    vectors = embed(paths)
    images = images_of(paths, range(33))
    expected = 100 * np.nanmean(plain_scores(vectors, images, vectors, images), axis=0)
    assert scores(rows) == pytest.approx(expected, abs=1e-3)
    nearest = NearestNeighbors(n_neighbors=10, metric="cosine").fit(vectors).kneighbors(return_distance=False)
    is_match = (images.labels[nearest] == images.labels[:, None])[:32]
    assert scores(rows)[1:] == pytest.approx([100 * is_match[:, 0].mean(), 100 * is_match.any(1).mean()], abs=1e-3)
    assert all(row["floor"] < 100 and row["low"] < row["mean"] < row["high"] for row in rows.values())
    record = read_record(rows["map_at_r"]["folder"] / "result.json")
    assert "1 of the 33 queries have no match" in " ".join(record.dataset.cautions)
    assert cached_images(tmp_path / "features") == [33]


def test_a_gallery_is_searched_without_the_querys_group_and_its_copies(encoder, embed, tmp_path):
    root = tmp_path / "set"
    gallery = write(root / "gallery", "abcd", 6)  # No query is of the class d.
    queries = write(root / "query", "abc", 5, start=100) + write(root / "query", "z", 1, start=200)
    shutil.copy(gallery[5], queries[0])
    rows = probed("retrieval", encoder, root, tmp_path, {"group_by": r"regex:(\w/[12])\.png"})

    keys = [path.parts[-2:] if path.stem in "12" else path.read_bytes() for path in (*queries, *gallery)]
    groups = np.split(factorize(keys), [len(queries)])
    expected = plain_scores(
        embed(queries), images_of(queries, groups[0]), embed(gallery), images_of(gallery, groups[1])
    )
    assert scores(rows) == pytest.approx(100 * np.nanmean(expected, axis=0), abs=1e-3)
    folder = rows["map_at_r"]["folder"]
    assert read_joined_outcomes(folder / "outcomes.npz")["matches"][:5].tolist() == [5, 5, 5, 6, 6]

    assert ge2ae("predict", folder, queries[1], "--out", tmp_path / "predicted") == 0
    (predicted,) = json.loads((tmp_path / "predicted/predictions.json").read_text())["predictions"]
    search = NearestNeighbors(n_neighbors=10, metric="cosine").fit(embed(gallery))
    (distances,), (nearest,) = search.kneighbors(embed(queries[1:2]))
    assert predicted["nearest"] == [
        {"path": str(gallery[row]), "class": gallery[row].parent.name, "similarity": pytest.approx(1 - each, abs=1e-5)}
        for row, each in zip(nearest, distances, strict=True)
    ]
    shutil.rmtree(root / "gallery")
    assert api.load_model(folder)(queries[1])[0]["nearest"] == predicted["nearest"]
    assert ge2ae("predict", folder, queries[1], "--out", tmp_path / "again") == 0
    assert (tmp_path / "again/drawings/1.png.png").is_file()


def test_the_samples_show_the_nearest_images_also_from_shards(encoder, tmp_path):
    write(tmp_path / "set/test")
    as_parquet(tmp_path / "set", tmp_path / "shards")
    folder = probed("retrieval", encoder, tmp_path / "shards", tmp_path)["map_at_r"]["folder"]
    with Image.open(folder / "samples/0.jpg") as picture:
        last_tile = np.array(picture)[380:500, 345:500]
    assert last_tile.std((0, 1)).min() > 5
    assert "The query, at the top left" in next((folder / "samples").glob("*.json")).read_text()


def test_a_smoke_run_finds_matches_among_pairs(encoder, tmp_path):
    root = save_distinct(tmp_path / "set", *(f"{label}/{number}.png" for label in range(20) for number in range(2)))
    rows = probed("retrieval", encoder, root, tmp_path, **{"val_dataloader.dataset.limit": 8})
    assert read_joined_outcomes(rows["map_at_r"]["folder"] / "outcomes.npz")["matches"].tolist() == [1] * 8
    assert rows["map_at_r"]["low"] is None


@pytest.mark.slow
def test_two_ranks_search_as_one_does(command, data, tmp_path):
    assert ge2ae(*command("retrieval", "one", root=data["classes"])) == 0
    processes.run(2, *command("retrieval", "two", root=data["classes"]))
    one, two = (read_joined_outcomes(tmp_path / name / "outcomes.npz") for name in ("one", "two"))
    assert record(tmp_path / "two")["metrics"] == pytest.approx(record(tmp_path / "one")["metrics"])
    torch.testing.assert_close(two.values, one.values)


def test_the_layer_is_chosen_within_the_training_split(encoder_file, tmp_path):
    root = tmp_path / "set"
    write(root / "train", "xyz", 10)
    write(root / "test", "abc", 4, start=100)

    def run(layer, data, **options):
        return probed("retrieval", f"{encoder_file}?layer={layer}", data, tmp_path, options, image_size=32)["map_at_r"]

    best = run("best", root)
    choice = record(best["folder"])["layer_choice"]
    assert best["mean"] == run(choice["chosen"], root)["mean"]
    advice = Advice("would choose its layer on scored images")
    advice.refusing(run, "best", root, eval_split="test+train")
    cure = advice.refusing(run, "best", root / "train")
    assert run("best", root / "train", hold_out=cure["hold_out"])["scored_images"] == 6
    assert run(cure["layer"], root / "train")["mean"] == pytest.approx(choice["scores"][-2], abs=1e-3)


def write_items(root, items, views):
    """Each class has one item, and a table says so."""
    rows = [f"{item}_{view}.png,item{item},p{item}" for item in range(items) for view in range(views)]
    for item in range(items):
        for view, pixels in enumerate(frames(item, views)):
            save_image(root / f"{item}_{view}.png", pixels)
    (root / "labels.csv").write_text("\n".join(["path,label,patient", *rows]))
    return root


def test_groups_that_were_found_and_are_the_classes_are_searched(tmp_path):
    findings = read(write_items(tmp_path, 12, 3))
    assert findings.dataset.groups_of(findings.dataset.eval).count == 12
    assert Matches.of(findings.dataset).counts.tolist() == [2] * 36
    assert "groups that were found are whole classes" in findings.cautions[-1]


def test_frames_of_one_clip_are_no_matches(tmp_path):
    for clip in range(12):
        for number, pixels in enumerate(frames(clip, 4)):
            save_image(tmp_path / ("gallery" if number else "query") / "ab"[clip % 2] / f"v{clip}_{number}.png", pixels)
    assert Matches.of(read(tmp_path).dataset).counts.tolist() == [15] * 12


def test_named_groups_that_are_the_classes_are_refused(tmp_path):
    write(tmp_path)
    options = Advice("To search those too").refusing(read, tmp_path, group_by="folder")
    assert Matches.of(read(tmp_path, **options).dataset).counts.tolist() == [7] * 24


@pytest.mark.parametrize(
    ("names", "options", "problem"),
    [
        ("a/1 b/1 c/1", {}, "no class has two different images"),
        ("train/a/1 train/b/1 test/a/1 test/a/2", {}, "any encoder would score 100"),
        ("train/a/1 test/b/1 test/c/1", {"train_split": "train"}, "the gallery 'train' has none of its classes"),
    ],
)
def test_data_with_nothing_to_find_is_refused_by_check(names, options, problem, tmp_path, capsys):
    root = save_distinct(tmp_path / "set", *(f"{name}.png" for name in names.split()))
    with pytest.raises(DataError, match=problem):
        read(root, **options)
    flags = [f"--data-option={name}={value}" for name, value in options.items()]
    assert ge2ae("check", root, "--task", "retrieval", "--out", tmp_path / "sheet.png", *flags) == 2
    assert problem in capsys.readouterr().err
