"""A user's own module: what tells it from another, and which ones would give a misleading score."""

import logging
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import ge2ae
from ge2ae.benchmark.live_modules import live_source, stored_source
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.file import write_encoder
from ge2ae.encoders.importers.module_code import describe_tensor
from ge2ae.encoders.stored import Provenance, StoredEncoder
from tests.helpers.advice import Advice
from tests.helpers.support import noise, probed, save_image, small_vit

#: Each `build` that a test appends to this returns a module on the means of an image's four quarters.
PRELUDE = """
import os, random, numpy as np, torch, torch.nn.functional as F
from collections import OrderedDict
from functools import partial
from torch import nn

class Quarters(nn.Module):
    def __init__(self, then=None, **attributes):
        super().__init__()
        self.then = then
        vars(self).update(attributes)

    def forward(self, images):
        means = F.adaptive_avg_pool2d(images, 2).flatten(1)
        return self.then(means) if self.then else means

def rarely(action):
    return lambda x: action(x) if x.max() > 1000 else x

def then(*layers):
    return nn.Sequential(Quarters(), *layers)
"""
IMAGES = [Image.fromarray(noise(seed, 8)) for seed in range(3)]


@pytest.fixture
def source(tmp_path):
    """Return a function that writes a file whose `build` returns an expression, and gives its source."""

    def write(expression, before="", folder=tmp_path):
        folder.mkdir(exist_ok=True)
        (folder / "nets.py").write_text(f"{PRELUDE}\n{before}\ndef build():\n    return {expression}\n")
        return f"py:{folder}/nets.py:build?size=8"

    return write


@pytest.fixture
def notebook():
    """The variables of a script or a notebook, which no other process can import."""
    variables = {"__name__": "__main__"}
    exec(PRELUDE, variables)
    return variables


def hash_of(source):
    return open_encoder(source).content_hash


def quarters(images):
    pixels = np.stack(images) / 255
    normalised = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return normalised.reshape(-1, 2, 4, 2, 4, 3).mean((2, 4)).transpose(0, 3, 1, 2).reshape(-1, 12)


SUBCLASS = "class Mine(Quarters):\n    def forward(self, x):\n        return {}\n"
#: An expression and the code before it. Their `{}` is filled in two ways, which compute different things.
VARIANTS = {
    "numpy": ("Quarters(lambda x: torch.from_numpy(np.{}(x.numpy())))", "", "sin", "tanh"),
    "branch": ("Quarters(rarely(lambda x: x * {}))", "", 2, 3),
    "closure": ("Quarters(rarely(torch.{}))", "", "sin", "cos"),
    "partial": ("Quarters(rarely(partial(torch.clamp, max={})))", "", 2, 3),
    "global": ("Quarters(rarely(lambda x: x * TABLE['gain']))", "TABLE = dict(gain={})", 2, 3),
    "function": ("Quarters(rarely(helper))", "def helper(x):\n    return x.{}()", "sin", "cos"),
    "text": ("Quarters(mode={!r})", "", "max", "mean"),
    "array": ("Quarters(order=np.array({}))", "", [0, 1], [1, 0]),
    "training": ("Mine()", SUBCLASS.format("super().forward(x * {} if self.training else x)"), 2, 3),
    "hook": (
        "hooked()",
        "def hooked():\n (m := Quarters()).register_forward_hook(lambda m, x, y: rarely(torch.{})(y))\n return m",
        "sin",
        "cos",
    ),
}


@pytest.mark.parametrize(("expression", "before", "first", "second"), VARIANTS.values(), ids=VARIANTS)
def test_modules_that_compute_otherwise_differ_as_sources_and_live(
    expression, before, first, second, source, notebook, tmp_path
):
    def hashes(value):
        written = source(expression.format(value), before.format(value))
        exec(before.format(value), notebook)
        live = stored_source(eval(expression.format(value), notebook), "m", {"size": "8"}, tmp_path)
        return hash_of(written), hash_of(f"{live}?size=8")

    original = hashes(first)
    assert not set(original) & set(hashes(second))
    assert hashes(first) == original


@pytest.mark.parametrize(
    ("expression", "before"),
    [
        ("Quarters(rarely(getattr(torch, os.environ['WAVE'])))", ""),
        ("Quarters(rarely(lambda x: getattr(x, SETTINGS['wave'])()))", "SETTINGS = dict(wave=os.environ['WAVE'])"),
        ("Mine()", SUBCLASS.format("getattr(x, WAVE)() if self.training else x") + "WAVE = os.environ['WAVE']"),
    ],
)
def test_a_setting_from_outside_the_code_makes_another_module(expression, before, source, monkeypatch):
    written = source(expression, before)
    hashes = set()
    for wave in ("sin", "cos", "sin"):
        monkeypatch.setenv("WAVE", wave)
        hashes.add(hash_of(written))
    assert len(hashes) == 2


def test_large_random_matrices_outside_the_state_dict_are_told_apart():
    matrices = (torch.randn(512, 512, generator=torch.Generator().manual_seed(seed)) for seed in range(12))
    assert len({describe_tensor(matrix, digits=2) for matrix in matrices}) == 12


def test_a_compiled_module_is_known_by_what_it_wraps(source):
    compiled = "torch.compile(Quarters(torch.{}), backend='eager')"
    first, second, again = (hash_of(source(compiled.format(wave))) for wave in ("sin", "cos", "sin"))
    assert first == again != second


def test_an_imported_module_stays_the_same_as_its_caches_fill_but_not_as_its_settings_change(
    source, tmp_path, monkeypatch
):
    before = "SEEN, CALLS, GAIN = [], 0, 2\ndef act(x):\n global CALLS\n CALLS += 1\n SEEN.append(len(x))\n"
    source("Quarters(act)", before + " return rarely(lambda x: GAIN * x)(x)")
    (tmp_path / "nets.py").rename(tmp_path / "caching_nets.py")
    monkeypatch.syspath_prepend(tmp_path)
    imported = "py:caching_nets:build?size=8"
    original = hash_of(imported)
    assert hash_of(imported) == original
    sys.modules["caching_nets"].GAIN = 3
    assert hash_of(imported) != original


@pytest.mark.parametrize("is_live", [False, True])
def test_an_edit_of_a_file_that_a_helper_imports_makes_another_module(is_live, source, notebook, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "far_helper", raising=False)
    (tmp_path / "far_helper.py").write_text(
        "def act(x):\n    if x.max() > 1000:\n        from farther import GAIN\n        return x * GAIN\n    return x"
    )
    written = source("Quarters(far_helper.act)", "import far_helper")
    if is_live:
        written = live_source(eval("Quarters(__import__('far_helper').act)", notebook), tmp_path / "m.pkl")
    hashes = []
    for text in ("GAIN = 2", "GAIN = 3", "GAIN = (\n    2  # As before.\n)"):
        (tmp_path / "farther.py").write_text(text)
        hashes.append(hash_of(written))
    assert hashes[0] == hashes[2] != hashes[1]


def test_a_module_stays_the_same_in_another_folder_and_beside_new_code(source, tmp_path):
    expression = "Quarters(remembering, home=os.path.dirname(__file__) + '/weights', log=logging.getLogger('mine'))"
    before = "import logging\nSEEN = []\ndef remembering(x):\n    SEEN.append(len(x))\n    return x\n"
    original = hash_of(source(expression, before))
    logging.getLogger("mine.child")
    edited = before.replace("    SEEN", '    """Note the batch."""\n    SEEN') + "def other():\n    return Quarters()\n"
    assert (
        hash_of(source(expression, edited + "if __name__ == '__main__':\n    other()", tmp_path / "there")) == original
    )


def test_a_notebooks_class_goes_on_seeing_its_variables(notebook):
    exec(SUBCLASS.format("super().forward(x) * GAIN"), notebook)
    module = notebook["Mine"]()
    for gain in (1, 2):
        notebook["GAIN"] = gain
        np.testing.assert_allclose(ge2ae.embed(module, IMAGES, size=8), gain * quarters(IMAGES), atol=1e-5)


def test_modules_that_differ_in_numpy_get_their_own_features_and_scores(source, tmp_path):
    for number in range(24):
        colour = np.roll([120, 0, 0], number % 3)  # Of one brightness, so that only the colour tells.
        split = "train" if number < 18 else "test"
        save_image(tmp_path / "data" / split / "abc"[number % 3] / f"{number}.png", colour + noise(number, 8) // 8)
    scores = []
    for change in ("x.numpy() * 0 + 1", "x.numpy() * 1 + 0"):
        written = source(f"Quarters(lambda x: torch.from_numpy({change}))")
        scores.append(probed("knn", written, tmp_path / "data", tmp_path / "out")["top1"]["mean"])
    assert scores == pytest.approx([100 / 3, 100], abs=0.01)


def test_the_weights_of_a_module_open_only_with_code_that_computes_as_theirs_did(source, tmp_path):
    expression = "then(nn.Linear(12, 16), Apply())"
    apply = "class Apply(nn.Module):\n    def forward(self, x):\n        return {}"
    trained = ge2ae.load_encoder(source(expression, apply.format("x")))
    write_encoder(StoredEncoder.of(trained, Provenance("finetune")), tmp_path / "mine.safetensors")
    stored = f"{tmp_path}/mine.safetensors?py={str(tmp_path).replace('/', '%2F')}%2Fnets.py:build"
    original = hash_of(stored)

    source(expression, apply.format("-x if self.training else x"))
    assert hash_of(stored) != original
    source(expression, apply.format("-x"))
    Advice("Put the earlier code back").refusing(open_encoder, stored)
    source(expression, apply.format("x"))
    assert hash_of(stored) == original


RANDOM = {
    "torch": "Quarters(lambda x: F.dropout(x, 0.5))",
    "numpy": "Quarters(lambda x: x + torch.from_numpy(np.random.normal(0, 0.01, x.shape)))",
    "unseeded": "Quarters(lambda x: x * np.random.default_rng().uniform(0.9, 1.1))",
    "now and then": "Quarters(lambda x: -x if random.random() < 0.1 else x)",
    "small scale": "Quarters(lambda x: 1e-8 * F.dropout(x, 0.5))",
    "out of eval's reach": "Quarters(partial(lambda layers, x: layers[0](x), [nn.Dropout()]))",
}


@pytest.mark.parametrize("expression", RANDOM.values(), ids=RANDOM)
def test_a_module_that_depends_on_chance_is_refused(expression, source):
    Advice("Let it use chance only in training").refusing(open_encoder, source(expression))


BATCHED = {
    "batch norm": "then(nn.BatchNorm1d(12, track_running_stats=False))",
    "maximum": "Quarters(lambda x: x / x.max())",
    "attention across images": "Quarters(lambda x: x + 0.01 * (x @ x.T / 99).softmax(1) @ x)",
    "size": "Quarters(lambda x: x / len(x))",
    "place": "Quarters(lambda x: x + torch.arange(len(x))[:, None])",
}


@pytest.mark.parametrize("expression", BATCHED.values(), ids=BATCHED)
def test_a_module_that_depends_on_its_batch_is_refused(expression, source):
    Advice("Take no statistics over the batch").refusing(open_encoder, source(expression))


#: All give the quarters' means. The first three are what the refusals advise.
STEADY = {
    "dropout in training": "Mine().train()",
    "module list": "then(*nn.ModuleList([nn.Dropout()])).train()",
    "running statistics": "then(nn.BatchNorm1d(12, eps=1e-12, track_running_stats=True)).train()",
    "an unused draw": "Quarters(lambda x: x + 0 * random.random() * torch.rand(()))",
    "a shuffled sum": "Quarters(lambda x: (x[..., None] * torch.linspace(0, 2, 99)[torch.randperm(99)]).mean(2))",
    "squeeze": "Quarters(torch.squeeze)",
}


@pytest.mark.parametrize("expression", STEADY.values(), ids=STEADY)
def test_a_module_that_only_seems_unsteady_gives_its_features(expression, source):
    written = source(expression, SUBCLASS.format("F.dropout(super().forward(x), 0.5, training=self.training)"))
    for images in (IMAGES, IMAGES[:1]):
        np.testing.assert_allclose(ge2ae.embed(written, images), quarters(images), atol=1e-5)


AS_MAP = "nn.Unflatten(1, (12, 1, 1))"
CLASSIFIERS = [
    "then(nn.Linear(12, 1))",
    "then(nn.Linear(12, 5, bias=False), nn.Sigmoid())",
    "then(nn.Linear(12, 512), nn.ReLU(), nn.Linear(512, 100))",
    "then(nn.Linear(12, 1000))",
    "then(nn.Linear(12, 64), nn.Sequential(OrderedDict(classifier=nn.Linear(64, 16))))",
    "then(nn.Linear(12, 16), nn.Softmax(1))",
    "then(nn.Linear(12, 10), nn.LogSoftmax(1))",
    f"then({AS_MAP}, nn.Conv2d(12, 10, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())",
    f"then({AS_MAP}, nn.Conv2d(12, 1000, 1), nn.ReLU(True), nn.AdaptiveAvgPool2d(1))",
    "Quarters(partial(lambda weight, x: 20 * F.linear(F.normalize(x), weight), torch.randn(4, 12)))",
]


@pytest.mark.parametrize("expression", CLASSIFIERS)
def test_a_forgotten_classifier_is_refused_unless_it_is_meant(expression, source):
    written = source(expression)
    options = Advice("If you mean to score these outputs").refusing(ge2ae.embed, written, IMAGES)
    module = ge2ae.load_encoder(written, **options).model
    expected = module(ge2ae.load_encoder("random:micro").preprocess(IMAGES, 8)).detach().flatten(1)
    np.testing.assert_allclose(ge2ae.embed(written, IMAGES, **options), expected, atol=1e-5)


def test_the_named_classifier_gives_way_to_an_identity(notebook):
    module = notebook["Quarters"](nn.Linear(12, 5))
    with pytest.raises(ge2ae.ConfigError, match=r"ends in the layer 'then', .* width 5 .* Put nn.Identity"):
        ge2ae.embed(module, IMAGES, size=8)
    module.then = nn.Identity()
    np.testing.assert_allclose(ge2ae.embed(module, IMAGES, size=8), quarters(IMAGES), atol=1e-5)


PROJECTIONS = {
    "then(nn.Linear(12, 512), nn.ReLU(), nn.Linear(512, 128))": 128,
    "then(nn.Linear(12, 64), nn.Linear(64, 16))": 16,
    "then(nn.Linear(12, 20))": 20,
    "then(nn.Linear(12, 8), nn.LayerNorm(8))": 8,
    "then(nn.Linear(12, 10), nn.ReLU())": 10,
    "Quarters(partial(lambda layer, x: F.normalize(layer(x)), nn.Linear(12, 8)))": 8,
    "Quarters(partial(lambda block, x: x + block(x), nn.Sequential(nn.Linear(12, 48), nn.Linear(48, 12))))": 12,
    "nn.Sequential(OrderedDict(body=Quarters(), projector=nn.Sequential(nn.Linear(12, 10))))": 10,
    "Quarters(_modules=dict(unused=nn.Linear(12, 12), fc=nn.Linear(12, 5)))": 12,
}


@pytest.mark.parametrize(("expression", "width"), PROJECTIONS.items())
def test_a_projection_head_runs(expression, width, source):
    assert ge2ae.embed(source(expression), IMAGES).shape == (3, width)


def test_a_module_of_one_size_runs_once_it_is_given_that(source):
    written = source("nn.Sequential(nn.Flatten(), nn.Unflatten(1, (3, 8, 8)), Quarters())").removesuffix("?size=8")
    assert "size" in Advice("For another input size").refusing(ge2ae.embed, written, IMAGES)
    np.testing.assert_allclose(ge2ae.embed(written, IMAGES, size=8), quarters(IMAGES), atol=1e-5)


def test_a_module_with_undefined_features_is_refused(source):
    with pytest.raises(ge2ae.ConfigError, match="infinite or undefined"):
        open_encoder(source("Quarters(lambda x: x / 0)"))


def test_a_wrapped_vit_that_is_loaded_as_advised_gives_the_features_of_its_source(tmp_path, capsys):
    path = tmp_path / "vit.safetensors"
    write_encoder(StoredEncoder.of(small_vit(), Provenance("imported")).resampling(False), path)
    expected = ge2ae.embed(path, IMAGES, size=16)
    assert not np.allclose(ge2ae.embed(ge2ae.load_encoder(path), IMAGES, size=16), expected, atol=1e-5)
    options = Advice("To compare the two, load it with").in_text(capsys.readouterr().err)
    np.testing.assert_allclose(ge2ae.embed(ge2ae.load_encoder(path, **options), IMAGES, size=16), expected, atol=1e-5)
    assert "antialias" not in capsys.readouterr().err


#: Words of a refusal, a module that gets it, and that module once it is changed as advised.
MISTAKES = [
    ("Wrap it so that it gives", "Quarters(lambda x: x[:, None])", "Quarters(lambda x: x[:, None][:, 0])"),
    ("It must return an nn.Module", "Quarters", "Quarters()"),
    (
        "Call it once on a batch",
        "then(nn.LazyBatchNorm1d(eps=1e-12))",
        "(net := then(nn.LazyBatchNorm1d(eps=1e-12)).eval(), net(torch.zeros(1, 3, 8, 8)))[0]",
    ),
]


@pytest.mark.parametrize(("words", "wrong", "mended"), MISTAKES)
def test_a_module_of_the_wrong_form_gives_its_features_once_it_is_mended(words, wrong, mended, source):
    with pytest.raises(ge2ae.ConfigError, match=words):
        ge2ae.embed(source(wrong), IMAGES)
    np.testing.assert_allclose(ge2ae.embed(source(mended), IMAGES), quarters(IMAGES), atol=1e-5)


@pytest.mark.parametrize(
    ("words", "given"),
    [
        ("Write py:MODULE:FUNCTION, or py:FILE.py:FUNCTION", "py:nets.py"),
        ("Put build in a file of its own", "py:__main__:build"),
        ("cannot be pickled .* Give it as py:MODULE:FUNCTION", "a live module"),
    ],
)
def test_a_module_that_no_other_process_could_get_runs_from_a_file(words, given, source, notebook):
    expression = "Quarters(lock=__import__('threading').Lock())"
    with pytest.raises(ge2ae.ConfigError, match=words):
        ge2ae.embed(given if given.startswith("py:") else eval(expression, notebook), IMAGES)
    np.testing.assert_allclose(ge2ae.embed(source(expression), IMAGES), quarters(IMAGES), atol=1e-5)
