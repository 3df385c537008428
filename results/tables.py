"""Each table of measured figures in the manual, by the name that its comment gives."""

import json
from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import mean, stdev

from scipy.stats import ttest_ind

from ge2ae.leaderboard.stats.intervals import IntervalKind
from results.records import RESULTS, Row, headlines, published_scores, repeated_scores, rows_of, runs_in

#: The cells of each line, by their columns' headings.
Table = list[dict[str, str]]

DEMO = {
    "knn on digit-classes": "kNN, top-1",
    "linear on digit-classes": "Linear probe, top-1",
    "mask-rcnn on digit-instances": "Mask R-CNN, box AP",
    "upernet on digit-masks": "UperNet, mIoU",
}
PUBLIC_NAMES = {
    "dinov2-small": "DINOv2-S",
    "siglip-base-patch16-224": "SigLIP-B",
    "vit_small_patch16_224.dino": "DINO ViT-S/16",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "fer2013": "FER2013",
    "flowers102": "Flowers-102",
    "gtsrb": "GTSRB",
    "mnist": "MNIST",
}
PROBES = {"knn on cifar10": "kNN", "linear on cifar10": "Linear probe"}
ARMS = ("mae", "focal", "orthonormal", "literal")
RATES = {"1e-3": "0.001", "3e-3": "0.003", "9e-3": "0.009"}
SCALE_PROBES = {
    "linear on cifar10 (test split)": "Linear probe",
    "attentive on cifar10": "Attentive probe",
    "linear-seg on CamVid": "Linear segmentation",
}
HELD_OUT = {"linear on cifar10 (held-out split)": "Linear probe, held out"}
SIGNS = {
    "knn on train": "kNN, from `train/` alone",
    "knn on gtsrb": "kNN, on the test images",
    "linear on train": "Linear probe, from `train/` alone",
    "linear on gtsrb": "Linear probe, on the test images",
}
DOMAINS = {"test": "Photos", "art_painting": "Paintings", "cartoon": "Cartoons", "sketch": "Sketches"}
GPU_STEPS = {
    "ge2ae": "Ge²-AE in bf16",
    "ge2ae_compiled": "The same with `--compile`",
    "mae_as_shipped": "mmpretrain's MAE in fp16, as it ships",
    "mae_same_precision": "The same in bf16",
    "mae_compiled": "The same in bf16, with its loss compiled",
}
GPU_RECIPES = {"pretrain": "Pre-training", "finetune": "Fine-tuning", "mask-rcnn": "Mask R-CNN", "upernet": "UperNet"}
#: The assumed FLOP/s of each GPU, for the estimate of the paper's hours.
ASSUMED_FLOPS = 100e12
#: What ours is compared with, by the key of the ratio in `speed.json`.
BASELINES = {
    "vs_mae_as_shipped": "mmpretrain's MAE in fp32, which is all that it offers on a CPU",
    "vs_mae_same_precision": "The same in our precision",
    "compiled_vs_mae_same_precision": "The same, while ours is compiled",
    "compiled_vs_mae_compiled": "The same, with both compiled",
    "vs_literal": "A literal Ge²-AE, written on mmpretrain's MAE straight from the equations",
    "input_pipeline": "mmpretrain's input pipeline for MAE on one core, on synthetic JPEGs of 500×375",
    "input_pipeline_12mp": "The same on JPEGs of 4000×3000",
    "input_pipeline_12mp_reduced": "The same, while ours has `--reduced-decoding`",
    "detection_backbone": "mmpretrain's `ViTSAM` backbone, forward and backward at 512 px",
    "segmentation_backbone": "mmseg's `MAE` backbone, likewise",
    "frozen_probe": "A linear probe that runs the encoder in each of 90 epochs, timed for one of them",
}


def score(row: Row) -> str:
    if row["std"] is not None:
        return f"{row['mean']:.1f} ± {row['std']:.1f}"
    return with_interval(row)


def with_interval(row: Row) -> str:
    return f"{row['mean']:.1f}" + ("" if row["low"] is None else f" [{row['low']:.1f}, {row['high']:.1f}]")


def difference(value: float, low: float, high: float, digits: int = 1) -> str:
    """Format a difference with its interval, in bold if that interval excludes zero."""
    text = f"{value:+.{digits}f} [{low:+.{digits}f}, {high:+.{digits}f}]"
    return f"**{text}**" if low > 0 or high < 0 else text


def gain(row: Row) -> str:
    if row["gain_interval"] == IntervalKind.ONE_SEED.value:
        return f"{row['gain']:+.1f}, undecided by one seed"
    if row["gain_low"] is None:
        return "" if row["gain"] is None else f"{row['gain']:+.1f}"
    return difference(row["gain"], row["gain_low"], row["gain_high"])


def scores(pattern: str, columns: dict[str, str], baseline: str | None = None) -> Table:
    """Return a line for each encoder, with the best of the first column first."""
    rows = headlines(rows_of(pattern, baseline))
    table = []
    leading = [row for (_, title), row in rows.items() if title == next(iter(columns))]
    for encoder in (row["encoder"] for row in sorted(leading, key=lambda row: -row["mean"])):
        line = {"Encoder": f"`{encoder}`"}
        table.append(line)
        for title, heading in columns.items():
            line[heading] = score(rows[encoder, title])
            if baseline:
                line[f"Gain over `{baseline}`|{title}"] = gain(rows[encoder, title])
    return table


def with_minutes(pattern: str, table: Table) -> Table:
    pretrainings = [run.record for run in runs_in(f"{pattern}/pretrain_*")]
    for line in table:
        seconds = [each.wall_seconds for each in pretrainings if f"`{each.encoder.name}`" == line["Encoder"]]
        line["Minutes to pre-train"] = f"{mean(seconds) / 60:.1f}" if seconds else ""
    return table


def rate_scores() -> dict[str, dict[str, float]]:
    """Return the held-out top-1, by arm and learning rate."""
    rows = headlines(rows_of("rates"))
    return {arm: {rate: rows[f"{arm}-{rate}", "linear on cifar10"]["mean"] for rate in RATES} for arm in ARMS}


def learning_rates() -> Table:
    return [
        {"Encoder": f"`{arm}`"}
        | {RATES[rate]: f"**{top1:.2f}**" if top1 == max(row.values()) else f"{top1:.2f}" for rate, top1 in row.items()}
        for arm, row in rate_scores().items()
    ]


def welch_interval(ours: list[float], other: list[float]) -> tuple[float, float]:
    """Return Welch's 95% interval for the difference of the means."""
    low, high = ttest_ind(ours, other, equal_var=False).confidence_interval()
    return low, high


def mechanism() -> Table:
    """Compare each arm's spectrum and error with MAE's. The analyses call each encoder ARM-SEED."""
    spectra, errors = (
        json.loads((RESULTS / "analyses" / f"{kind}.json").read_text())["encoders"]
        for kind in ("power-law", "spectral-error")
    )
    measures = {
        "Power-law exponent": {name: fit["alpha"] for name, fit in spectra.items()},
        "Error at high frequencies, %": {
            name: 100 * decoders["pixel_decoder"]["high_frequency_error"] for name, decoders in errors.items()
        },
    }
    table = [{"Encoder": f"`{arm}`"} for arm in ARMS]
    for heading, values in measures.items():
        by_arm = {arm: [values[f"{arm}-{seed}"] for seed in range(3)] for arm in ARMS}
        mae = by_arm["mae"]
        for line, (arm, ours) in zip(table, by_arm.items(), strict=True):
            line[heading] = f"{mean(ours):.2f} ± {stdev(ours):.2f}"
            change = "" if arm == "mae" else difference(mean(ours) - mean(mae), *welch_interval(ours, mae), digits=2)
            line[f"Difference from `mae`|{heading}"] = change
    return table


def demo() -> Table:
    rows = headlines(rows_of("demo/seed-0"))
    return [
        {
            "Task": heading,
            "Ge²-AE": f"{rows['ge2ae', title]['mean']:.1f}",
            "Untrained twin": f"{rows['untrained', title]['mean']:.1f}",
            "Gain, with its 95% interval": gain(rows["ge2ae", title]),
        }
        for title, heading in DEMO.items()
    ]


def demo_seeds() -> Table:
    seeds = {seed: headlines(rows_of(f"demo/seed-{seed}")) for seed in (1, 2, 3)}
    return [
        {"Seed": str(seed)} | {DEMO[title]: f"{rows['ge2ae', title]['gain']:+.1f}" for title in DEMO}
        for seed, rows in seeds.items()
    ]


def public_encoders() -> Table:
    columns = {
        "knn on flowers102": "kNN",
        "linear on flowers102": "Linear probe",
        "attentive on flowers102": "Attentive probe",
        "linear-seg on CamVid": "Linear segmentation",
    }
    sizes = {f"`{row['encoder']}`": row["parameters"] for row in rows_of("encoders")}
    return [line | {"Parameters (M)": f"{sizes[line['Encoder']] / 1e6:.0f}"} for line in scores("encoders", columns)]


def resnet_and_twin() -> Table:
    headings = {
        "knn on cifar10": "kNN on CIFAR-10, top-1",
        "mask-rcnn on pennfudan": "Mask R-CNN on Penn-Fudan, box AP",
        "upernet on CamVid": "UperNet on CamVid, mIoU",
        "faster-rcnn on BCCD": "Faster R-CNN on BCCD, box AP",
    }
    rows = headlines([*rows_of("resnet", "untrained"), *rows_of("boxes", "untrained")])
    return [
        {
            "Task": heading,
            "ResNet-18": score(rows["resnet-18", title]),
            "Untrained twin": score(rows["untrained", title]),
            "Gain": gain(rows["resnet-18", title]),
        }
        for title, heading in headings.items()
    ]


def shifted_splits() -> Table:
    """Give each encoder's top-1 and calibration error on each split of PACS, and its drop from the photos."""
    rows = {(row["encoder"], row["split"], row["metric"]): row for row in rows_of("shift")}
    encoders = dict.fromkeys(encoder for encoder, _, _ in rows)
    lines = []
    for encoder, (split, domain) in product(encoders, DOMAINS.items()):
        top1 = rows[encoder, split, "top1"]
        drop = "" if top1["drop"] is None else "{drop:.1f} [{drop_low:.1f}, {drop_high:.1f}]".format(**top1)
        cells = {"Top-1": score(top1), "Drop": drop, "Calibration error": score(rows[encoder, split, "ece"])}
        lines.append({"Encoder": f"`{encoder}`", "Scored on": domain, **cells})
    return lines


def layers() -> Table:
    """Give MAE's top-1 at each block, by its class token and by the mean of its patches."""
    rows = {encoder: row for (encoder, _), row in headlines(rows_of("layers")).items()}
    blocks = {**{str(number): f"layer{number}" for number in range(1, 13)}, "`best`": "best-layer"}
    return [
        {"Block": block, "Class token": score(rows[f"cls:{name}"]), "Mean of the patches": score(rows[f"mean:{name}"])}
        for block, name in blocks.items()
    ]


def frozen_detection() -> Table:
    """Set each frozen encoder's box AP beside its twin's, with the time of a first run."""
    rows = headlines(rows_of("frozen-det"))
    seconds = {
        (run.record.encoder.name, run.record.dataset.name): run.record.wall_seconds
        for run in runs_in("frozen-det")
        if run.record.transfer_seed == 0
    }
    return [
        {
            "Dataset": dataset,
            "Encoder": f"`{encoder}`",
            "Box AP": with_interval(rows[encoder, f"frozen-det on {folder}"]),
            "Untrained twin": with_interval(rows[f"{encoder}-untrained", f"frozen-det on {folder}"]),
            "Seconds for one seed": f"{seconds[encoder, folder]:.0f}",
        }
        for folder, dataset in {"BCCD": "BCCD", "pennfudan": "Penn-Fudan"}.items()
        for encoder in ("dinov2-s", "resnet-18")
    ]


def published() -> Table:
    """Set each published score beside the shipped records that repeat it."""
    lines = []
    for reported in published_scores():
        scores = repeated_scores(reported)
        difference = mean(scores) - reported["score"]
        draws = reported.get("draws")
        is_near = abs(difference) <= 1 or bool(draws and min(draws) <= mean(scores) <= max(draws))
        lines.append(
            {
                "Encoder": PUBLIC_NAMES[reported["encoder"]],
                "Dataset": PUBLIC_NAMES[reported["dataset"]],
                "Task": f"`{reported['task']}`",
                "Measured": f"{mean(scores):.2f}{_span(scores)}",
                "Reported": f"{reported['score']}{_span(draws or [])}, by {reported['source']}",
                "Difference": f"{difference:+.2f}" if is_near else f"**{difference:+.2f}, a miss**",
            }
        )
    return lines


def _span(draws: list[float]) -> str:
    return f" ({min(draws):.1f} to {max(draws):.1f})" if len(draws) > 1 else ""


def speed() -> Table:
    ratios = json.loads((RESULTS / "speed.json").read_text())["ratios"]
    return [
        {"Our speed against": baseline, "Ratio": f"{ratios[key]:.2f}" if ratios[key] < 10 else f"{ratios[key]:.0f}"}
        for key, baseline in BASELINES.items()
    ]


def gpu_speed() -> Table:
    steps = json.loads((RESULTS / "gpu/speed.json").read_text())["steps"]
    return [
        {
            "Pre-training step": title,
            "Images a second": f"{steps[key]['median']:,.0f}",
            "Peak memory": f"{steps[key]['peak_gb']:.1f} GB",
        }
        for key, title in GPU_STEPS.items()
    ]


def gpu_recipes() -> Table:
    recipes = json.loads((RESULTS / "gpu/recipes.json").read_text())
    table = []
    for key, title in GPU_RECIPES.items():
        recipe = recipes[key]
        table.append(
            {
                "The paper's recipe": f"{title} at {recipe['image_size']:,} px",
                "Batch": str(recipe["batch_size"]),
                "Images a second": f"{recipe['images_per_second']:,.0f}",
                "Peak memory": f"{recipe['peak_gb']:.1f} GB",
            }
        )
    return table


def paper_scale() -> Table:
    runs = json.loads((RESULTS / "paper-scale.json").read_text(encoding="utf-8"))["runs"]
    table = []
    total = 0.0
    for title, run in runs.items():
        hours = run["gflop_per_image"] * 1e9 * run["million_images"] * 1e6 / ASSUMED_FLOPS / 3600
        total += run["count"] * hours
        table.append(
            {
                "Run, with one seed": title,
                "GFLOP an image": f"{run['gflop_per_image']:,}",
                "Images": f"{run['million_images']:,} million",
                "GPU hours": f"{hours:.0f}",
            }
        )
    together = {"Run, with one seed": "The three encoders, on all four tasks"}
    return [*table, together | {"GPU hours": f"About {round(total, -1):,.0f}"}]


def check(name: str) -> Table:
    """Return the table that a script in `tools/benchmarks/` has written."""
    kept = json.loads((RESULTS / "checks" / f"{name}.json").read_text(encoding="utf-8"))
    return [{kept["heading"]: label} | cells for label, cells in kept["rows"].items()]


TABLES: dict[str, Callable[[], Table]] = {
    "demo": demo,
    "demo-seeds": demo_seeds,
    "learning-rates": learning_rates,
    "frequency-scale": partial(scores, "scale", SCALE_PROBES, "mae"),
    "mechanism": mechanism,
    "default-scale": partial(scores, "scale/linear_*", HELD_OUT, "focal"),
    "loss-terms": lambda: with_minutes("losses", scores("losses", PROBES, "mae")),
    "standardised-targets": partial(scores, "losses/*norm-pix*", PROBES, "mae-norm-pix"),
    "default-target": partial(scores, "target", {"linear on cifar10": "Linear probe"}, "ge2ae"),
    "fine-tuning": partial(scores, "transfer", {"finetune on flowers102": "Top-1"}, "mae-norm-pix"),
    "public-encoders": public_encoders,
    "resnet-and-twin": resnet_and_twin,
    "shifted-splits": shifted_splits,
    "layers": layers,
    "frozen-detection": frozen_detection,
    "paper-scale": paper_scale,
    "published": published,
    "signs": partial(scores, "signs", SIGNS),
    "speed": speed,
    "gpu-speed": gpu_speed,
    "gpu-recipes": gpu_recipes,
    **{path.stem: partial(check, path.stem) for path in RESULTS.glob("checks/*.json")},
}


def markdown(table: Table) -> str:
    """Format a table as Markdown. What follows a bar in a heading only tells equal headings apart."""
    lines = [[heading.partition("|")[0] for heading in table[0]], ["---"] * len(table[0])]
    lines += [[line.get(heading, "") for heading in table[0]] for line in table]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
