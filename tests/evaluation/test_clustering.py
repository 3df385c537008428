import json

import numpy as np
import pytest
import torch
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import normalized_mutual_info_score

import ge2ae as api
from ge2ae.data.factory import read_dataset
from ge2ae.evaluation.clustering import Ge2AEKMeansHead
from ge2ae.tasks.rescoring.clustering import rescore
from ge2ae.utils.errors import DataError
from tests.helpers.cluster_simulations import Blobs, clustered
from tests.helpers.support import ge2ae, noise, probed, record, save_image


def colours(root, **counts):
    """Each class is noise in one channel."""
    for channel, (name, count) in enumerate(counts.items()):
        for number in range(count):
            save_image(
                root / name / f"{number}.png", noise(100 * channel + number) * np.eye(3, dtype=np.uint8)[channel]
            )
    return root


def test_nmi_is_the_mean_of_scikit_learns_on_the_same_embeddings(data, encoder_file, tmp_path):
    row = probed("clustering", encoder_file, data["classes"], tmp_path, image_size=32)["nmi"]
    samples = read_dataset("classes", data["classes"]).eval.samples
    labels = [sample["gt_label"] for sample in samples]
    encoder = api.load_encoder(encoder_file)
    with torch.no_grad():
        vectors = encoder(encoder.preprocess([sample["img_path"] for sample in samples], 32)).numpy()
    runs = [MiniBatchKMeans(len(set(labels)), batch_size=500, random_state=seed).fit(vectors) for seed in range(42, 52)]
    expected = np.mean([100 * normalized_mutual_info_score(labels, run.labels_) for run in runs])
    assert row["mean"] == pytest.approx(expected, abs=1e-3)
    assert row["low"] < row["mean"] < row["high"]
    assert row["scored_images"] == len(samples)


def test_class_folders_are_clustered_whole_and_new_images_find_their_cluster(module, tmp_path):
    root = colours(tmp_path / "set", red=12, green=12, blue=1)
    row = probed("clustering", module("colours"), root, tmp_path)["nmi"]
    assert row["scored_images"] == 25
    assert row["mean"] > 95  # A run of k-means may miss the class with one image.
    new = colours(tmp_path / "new", a=1, b=1)
    assert ge2ae("predict", row["folder"], new, "--out", tmp_path / "predicted") == 0
    predicted = json.loads((tmp_path / "predicted/predictions.json").read_text())["predictions"]
    assert [each["commonest_class"] for each in predicted] == ["red", "green"]
    assert predicted[0]["cluster"] != predicted[1]["cluster"]


def test_the_layer_is_chosen_by_clustering_the_training_split(encoder_file, tmp_path):
    root = tmp_path / "set"
    colours(root / "train", a=5, b=5, c=5)
    for number in range(8):
        save_image(root / f"test/{'xy'[number % 2]}/{number}.png", noise(1000 + number))

    def run(layer, data):
        return probed("clustering", f"{encoder_file}?layer={layer}", data, tmp_path, image_size=32)["nmi"]

    best = run("best", root)
    choice = record(best["folder"])["layer_choice"]
    assert best["mean"] == run(choice["chosen"], root)["mean"]
    assert choice["scores"][0] == pytest.approx(run(1, root / "train")["mean"])
    assert choice["scores"][0] != pytest.approx(run(1, root)["mean"])


@pytest.mark.parametrize(("labels", "problem"), [([3, 3, 3], "all of one class"), ([0, 1, 2], "a class of their own")])
def test_labels_on_which_all_encoders_score_alike_are_refused(labels, problem):
    with pytest.raises(DataError, match=problem):
        Ge2AEKMeansHead().fit(torch.eye(3), torch.tensor(labels))


def test_collapsed_embeddings_score_nothing():
    labels = torch.arange(20) // 5
    assert rescore(clustered(labels, Ge2AEKMeansHead().fit(torch.ones(20, 4), labels))).metrics["nmi"].value == 0


def test_the_jackknife_leaves_out_whole_groups():
    generator = np.random.default_rng(0)
    labels = generator.integers(5, size=60)
    clusters = (labels[:, None] + (generator.random((60, 3)) < 0.3)) % 5
    groups = np.arange(60) // 4

    def nmi(kept):
        return np.mean([100 * normalized_mutual_info_score(labels[kept], run[kept]) for run in clusters.T])

    estimate = rescore(clustered(labels, clusters, groups)).metrics["nmi"]
    changes = [nmi(groups != group) - nmi(groups >= 0) for group in range(15)]
    assert estimate.without - estimate.value == pytest.approx(np.sqrt(1.4) * np.array(changes))


def test_the_floor_is_what_chance_scores_on_small_classes():
    labels = np.arange(200) // 2
    generator = np.random.default_rng(1)
    estimate = rescore(clustered(labels, np.stack([generator.permutation(labels) for _ in range(5)], 1))).metrics["nmi"]
    assert estimate.floor == pytest.approx(estimate.value, abs=0.3)
    assert estimate.floor > 80


def test_the_floor_is_what_keeping_each_clip_together_scores():
    clips = np.arange(360) // 15
    labels = clips // 6
    generator = np.random.default_rng(1)
    by_clip = np.stack([generator.permutation(np.arange(24) // 6)[clips] for _ in range(50)], 1)
    estimate = rescore(clustered(labels, by_clip, clips)).metrics["nmi"]
    assert estimate.floor == pytest.approx(estimate.value, abs=4)
    assert estimate.floor > 10
    assert rescore(clustered(labels, by_clip, groups=labels)).metrics["nmi"].floor < 2


def test_one_run_of_k_means_has_no_interval():
    rescored = rescore(clustered([0, 0, 1, 1], [[0], [0], [1], [1]]))
    assert (rescored.metrics, list(rescored.no_interval)) == ({}, ["nmi"])


@pytest.mark.slow
def test_the_intervals_cover():
    assert min(Blobs(3, 60).coverage(60)) >= 90
