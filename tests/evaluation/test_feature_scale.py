"""The few-shot probe takes features as they are, and says so where it learns nothing at their scale."""

import pytest
import torch
from sklearn.linear_model import LogisticRegression

from ge2ae import load_results
from ge2ae.evaluation.heads import Ge2AEFewShotHead
from ge2ae.leaderboard.render import FORMATS
from tests.helpers.support import ge2ae, noise, probed, save_image

MARK = "learnt next to nothing at the scale of these features"
NETS = """
from torch import nn

class Means(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, images):
        return self.scale * images.mean((2, 3))

def small():
    return Means(1e-5)

def plain():
    return Means(1)
"""


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("signal", "scale", "counts", "is_marked"),
    [
        (3, 1e-6, [16, 16, 16], True),
        (3, 1e-2, [16, 8, 8], True),  # The bias outweighs the features.
        (3, 1, [16, 16, 16], False),
        (3, 1e-2, [16, 16, 16], False),  # Small weights still tell the classes apart.
        (0, 1, [16, 16, 16], False),  # There is nothing to learn at any scale.
        (3, 0, [16, 16, 16], False),
    ],
)
def test_a_fit_is_marked_where_the_scale_is_to_blame_and_is_scikit_learns_all_the_same(
    signal, scale, counts, is_marked
):
    labels = torch.arange(3).repeat_interleave(torch.tensor(counts))
    features = scale * (signal * torch.eye(3)[labels] + torch.randn(len(labels), 3))
    head = Ge2AEFewShotHead(3)
    head.fit(features, labels)
    assert bool(head.cautions) == is_marked
    expected = LogisticRegression(max_iter=100).fit(features.numpy(), labels.numpy()).predict(features.numpy())
    assert head((features,)).argmax(1).tolist() == expected.tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder with data whose classes are colours, and the few-shot runs of a module at two scales."""
    folder = tmp_path_factory.mktemp("scales")
    (folder / "nets.py").write_text(NETS)
    for number in range(18):
        pixels = noise(number, 8) // 4 + [(150, 0, 0), (0, 150, 0), (0, 0, 150)][number % 3]
        save_image(folder / "data" / ("train" if number < 12 else "test") / "abc"[number % 3] / f"{number}.png", pixels)
    for name in ("small", "plain"):
        probed("few-shot", f"py:{folder}/nets.py:{name}?size=8", folder / "data", folder / "out")
    return folder


def test_the_marked_probe_keeps_its_score_which_knn_shows_to_be_the_scales_fault(folder):
    rows = {row["encoder"]: row for row in load_results(folder / "out").rows if row["metric"] == "top1"}
    assert [rows[name]["mean"] for name in ("small", "plain")] == pytest.approx([100 / 3, 100], abs=0.01)
    assert [MARK in rows[name]["notes"] for name in ("small", "plain")] == [True, False]
    assert probed("knn", f"py:{folder}/nets.py:small?size=8", folder / "data", folder / "knn")["top1"]["mean"] == 100


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_has_the_mark(name, folder, capsys):
    assert ge2ae("leaderboard", folder / "out", "--format", name) == 0
    assert MARK in " ".join(capsys.readouterr().out.split())


def test_the_terminal_has_the_mark(folder, tmp_path, capsys):
    inputs = ["--encoder", f"py:{folder}/nets.py:small?size=8", "--data-root", folder / "data"]
    assert ge2ae("train", "classification/few-shot_quick.py", *inputs, "--work-dir", tmp_path) == 0
    assert capsys.readouterr().err.count(MARK) == 1
    assert ge2ae("leaderboard", tmp_path) == 0
    assert MARK in capsys.readouterr().out
