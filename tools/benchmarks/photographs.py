"""Time a verdict on photographs of 12 megapixels against a script, and measure what the speed does to scores."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path

import cv2
import numpy as np

from ge2ae.encoders.factory import open_encoder
from ge2ae.engine.devices import choose_precision
from ge2ae.records.result import RECORD_NAME, read_record
from tools.benchmarks.experiment import ROOT, Experiment, run_experiments

ENCODERS = {
    "DINOv2-S": "hf:facebook/dinov2-small",
    "ResNet-50": "timm:resnet50.a1_in1k",
    "ResNet-18": "timm:resnet18.a1_in1k",
}
KINDS = ("knn", "linear")
SCRIPT = Path(__file__).parent / "baselines/photo_script.py"
WIDTH, HEIGHT = 4000, 3000
#: The standard deviation of the grain, with which a file takes about as much as a phone's does.
GRAIN = 7
QUALITY = 92
COUNTS = {"train": 240, "test": 160}
ADDED = {"train": 12, "test": 8}
#: The least speed against the script, in fp32 and in bf16, and the most of its time that a later command takes.
MIN_SPEED = {"fp32": 2.5, "bf16": 4}
MAX_SHARES = {"The same command again": 0.01, "With 5% more images": 0.2}
MAX_MEAN_GAP = 0.3
EXACT = ("--precision=fp32", "--cfg-options", "full_decoding=True")

Scores = dict[tuple[str, str], float]


def _sources(experiment: Experiment, split: str) -> list[Path]:
    """List the photos of a split of PACS, with the classes in turns."""
    classes = (sorted(folder.iterdir()) for folder in sorted((experiment.pack("pacs") / split).iterdir()))
    return [path for turn in zip_longest(*classes) for path in turn if path]


def _write_photographs(sources: Sequence[Path], root: Path) -> None:
    """Enlarge images to 12 megapixels, and add a sensor's grain."""
    grain = np.random.default_rng(0).standard_normal((HEIGHT + 256, WIDTH, 3), np.float32)
    grain = (GRAIN * grain).round().astype(np.int8)

    def write(number: int) -> None:
        source = sources[number]
        enlarged = cv2.resize(cv2.imread(str(source)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
        pixels = cv2.add(enlarged, grain[number % 256 :][:HEIGHT], dtype=cv2.CV_8U)
        target = root.joinpath(*source.parts[-3:])
        target.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(target), pixels, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, range(len(sources))))


def _photographs(experiment: Experiment, counts: dict[str, int], skipped: dict[str, int] | None = None) -> Path:
    root = experiment.folder() / "photographs"
    for split, count in counts.items():
        _write_photographs(_sources(experiment, split)[(skipped or {}).get(split, 0) :][:count], root)
    return root


def _command(data: Path, out: Path, *flags: str) -> list[str]:
    encoders = [f"--encoder={name}={source}" for name, source in ENCODERS.items()]
    tasks = [f"--task={kind}:{data}" for kind in KINDS]
    return [sys.executable, "-m", "ge2ae", "benchmark", *encoders, *tasks, f"--out={out}", *flags]


def _variables(out: Path) -> dict[str, str]:
    """Give each board cold caches of its own, and let no time go to the network."""
    return os.environ | {"HF_HUB_OFFLINE": "1", "GE2AE_CACHE": f"{out}-cache"}


def _seconds(command: Sequence[object], out: Path) -> float:
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), cwd=ROOT, env=_variables(out), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - started


def _scores(data: Path, out: Path, *flags: str) -> Scores:
    _seconds(_command(data, out, *flags), out)
    records = map(read_record, out.glob(f"runs/*/{RECORD_NAME}"))
    return {(record.encoder.name, record.task): record.metrics["top1"] for record in records}


def _verdict(out: Path) -> list[str]:
    """Return the lines with which a board's leaderboard opens."""
    return (out / "leaderboard.md").read_text(encoding="utf-8").partition("\nScores are")[0].splitlines()


def _download() -> None:
    for source in ENCODERS.values():
        open_encoder(source)


def speed(experiment: Experiment) -> None:
    """Three encoders on 400 photographs: from a cold start, again, and with 5% more images."""
    _download()
    data = _photographs(experiment, COUNTS)
    added = _photographs(experiment, ADDED, skipped=COUNTS)
    megabytes = statistics.mean(path.stat().st_size for path in data.rglob("*.jpg")) / 1e6
    print(f"A photograph takes {megabytes:.1f} MB.")
    script = [sys.executable, "-P", SCRIPT, data, *ENCODERS.values()]
    plain = _seconds(script, experiment.folder())

    def keep(row: str, seconds: float) -> None:
        cells = {"Seconds": f"{seconds:.1f}", "Share of the script's time": f"{seconds / plain:.1%}"}
        experiment.keep("photographs", row, {**cells, "Speed against the script": f"{plain / seconds:.2f}"})

    keep("The script", plain)
    keep("The script, tuned", _seconds([*script, "--tuned"], experiment.folder()))
    for precision in dict.fromkeys(["fp32", choose_precision("auto")]):
        out = experiment.folder()
        command = _command(data, out, *["--precision=fp32"] * (precision == "fp32"))
        seconds = _seconds(command, out)
        keep("ge2ae in fp32" if precision == "fp32" else f"ge2ae with its default, {precision}", seconds)
        wanted = MIN_SPEED.get(precision, MIN_SPEED["bf16"])
        experiment.expect(plain >= wanted * seconds, f"ours is {wanted} times as fast in {precision}")
    again = _seconds(command, out)
    shutil.copytree(added, data, dirs_exist_ok=True)
    for (row, share), seconds in zip(MAX_SHARES.items(), (again, _seconds(command, out)), strict=True):
        keep(row, seconds)
        experiment.expect(seconds <= share * plain, f"{row.lower()} takes at most {share:.0%} of the script's time")


def _cifar(experiment: Experiment) -> Path:
    """Copy 100 images of each class and split."""
    root = experiment.folder() / "cifar10"
    for folder in experiment.pack("cifar10").glob("*/*"):
        (target := root / folder.parent.name / folder.name).mkdir(parents=True)
        for path in sorted(folder.iterdir())[:100]:
            shutil.copy(path, target)
    return root


def _compare(experiment: Experiment, row: str, data: Path, *flags: str) -> list[float]:
    """Keep how far the default scores on a dataset lie from the exact ones, and return those gaps."""
    out = experiment.folder()
    default = _scores(data, out, *flags)
    exact = _scores(data, experiment.folder(), *flags, *EXACT)
    cells = {name: ", ".join(f"{default[name, k]:.1f} / {exact[name, k]:.1f}" for k in KINDS) for name in ENCODERS}
    gaps = [default[key] - exact[key] for key in default]
    experiment.keep("default-scores", row, {**cells, "Mean gap": f"{statistics.mean(map(abs, gaps)):.2f}"})

    verdict = _verdict(out)
    for name in ("runs", "jobs"):
        shutil.rmtree(out / name)
    experiment.expect(_scores(data, out, *flags) == default, f"cached features give the same scores on {row}")
    experiment.expect(_verdict(out) == verdict, f"cached features give the same verdict on {row}")
    return gaps


def scores(experiment: Experiment) -> None:
    """Default scores against fp32 with full decoding, and cached features against fresh ones, on three packs."""
    _download()
    flowers = ["--data-option=train_split=train", "--data-option=eval_split=val"]
    gaps = [
        *_compare(experiment, "CIFAR-10, 1,000 + 1,000", _cifar(experiment)),
        *_compare(experiment, "Flowers-102, 1,020 + 1,020", experiment.pack("flowers102"), *flowers),
        *_compare(experiment, "PACS photos, 280 + 175", experiment.pack("pacs")),
    ]
    mean_gap = statistics.mean(map(abs, gaps))
    print(f"The mean gap is {mean_gap:.3f} points, and {statistics.mean(gaps):+.3f} with its sign.")
    experiment.expect(mean_gap <= MAX_MEAN_GAP, f"the mean gap is at most {MAX_MEAN_GAP} points")


def photograph_scores(experiment: Experiment) -> None:
    """The same on the photographs, which alone have working copies."""
    _download()
    _compare(experiment, "PACS photos at 12 MP, 240 + 160", _photographs(experiment, COUNTS))


if __name__ == "__main__":
    run_experiments(__doc__, speed, scores, photograph_scores)
