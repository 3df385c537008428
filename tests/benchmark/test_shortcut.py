"""A finished benchmark answers without the planner, and any change to what the planner reads is noticed."""

import json
import os
import shutil
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from ge2ae import evaluate
from ge2ae.benchmark import run, shortcut, stamps
from ge2ae.config.paths import shipped_configs
from ge2ae.data.pipeline import fetching
from ge2ae.utils import plugins
from tests.helpers.adapters import saved_base
from tests.helpers.first_line import first_line
from tests.helpers.hub import serving
from tests.helpers.support import ge2ae, noise, python, save_image

pytestmark = pytest.mark.slow

HEAVY = "{'torch', 'mmengine', 'timm', 'transformers', 'sklearn'}"
#: It runs the statement in its first argument, and then lists the heavy libraries that this has imported.
FRESH = f"""
import sys, ge2ae, ge2ae.cli
exec(sys.argv[1])
print(sorted({HEAVY} & sys.modules.keys()))
"""


class Planned(BaseException):
    """The call has gone the full way."""


@dataclass
class Benchmark:
    """A finished benchmark of one encoder file on a folder with a table of labels."""

    home: Path

    def command(self, *flags, encoder=None):
        encoder = encoder or self.home / "encoders/small.safetensors"
        return ["benchmark", self.home / "suite.toml", f"--encoder={encoder}", f"--out={self.home / 'out'}", *flags]

    def finish(self, *flags, **encoder):
        time.sleep(0.05)  # A file that has just been written could change again with the same times.
        assert ge2ae(*self.command(*flags, **encoder)) == 0

    def is_answered(self, *flags, **encoder):
        """Run the command as a new process would, up to the planner, and tell whether it did without that."""

        def plan(*_, **__):
            raise Planned

        time.sleep(0.05)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(shortcut, "_may_have_own_components", lambda: False)
            patch.setattr(run, "plan_suite", plan)
            stamps.software_stamp.cache_clear()
            try:
                return ge2ae(*self.command(*flags, **encoder)) == 0
            except Planned:
                return False

    @contextmanager
    def restored(self):
        shutil.copytree(self.home, kept := self.home.with_name("kept"))
        try:
            yield self
        finally:
            shutil.rmtree(self.home)
            kept.rename(self.home)
            stamps.software_stamp.cache_clear()


@pytest.fixture(scope="module")
def finished(encoder_file, tmp_path_factory):
    home = tmp_path_factory.mktemp("shortcut") / "home"
    for index in range(20):
        save_image(home / f"data/images/{index}.bmp", noise(index))
    rows = "".join(f"images/{index}.bmp,{'ab'[index % 2]}\n" for index in range(20))
    (home / "data/labels.csv").write_text(f"path,label\n{rows}")
    (home / "data/spare.pdf").write_text("unused")
    (home / "encoders").mkdir()
    shutil.copy(encoder_file, home / "encoders/small.safetensors")
    shutil.copy(encoder_file, home / "encoders/copy.safetensors")
    (home / "suite.toml").write_text(f'tasks = [{{ kind = "knn", data = "{home}/data" }}]\n')
    benchmark = Benchmark(home)
    benchmark.finish()
    assert benchmark.is_answered()  # The very call that has run the jobs leaves the receipt.
    return benchmark


@pytest.fixture
def benchmark(finished):
    with finished.restored():
        finished.finish()
        assert finished.is_answered()
        yield finished


def edit_unseen(path, old=None, new=None):
    """Change a file's bytes, and keep its size and its time of modification."""
    before, content = path.stat(), path.read_bytes()
    with path.open("r+b") as file:
        file.write(content.replace(old, new, 1) if old else content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.read_bytes() != content
    assert path.stat().st_size == before.st_size


def only(home, pattern):
    (path,) = home.glob(pattern)
    return path


def append(path, text):
    path.write_text(path.read_text() + text)


def add_image(home):
    save_image(home / "data/images/20.bmp", noise(20))
    append(home / "data/labels.csv", "images/20.bmp,a\n")


def rename_image(home):
    (home / "data/images/3.bmp").rename(home / "data/images/x.bmp")
    edit_unseen(home / "data/labels.csv", b"/3.bmp", b"/x.bmp")


CHANGES = {
    "an added image": add_image,
    "an added file that is not used": lambda home: (home / "data/more.pdf").write_text("unused"),
    "a removed image": lambda home: (home / "data/images/3.bmp").unlink(),
    "a renamed image": rename_image,
    "an edited image": lambda home: edit_unseen(home / "data/images/3.bmp"),
    "an edited label": lambda home: edit_unseen(home / "data/labels.csv", b"/0.bmp,a", b"/0.bmp,b"),
    "a removed folder": lambda home: shutil.rmtree(home / "data"),
    "an edited encoder": lambda home: edit_unseen(home / "encoders/small.safetensors"),
    "settings beside the encoder": lambda home: (home / "encoders/open_clip_config.json").write_text("{}"),
    "an edited suite": lambda home: append(home / "suite.toml", "seeds = 2\n"),
    "a deleted run": lambda home: shutil.rmtree(only(home, "out/runs/*")),
    "a deleted record": lambda home: only(home, "out/runs/*/result.json").unlink(),
    "an edited record": lambda home: edit_unseen(only(home, "out/runs/*/result.json"), b'"small"', b'"other"'),
    "an added run": lambda home: shutil.copytree(only(home, "out/runs/*"), home / "out/runs/knn_copied"),
    "a failed job": lambda home: edit_unseen(only(home, "out/jobs/*/state.json"), b'"finished"', b'"failed"  '),
    "a removed encoder": lambda home: ge2ae("clean", home / "out", "--remove", "small"),
    "a deleted benchmark": lambda home: shutil.rmtree(home / "out"),
    "a user's page": lambda home: (home / "out/leaderboard.md").write_text("Mine."),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_file_is_noticed(change, benchmark):
    CHANGES[change](benchmark.home)
    assert not benchmark.is_answered()


def test_each_flag_is_noticed(benchmark):
    for flags in (
        "--encoder=random:micro",
        f"--task=linear:{benchmark.home}/data",
        "--seeds=2",
        "--preset=smoke",
        "--sweep=3",
        "--precision=fp32",
        "--devices=2",
        "--data-option=folds=4",
        "--encoder-option=pooling=mean",
        "--cfg-options=image_size=16",
        "--metric=macro_f1",
        "--baseline=small",
        "--no-shipped",
        "--dry-run",
        "--verbose",
    ):
        assert not benchmark.is_answered(flags), flags
    assert not benchmark.is_answered(encoder=f"renamed={benchmark.home}/encoders/small.safetensors")
    assert benchmark.is_answered()


def test_changed_software_and_variables_are_noticed(benchmark, tmp_path, monkeypatch):
    (code := tmp_path / "code.py").write_text("1")
    (library := tmp_path / "site/library-1.0.dist-info").mkdir(parents=True)
    monkeypatch.setattr(stamps, "OWN_CODE", code)
    monkeypatch.setattr(stamps, "shipped_configs", lambda: tmp_path / "configs")
    monkeypatch.setattr(sys, "path", [*sys.path, str(library.parent)])
    (tmp_path / "configs/_base_").mkdir(parents=True)
    (base := tmp_path / "configs/_base_/base.py").write_text("1")
    for change in (
        lambda: edit_unseen(code),
        lambda: edit_unseen(base),
        lambda: library.rename(library.with_name("library-1.1.dist-info")),
        lambda: monkeypatch.setenv("GE2AE_DATA", str(tmp_path)),
        lambda: monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1"),
        lambda: monkeypatch.chdir(tmp_path),
    ):
        stamps.software_stamp.cache_clear()
        benchmark.finish()
        assert benchmark.is_answered()
        change()
        assert not benchmark.is_answered()


@pytest.fixture
def no_jobs(monkeypatch):
    """Let each job pass for finished, so that a benchmark leaves its receipt if its inputs allow one."""
    monkeypatch.setattr(run.LocalRunner, "run", lambda self: {})
    monkeypatch.setattr(run, "_are_all_there", lambda *_: True)


@pytest.mark.usefixtures("no_jobs")
def test_a_benchmark_that_runs_the_users_python_is_always_planned(benchmark, tmp_path, monkeypatch):
    def is_ever_answered(*flags, **encoder):
        benchmark.finish(*flags, **encoder)
        return benchmark.is_answered(*flags, **encoder)

    assert is_ever_answered("--encoder=random:micro")
    (tmp_path / "own_idea.py").write_text("import torch\ndef build():\n    return torch.nn.Conv2d(3, 8, 8, 8)\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("ge2ae.benchmark.encoders._check_workers_would_agree", lambda *_: None)
    assert not is_ever_answered(encoder="py:own_idea:build")
    assert not is_ever_answered("--cfg-options=custom_imports.imports=[own_idea]")
    assert not is_ever_answered(f"--cfg-options=load_from={tmp_path}/own_idea.py")
    with monkeypatch.context() as patch:
        installed = [plugins.Plugin("idea", "own_idea", "idea", "1", sys.modules["own_idea"])]
        patch.setattr(plugins, "_installed", lambda: (installed, []))
        assert not is_ever_answered()

    base = shipped_configs() / "classification/knn_quick.py"
    (config := tmp_path / "mine.py").write_text(f"_base_ = {str(base)!r}\n")
    suite = benchmark.home / "suite.toml"
    suite.write_text(suite.read_text().replace(" }", f', config = "{config}" }}'))
    assert not is_ever_answered()


@pytest.mark.usefixtures("no_jobs")
def test_the_hub_is_asked_again_and_a_models_folder_is_looked_at(benchmark, tmp_path, monkeypatch):
    saved_base(folder := tmp_path / "vit")
    with serving(tmp_path / "hub", monkeypatch) as hub:

        def push():
            saved_base(folder)
            hub.push("org/vit", folder)

        push()
        for source, change in (
            ("hf:org/vit", push),
            ("random:hf:org/vit", push),
            ("hf:org/vit", lambda: list(map(edit_unseen, tmp_path.glob("hub/**/model.safetensors")))),
            (f"hf:{folder}", lambda: edit_unseen(folder / "model.safetensors")),
            (f"hf:{folder}", lambda: edit_unseen(folder / "preprocessor_config.json")),
        ):
            benchmark.finish(encoder=source)
            assert benchmark.is_answered(encoder=source)
            change()
            assert not benchmark.is_answered(encoder=source)


@pytest.mark.usefixtures("no_jobs")
def test_a_dataset_on_the_hub_is_asked_for_again(benchmark, shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("GE2AE_DATA", str(tmp_path / "datasets"))
    monkeypatch.setattr(fetching, "_pinned_in_process", {})
    folder = shutil.copytree(shapes["classes"], tmp_path / "pictures")
    with serving(tmp_path / "hub", monkeypatch) as hub:
        hub.push("a/pictures", folder)
        benchmark.finish(task := "--task=knn:hf:a/pictures")
        assert benchmark.is_answered(task)
        min(folder.glob("val/*/*")).unlink()
        hub.push("a/pictures", folder)
        downloads = len(hub.storage.requests)
        assert not benchmark.is_answered(task)
        assert len(hub.storage.requests) == downloads


def test_jobs_that_wait_for_a_pre_training_and_a_sweep_leave_a_receipt(shapes, tmp_path):
    (tmp_path / "suite.toml").write_text(
        f"""
        preset = "smoke"
        sweep = 2
        data.shapes = "{shapes["classes"]}"
        pretrain = [{{ name = "mine", data = "shapes", config = "demo/pretrain.py", options.image_size = 16 }}]
        tasks = [{{ kind = "finetune", data = "shapes" }}]
        """
    )
    benchmark = Benchmark(tmp_path)
    benchmark.finish(encoder="random:mine")
    assert benchmark.is_answered(encoder="random:mine")
    edit_unseen(only(tmp_path, "out/runs/pretrain_*/encoder.safetensors"))
    assert not benchmark.is_answered(encoder="random:mine")


def test_a_run_that_fails_or_is_deleted_meanwhile_leaves_no_receipt(benchmark, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(run.LocalRunner, "run", lambda runner: dict.fromkeys(runner.jobs, run.State("failed", "No.")))
        assert ge2ae(*benchmark.command("--encoder=random:micro")) == 2
        assert not benchmark.is_answered("--encoder=random:micro")
    monkeypatch.setattr(run, "_update_finished_run", lambda planned: shutil.rmtree(planned.run.folder))
    benchmark.finish()
    assert not benchmark.is_answered()


def test_a_damaged_receipt_costs_only_time(benchmark):
    for path in Path(os.environ["GE2AE_CACHE"]).glob("receipts-*/*"):
        edit_unseen(path)
    assert not benchmark.is_answered()
    benchmark.finish()
    assert benchmark.is_answered()


def test_a_new_process_says_the_same_without_the_heavy_libraries(benchmark, capsys, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    command = list(map(str, benchmark.command(f"--encoder={benchmark.home}/encoders/copy.safetensors")))
    capsys.readouterr()
    assert ge2ae(*command) == 0
    planned = capsys.readouterr()
    assert "1 files are not used: spare.pdf" in planned.err
    assert "copy is the same encoder as small" in planned.err
    page = (benchmark.home / "out/leaderboard.json").read_text()
    (benchmark.home / "out/leaderboard.json").unlink()

    done = python("-c", FRESH, f"ge2ae.cli.main({command})")
    assert done.stdout == f"{planned.out}[]\n", done.stderr
    first, *others = done.stderr.splitlines()
    assert sorted(others) == sorted(planned.err.splitlines())
    assert (benchmark.home / "out/leaderboard.json").read_text() == page
    assert first_line(*command) == (first, [])

    encoders = [f"{benchmark.home}/encoders/{name}.safetensors" for name in ("small", "copy")]
    call = f"ge2ae.evaluate({encoders}, suite={command[1]!r}, out={str(benchmark.home / 'out')!r})"
    shown = "[board.rows, board.verdict, str(board.run_folder('small', 'knn'))]"
    done = python("-c", FRESH, f"import json; board = {call}; print(json.dumps({shown}))")
    board = evaluate(encoders, suite=command[1], out=benchmark.home / "out")
    expected = [board.rows, board.verdict, str(board.run_folder("small", "knn"))]
    assert done.stdout == f"{json.dumps(expected)}\n[]\n", done.stderr
