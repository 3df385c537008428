"""The doctor's trial: each rank tests its device, and then all take a step of each task together, on generated images.

Without a launcher, the doctor starts this module under torchrun, and reads one finding from each line of its output.
"""

import io
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

from ge2ae.compat.distributed import host_group, join_process_group

import torch
from mmengine.device import get_device
from mmengine.dist import all_gather_object, get_world_size, is_distributed, is_main_process

from ge2ae.config.loading import load_config
from ge2ae.data import synthetic
from ge2ae.diagnostics.finding import NETWORK_HINT, Finding
from ge2ae.engine.devices import DTYPES, choose_precision, device_name
from ge2ae.engine.dist import current_rank
from ge2ae.runs import run
from ge2ae.runs.planning import plan_run
from ge2ae.tasks import Task, built_in_tasks
from ge2ae.tasks.builtin import METHOD
from ge2ae.utils.errors import LostRank, UserError, short_message
from ge2ae.utils.exits import exit_status
from ge2ae.utils.launcher import Launcher

DIST_TIMEOUT = timedelta(minutes=5)
#: The fewest images that BatchNorm can train on.
IMAGES_PER_RANK = 2
#: What makes a recipe small, where it has the key.
SMALL_OVERRIDES = {
    "image_size": 64,
    "train_cfg.max_epochs": 1,
    "train_cfg.max_iters": 1,
    "model.train_cfg.rcnn.sampler.num": 16,
    "model.test_cfg.rpn.max_per_img": 16,
}
#: The synthetic folder for each kind of labels that has none of its own name.
LAYOUTS = {"none": "classes", "matches": "classes", "queries": "classes", "boxes": "instances"}


def try_tasks(launcher: Launcher, kinds: Sequence[str] = ()) -> Iterator[Finding]:
    """Take one step of each task in `kinds`, or of every built-in task, and yield a finding for each.

    It ends at the first failure, which leaves the ranks out of step.
    """
    tasks = [task for task in sorted(built_in_tasks(), key=lambda task: task.rank) if not kinds or task.kind in kinds]
    topic = "processes"
    untried = [task.kind for task in tasks]
    try:
        join_process_group(launcher, DIST_TIMEOUT)
        faults = all_gather_object(_device_fault(), host_group())
        yield from (Finding("PROBLEM", "devices", fault) for fault in faults if fault)
        if any(faults):
            return
        with tempfile.TemporaryDirectory() as folder:
            counts = {"train": max(IMAGES_PER_RANK * get_world_size(), 8), "val": get_world_size() + 5}
            data = synthetic.generate(Path(folder), counts)
            for task in tasks:
                topic = untried.pop(0)
                _take_a_step(task, data[LAYOUTS.get(task.labels, task.labels)], Path(folder, topic), launcher)
                yield Finding("ok", topic, f"ran {_where()}")
    except Exception as error:  # Finding out what a broken machine raises is the point.
        text = _cause(error)
        if untried:
            text += f" Not tried: {', '.join(untried)}."
        is_network = isinstance(error, LostRank | torch.distributed.DistError)
        yield Finding("PROBLEM", topic, text, NETWORK_HINT if is_network else "")


def small_recipe(task: Task, data: Path, ranks: int, config: str | None = None) -> tuple[str, dict[str, object]]:
    """Return a config of the task, by default its smallest, and the overrides with which it takes one step."""
    config = config or (str(METHOD.config) if task.makes_encoder else task.preset("smoke"))
    recipe = load_config(config)
    batch = IMAGES_PER_RANK * ranks
    options: dict[str, object] = {
        key: value for key, value in SMALL_OVERRIDES.items() if _has_key(recipe.to_dict(), key)
    }
    options |= {"model.backbone.arch": "micro"} if task.makes_encoder else {"encoder": "random:micro"}
    if recipe.get("train_cfg"):
        options |= {"effective_batch_size": batch, "train_dataloader.dataset.limit": batch}
    return config, options | {"data_root": str(data)}


def _take_a_step(task: Task, data: Path, folder: Path, launcher: Launcher) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        config, overrides = small_recipe(task, data, get_world_size())
        plan = plan_run(load_config(config, overrides))
        run.train(plan, folder, launcher=launcher)


def _device_fault() -> str:
    """Multiply two matrices on this rank's device, and return what went wrong, if anything.

    It uses no collective, so that one bad GPU does not look like a bad network.
    """
    try:
        matrix = torch.rand(64, 64, generator=torch.Generator().manual_seed(0))
        on_device = matrix.to(get_device(), DTYPES[choose_precision("auto")])
        torch.testing.assert_close((on_device @ on_device).float().cpu(), matrix @ matrix, rtol=0.05, atol=0)
    except (RuntimeError, AssertionError) as error:
        return _cause(error)
    return ""


def _cause(error: Exception) -> str:
    if isinstance(error, LostRank):
        return str(error)
    first_line = str(error).strip().partition("\n")[0]
    cause = short_message(error) if isinstance(error, UserError) else f"{type(error).__name__}: {first_line}"
    gpu = f", GPU {torch.cuda.current_device()}," if torch.cuda.is_initialized() else ""
    return f"{current_rank()}{gpu} failed: {cause}"


def _where() -> str:
    over = f" over {torch.distributed.get_backend()}" if is_distributed() else ""
    return f"on {get_world_size()} × {device_name()}{over}"


def _has_key(section: object, key: str) -> bool:
    first, _, rest = key.partition(".")
    return isinstance(section, dict) and first in section and (not rest or _has_key(section[first], rest))


def _report(kinds: Sequence[str]) -> None:
    """Print each finding as a line of JSON, for the doctor that started this process."""
    for finding in try_tasks("pytorch", kinds):
        if is_main_process() or finding.verdict == "PROBLEM":
            print(json.dumps(asdict(finding)), flush=True)
        if finding.verdict == "PROBLEM":
            raise UserError(finding.text)


if __name__ == "__main__":
    sys.exit(exit_status(lambda: _report(sys.argv[1:])))
