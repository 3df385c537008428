"""Time pre-training against mmpretrain's MAE, and report the figures as data or as text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from mmengine import Config
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope

from ge2ae.config.keys import explain_unknown_keys
from ge2ae.config.loading import load_config
from ge2ae.engine.compiling import check_compiler
from ge2ae.engine.devices import DTYPES, choose_precision, explain_memory_errors
from ge2ae.speed import steps
from ge2ae.speed.profiling import profile_step
from ge2ae.speed.timing import FORMAT_VERSION, hardware, matrix_product_rate, peak_bytes, time_in_turns
from ge2ae.tasks import PRETRAIN
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.gpus import refuse_unusable_gpus

PAPER_RECIPE = "pretrain/ge2ae_vit-base_800e_in1k.py"
#: For each ratio, our step and the baseline's.
RATIOS = {
    "vs_mae_as_shipped": ("ge2ae", "mae_as_shipped"),
    "vs_mae_same_precision": ("ge2ae", "mae_same_precision"),
    "compiled_vs_mae_same_precision": ("ge2ae_compiled", "mae_same_precision"),
    "compiled_vs_mae_compiled": ("ge2ae_compiled", "mae_compiled"),
}
OUR_STEPS = ("ge2ae", "ge2ae_compiled")
#: A single step is too short to time on a GPU.
GPU_STEPS_PER_TURN = 10


@dataclass(frozen=True)
class SpeedOptions:
    """The flags of `ge2ae speed`. `recipe`, `images` and `devices` describe the run whose time is estimated."""

    arch: str
    batch_size: int | None
    rounds: int
    precision: str
    compile: bool
    profile: bool
    recipe: str | None
    images: int
    devices: int


def measure(options: SpeedOptions) -> dict[str, Any]:
    """Time the steps, and return the report that `--json` prints."""
    MMLogger.get_instance("speed", log_level="ERROR")
    init_default_scope("mmpretrain")
    recipe = timed_recipe(options.arch)
    estimated = load_config(options.recipe) if options.recipe else recipe
    if estimated.get("task") != PRETRAIN:
        raise ConfigError(f"Only pre-training's time is estimated, and {options.recipe} is another task's config.")
    refuse_unusable_gpus()
    if options.compile:
        check_compiler()
    precision = choose_precision(options.precision)
    batch_size = options.batch_size or (128 if torch.cuda.is_available() else 16)

    with explain_unknown_keys(), explain_memory_errors():
        trainers = _build_trainers(recipe, batch_size, precision, options.compile)
        rates = time_steps(trainers, batch_size, options.rounds)
        # After the timing, since a profiler that has run may slow every later launch of a kernel.
        profiles = {name: profile_step(trainers[name]) for name in OUR_STEPS if options.profile and name in trainers}
    medians = {name: rate["median"] for name, rate in rates.items()}
    flops = steps.flops_per_image(recipe)
    peak_flops = matrix_product_rate(DTYPES[precision])
    estimated_flops = estimated.train_cfg.max_epochs * options.images * steps.flops_per_image(estimated)
    report = {
        "format_version": FORMAT_VERSION,
        "hardware": hardware(),
        "torch": torch.__version__,
        "arch": options.arch,
        "batch_size": batch_size,
        "precision": precision,
        "rounds": options.rounds,
        "steps": rates,
        "ratios": {name: medians[ours] / medians[other] for name, (ours, other) in RATIOS.items() if ours in rates},
        "gflop_per_image": flops / 1e9,
        "matrix_product_gflops": peak_flops / 1e9,
        "share_of_peak": medians["ge2ae"] * flops / peak_flops,
        "estimate": {
            "recipe": options.recipe or PAPER_RECIPE,
            "images": options.images,
            "devices": options.devices,
            "hours": estimated_flops / (medians["ge2ae"] * flops) / 3600 / options.devices,
        },
    }
    if options.compile:
        report["compiled_share_of_peak"] = medians["ge2ae_compiled"] * flops / peak_flops
    if options.profile:
        report["profiles"] = profiles
    return report


def timed_recipe(arch: str) -> Config:
    """Return the paper's recipe for a size of ViT."""
    recipe = load_config(PAPER_RECIPE, {"model.backbone.arch": arch})
    if arch not in ("base", "large", "huge"):  # The paper's decoders would dwarf it.
        recipe.model.pixel_decoder = None
        recipe.model.frequency_decoder = None
    return recipe


def time_steps(trainers: dict[str, steps.Trainer], batch_size: int, rounds: int) -> dict[str, dict[str, float]]:
    """Return each trainer's images a second, and the peak memory of its tensors."""
    steps_per_turn = GPU_STEPS_PER_TURN if torch.cuda.is_available() else 1
    turns = {name: _repeated(trainer, steps_per_turn) for name, trainer in trainers.items()}
    timings = time_in_turns("optimiser steps, round", turns, rounds)
    rates = {}
    for name, trainer in trainers.items():
        rates[name] = timings[name].per_second(batch_size * steps_per_turn)
        rates[name]["peak_gb"] = (trainer.state_bytes() + peak_bytes(trainer)) / 1e9
    return rates


def as_text(report: dict[str, Any]) -> str:
    """Set out a report for the terminal."""
    machine = report["hardware"]
    estimate = report["estimate"]
    lines = [
        f"ViT-{report['arch']}, batch {report['batch_size']}, {report['precision']}, on {machine['device']} with "
        f"{machine['threads']} threads: medians and ranges of {report['rounds']} rounds.",
        "\nOptimiser steps",
    ]
    for name, step in report["steps"].items():
        rate = f"{step['median']:9.2f} images/s ({step['lowest']:.2f} to {step['highest']:.2f})"
        lines.append(f"  {name:22}{rate}, peak {step['peak_gb']:.2f} GB")
    lines.append("\nOur speed as a multiple of the other's")
    lines += [f"  {name:32}{ratio:9.2f}" for name, ratio in report["ratios"].items()]
    lines += [
        f"\nAt {report['gflop_per_image']:.1f} GFLOP an image, ours uses {report['share_of_peak']:.0%} of the "
        f"{report['matrix_product_gflops']:,.0f} GFLOP/s that a large matrix product gets here.",
        f"{estimate['recipe']} on {estimate['images']:,} images would take about {estimate['hours']:,.1f} hours on "
        f"{estimate['devices']} such devices, with no time lost to loading or communication.",
    ]
    for name, found in report.get("profiles", {}).items():
        lines.append(f"\nThe {found['milliseconds']:,.1f} ms for which the device computes in a step of {name}")
        lines += [f"  {each['share']:6.1%}{each['calls']:6} calls  {each['name']}" for each in found["operators"]]
    return "\n".join(lines)


def _build_trainers(recipe: Config, batch_size: int, precision: str, compiled: bool) -> dict[str, steps.Trainer]:
    ours = steps.ge2ae_trainer(recipe, batch_size, precision)
    shipped_precision = "fp16" if torch.cuda.is_available() else "fp32"
    trainers = {
        "ge2ae": ours,
        "mae_as_shipped": steps.mae_trainer(ours.model, batch_size, shipped_precision),
        "mae_same_precision": steps.mae_trainer(ours.model, batch_size, precision),
    }
    if compiled:
        trainers["ge2ae_compiled"] = steps.ge2ae_trainer(recipe, batch_size, precision, compiled=True)
        trainers["mae_compiled"] = steps.mae_trainer(ours.model, batch_size, precision, compiled=True)
    return trainers


def _repeated(action: Callable[[], None], count: int) -> Callable[[], None]:
    def repeat() -> None:
        for _ in range(count):
            action()

    return repeat
