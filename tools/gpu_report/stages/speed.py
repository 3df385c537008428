"""`ge2ae speed` with a profile. The eager steps have a process of their own, which a fault of compiling cannot end."""

import json
from typing import Any

from tools.gpu_report.stage import Stage

SMALL = ("--arch=micro", "--batch-size=2", "--rounds=1")
#: The default batch takes 12 GB, beside the weights and the optimisers of five models.
BYTES_FOR_DEFAULT_BATCH = 24e9
SHOWN_OPERATORS = 3
MAX_OPERATOR_LENGTH = 40
#: Compiled kernels are cached in the report's folder.
COMPILING_ADVICE = "What has been compiled is kept, so `make gpu-report STAGES=speed` gets further."


def run(stage: Stage) -> None:
    stage.result.cautions.append("The batch is synthetic, and no loader runs.")
    _measure(stage, "eager", "ge2ae", "mae_same_precision", share=0.4)
    _measure(stage, "compiled", "ge2ae_compiled", "mae_compiled", "--compile", share=1)


def _measure(stage: Stage, name: str, ours: str, theirs: str, *flags: str, share: float) -> None:
    path = stage.fresh_file(f"{name}.json")
    command = ["-m", "ge2ae", "speed", "--json", "--profile", *flags, *_size_flags(stage)]
    ending = stage.python(name, *command, share=share, output=path)
    if ending.status != 0:
        stage.add_fault(name.capitalize(), ending, COMPILING_ADVICE if flags and ending.status is None else "")
        return
    report = json.loads(path.read_text())
    step = report["steps"][ours]
    text = (
        f"ViT-{report['arch']} in {report['precision']}, on a batch of {report['batch_size']}: {step['median']:,.1f} "
        f"images a second in {step['peak_gb']:.2f} GB, where mmpretrain's {name} MAE has "
        f"{report['steps'][theirs]['median']:,.1f}."
    )
    profile = report["profiles"][ours]
    if profile["operators"]:
        stage.add(name.capitalize(), "passed", f"{text} {_describe(profile)}", ending.log)
    else:
        stage.add(name.capitalize(), "passed", text, ending.log)
        stage.add(f"The {name} profile", "skipped", "PyTorch's profiler recorded no kernel here.", ending.log)


def _size_flags(stage: Stage) -> tuple[str, ...]:
    if stage.is_small:
        return SMALL
    is_tight = stage.gpu_memory and stage.gpu_memory[0] < BYTES_FOR_DEFAULT_BATCH
    return ("--batch-size=32",) if is_tight else ()


def _describe(profile: dict[str, Any]) -> str:
    first = profile["operators"][:SHOWN_OPERATORS]
    shares = ", ".join(f"`{each['name'][:MAX_OPERATOR_LENGTH]}` {each['share']:.0%}" for each in first)
    return f"The device computes for {profile['milliseconds']:,.1f} ms of a step: {shares}."
