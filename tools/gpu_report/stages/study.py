"""Ge²-AE against MAE on the user's images, as one benchmark that goes on from where it was stopped."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

from tools.gpu_report.stage import SCRIPTS, Stage

#: A pre-training of so small a model needs one core to drive the GPU, and one for its loader.
CORES_PER_RUN = 2
GPU_BYTES_PER_RUN = 2e9


def skip(stage: Stage) -> None:
    advice = "`make gpu-report STAGES=study DATA=DIR` runs it, where DIR has a subfolder of images for each class."
    stage.add("The comparison", "skipped", f"No folder of images is named. {advice}")


def run(stage: Stage) -> None:
    size = ["--small"] if stage.is_small else []
    again = f"make gpu-report STAGES=study DATA={shlex.quote(str(stage.data))}"
    advice = f"There is no verdict yet. The same command goes on from here, as does `{again}` with the same settings."
    path = stage.fresh_file("plan.json")
    ending = stage.python("plan", "-m", f"{SCRIPTS}.study_plan", stage.data, stage.folder / "study", path, *size)
    if ending.status != 0:
        stage.add_fault("Preparing the images", ending, advice if ending.status is None else "")
        return
    plan = json.loads(path.read_text())
    board = Path(plan["board"])
    if plan["synthetic"]:
        stage.result.cautions.append("The images are synthetic, so the scores say nothing about real ones.")
    protocol = (
        f"Each of the two pre-trains a ViT-micro at 32 px with {plan['seeds']} seeds, for {plan['steps']:,} steps on "
        f"{plan['images']:,} images of {stage.data}."
    )

    flags = ["--out", board, "--no-shipped", "--jobs", _runs_at_once(stage, plan["runs"])]
    ending = stage.python("benchmark", "-m", "ge2ae", "benchmark", plan["suite"], *flags)
    if ending.status is None:
        progress = f"{_saved_steps(board, plan):,} of all {plan['runs'] * plan['steps']:,} steps are saved."
        stage.add_fault("The runs", ending, f"{protocol} {progress} {advice}")
    elif ending.status:
        stage.add_fault("The runs", ending, "There is no verdict.")
    else:
        page = (board / "leaderboard.html").relative_to(stage.folder)
        stage.add("The runs", "passed", f"{protocol} The leaderboard is `{page}`.", ending.log)
        add_scores(stage, json.loads((board / "leaderboard.json").read_text(encoding="utf-8")))


def _runs_at_once(stage: Stage, runs: int) -> int:
    fitting = sum(memory // GPU_BYTES_PER_RUN for memory in stage.gpu_memory) if stage.gpu_memory else runs
    return max(int(min(runs, stage.cores // CORES_PER_RUN, fitting)), 1)


def _saved_steps(board: Path, plan: dict[str, Any]) -> int:
    """Count the steps that all pre-trainings have saved."""
    steps = 0
    for run_folder in board.glob("runs/pretrain_*"):
        saved = [0]
        for path in run_folder.glob("*.pth"):
            if found := re.fullmatch(r"(epoch|iter)_(\d+)", path.stem):
                saved.append(int(found[2]) * (plan["steps_per_epoch"] if found[1] == "epoch" else 1))
        steps += plan["steps"] if (run_folder / "result.json").is_file() else max(saved)
    return steps


def add_scores(stage: Stage, board: dict[str, Any]) -> None:
    """Record each table's headline scores, and the leaderboard's own verdict."""
    tables: dict[str, dict[str, dict[str, Any]]] = {}
    for row in board["rows"]:
        if not row["superseded"]:
            tables.setdefault(row["task"], {}).setdefault(row["encoder"], row)  # The headline metric comes first.
    for task, rows in tables.items():
        ours = rows["ge2ae"]
        text = f"By {ours['metric']}, Ge²-AE has {ours['mean']:.1f} and MAE has {rows['mae']['mean']:.1f}."
        if ours["gain_low"] is not None:
            text += f" The gain is {ours['gain']:+.1f}, with a 95% interval of {ours['gain_low']:+.1f}"
            text += f" to {ours['gain_high']:+.1f}."
        stage.add(f"The task `{task}`", "passed", text)
    stage.add("The verdict", "passed", board["verdict"])
