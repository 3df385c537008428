"""Time a table of kNN and linear scores from a cold start, against the script that a user would write."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ge2ae.data import synthetic
from ge2ae.data.factory import read_dataset
from ge2ae.data.image_source import image_source
from ge2ae.data.options import check_data, dataset_name
from ge2ae.data.splits import evenly_spaced
from ge2ae.encoders.factory import open_encoder
from ge2ae.encoders.spec import HF, absolute_source
from ge2ae.engine.devices import choose_precision, default_workers
from ge2ae.models.architecture import native_size
from ge2ae.records.result import RECORD_NAME, Record, read_record
from ge2ae.speed.timing import FORMAT_VERSION, Action, hardware, time_in_turns
from ge2ae.utils.errors import UserError

KINDS = ("knn", "linear")
PLAIN_SCRIPT = Path(__file__).parent / "baselines/plain_script.py"
#: For each script: its precision, and the name of our speed as a multiple of its own.
SCRIPTS = {"script_fp32": ("float32", "frozen_table"), "script_bf16": ("bfloat16", "frozen_table_vs_bf16")}


def measure(encoder: str, data: Path | None, images: int, rounds: int, precision: str) -> dict[str, Any]:
    """Time both on `images`, of which half train and half are scored. Without `data`, they are generated."""
    if not encoder.startswith(HF) or "?" in encoder:
        raise UserError(f"The script loads its encoder with transformers. Give hf:ORG/NAME or hf:DIR, not {encoder}.")
    if data:
        check_data(data, {})
    source = absolute_source(encoder)
    stored = open_encoder(source)  # So no timed process has to download it.
    found: dict[str, dict[str, object]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        root = _copied(data, images, Path(scratch, "data")) if data else _generated(images, Path(scratch))
        count = sum(1 for _ in root.glob("*/*/*"))
        common = {"name": source.removeprefix(HF), "root": str(root), "size": native_size(stored.architecture)}
        common |= {"mean": stored.normalization.mean, "std": stored.normalization.std, "workers": default_workers()}
        common["pooling"] = getattr(stored.architecture, "pooling", "mean")

        def script(name: str) -> None:
            arguments = json.dumps(common | {"dtype": SCRIPTS[name][0]})
            found[name] = json.loads(_run("-P", str(PLAIN_SCRIPT), arguments))

        def ours() -> None:
            knn, linear = _benchmark(source, root, precision, Path(tempfile.mkdtemp(dir=scratch)))
            found["ge2ae"] = {"precision": knn.hardware.precision}
            found["ge2ae"] |= {record.task: record.metrics["top1"] for record in (knn, linear)}
            if linear.tuning:  # Ours has the first turn. With its penalty, the script's score can be compared.
                common["penalty"] = linear.tuning.chosen

        scripts = list(SCRIPTS) if choose_precision(precision) == "bf16" else ["script_fp32"]
        actions: dict[str, Action] = {"ge2ae": ours, **{name: partial(script, name) for name in scripts}}
        timed = time_in_turns("tables, round", actions, rounds, warm_ups=0)
    runs = {
        name: {"seconds": timing.median, "all_seconds": timing.seconds, **found[name]} for name, timing in timed.items()
    }
    ratios = {
        ratio: statistics.median(a / b for a, b in zip(timed[name].seconds, timed["ge2ae"].seconds, strict=True))
        if name in timed
        else None
        for name, (_, ratio) in SCRIPTS.items()
    }
    report = {"format_version": FORMAT_VERSION, "hardware": hardware(), "torch": torch.__version__, "encoder": encoder}
    report |= {"data": dataset_name(data) if data else "synthetic shapes", "images": count}
    return report | {"rounds": rounds, "frozen": runs, "ratios": ratios}


def as_text(report: dict[str, Any]) -> str:
    return "\n".join(
        [
            f"{report['encoder']} on {report['images']:,} images of {report['data']}, from a cold start on "
            f"{report['hardware']['device']} with {report['hardware']['threads']} threads. Ours ran in "
            f"{report['frozen']['ge2ae']['precision']}.\n",
            *(
                f"  {name:22}{run['seconds']:9.1f} s   kNN {run['knn']:.2f}   linear {run['linear']:.2f}"
                for name, run in report["frozen"].items()
            ),
            "\nOur speed as a multiple of the script's",
            *(f"  {name:22}{ratio:9.2f}" for name, ratio in report["ratios"].items() if ratio),
        ]
    )


def _benchmark(source: str, root: Path, precision: str, out: Path) -> list[Record]:
    """Return the record of each kind. Positions are resampled as transformers does it."""
    flags = [f"--encoder={source}", "--encoder-option=antialias=false", f"--precision={precision}", f"--out={out}"]
    _run("-m", "ge2ae", "benchmark", *flags, *(f"--task={kind}:{root}" for kind in KINDS))
    records = map(read_record, out.glob(f"runs/*/{RECORD_NAME}"))
    return sorted(records, key=lambda record: KINDS.index(record.task))


def _run(*arguments: str) -> str:
    variables = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, *arguments], env=variables, capture_output=True, text=True)
    if done.returncode:
        raise UserError("A timed process failed:\n" + "\n".join(done.stderr.strip().splitlines()[-5:]))
    return done.stdout


def _generated(images: int, folder: Path) -> Path:
    half = max(images // 2, len(synthetic.CORNERS))
    return synthetic.generate(folder, {"train": half, "val": half})["classes"]


def _copied(data: Path, images: int, folder: Path) -> Path:
    """Copy evenly spaced images of any layout into the class folders that the script reads."""
    dataset = read_dataset("classes", data)
    assert dataset.eval is not None
    for name, split in (("train", dataset.train), ("val", dataset.eval)):
        for number, sample in enumerate(evenly_spaced(split.samples, max(images // 2, 1))):
            for each in ("train", "val"):  # The script numbers the classes of each split on its own.
                (folder / each / f"{sample['gt_label']:06}").mkdir(parents=True, exist_ok=True)
            path = folder / name / f"{sample['gt_label']:06}" / str(number)
            content = image_source(sample).read()
            if isinstance(content, np.ndarray):
                Image.fromarray(content).save(path.with_suffix(".png"))
            else:  # Pillow goes by the content, and not the suffix.
                path.with_suffix(".jpg").write_bytes(content.content)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", metavar="hf:NAME", default="hf:facebook/dinov2-small")
    parser.add_argument("--data", type=Path, help="a labelled folder (default: generated images)")
    parser.add_argument("--images", type=int, default=2000, help="the images of both splits together")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--precision", choices=("auto", "bf16", "fp16", "fp32"), default="auto", help="ours")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    args = parser.parse_args()
    report = measure(args.encoder, args.data, args.images, args.rounds, args.precision)
    print(json.dumps(report, indent=2) if args.json else as_text(report))


if __name__ == "__main__":
    main()
