"""A whole benchmark: plan it, run what is missing, and publish the leaderboard."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from ge2ae.benchmark.dry_run import MAX_IMAGES, try_plans
from ge2ae.benchmark.errors import RunFailure, RunsFailed
from ge2ae.benchmark.executors import slurm
from ge2ae.benchmark.executors.local import Devices, LocalRunner
from ge2ae.benchmark.executors.standby import Standby
from ge2ae.benchmark.options import LaunchOptions
from ge2ae.benchmark.planner import PlannedJob, SuitePlan, plan_suite
from ge2ae.benchmark.publishing import log_count, publish
from ge2ae.benchmark.replay import recording
from ge2ae.benchmark.results import check_baseline
from ge2ae.benchmark.run_index import RunIndex
from ge2ae.benchmark.shortcut import Shortcut
from ge2ae.benchmark.suite import Suite
from ge2ae.config.protocol import USER_CODE
from ge2ae.data.image_cache import caching_images
from ge2ae.encoders.spec import RANDOM, is_on_hub
from ge2ae.engine.devices import choose_precision
from ge2ae.leaderboard.leaderboard import Leaderboard, check_can_publish
from ge2ae.records.job import JOBS, JobFolder, State
from ge2ae.records.receipt import Receipt
from ge2ae.records.result import write_record
from ge2ae.runs.fits import note_place
from ge2ae.runs.folder import RunFolder
from ge2ae.utils.gpus import refuse_unusable_gpus
from ge2ae.utils.hub_answers import noting_answers
from ge2ae.utils.locks import PROCESS_STATE
from ge2ae.utils.logging import log
from ge2ae.utils.screens import printable


def run_benchmark(
    suite: Suite,
    out: Path,
    launch: LaunchOptions,
    standby: Standby | None = None,
    shortcut: Shortcut | None = None,
) -> Leaderboard:
    """Run the jobs that `out` lacks, and return its leaderboard. That is empty if this call waits for no runs.

    Raises:
        RunsFailed: A job did not finish.
    """
    check_can_publish(out)
    if launch.slurm:
        slurm.check([], out, launch.slurm)
    else:
        refuse_unusable_gpus()
        choose_precision(launch.overrides.get("precision", "auto"))
    # Before the planning, so that a job which another runner finishes meanwhile is not taken for an outdated one.
    ended_before = {path.name for path in out.glob(f"{JOBS}/*") if JobFolder(out, path.name).state()}
    images = nullcontext() if launch.dry_run else caching_images(out)
    with PROCESS_STATE, images, recording() as messages, noting_answers() as answers:
        suite_plan = plan_suite(suite, out, launch.overrides, launch.devices, fetch=not launch.dry_run)
    planned = suite_plan.jobs
    if not suite_plan.unplanned:
        check_baseline(suite.baseline, dict.fromkeys(each.job.cell.encoder for each in planned if each.job.cell))
    jobs = [each.job for each in planned if not each.finished]
    devices = None
    if launch.slurm:
        slurm.check(jobs, out, launch.slurm)
    elif jobs:
        devices = Devices(_visible_gpus(), jobs, launch.at_once)
    if launch.dry_run:
        with PROCESS_STATE:
            is_whole = try_plans([each.plan for each in planned if not each.finished])
        _print_plan(suite_plan, out, is_whole)
        return Leaderboard()

    log_count(len(planned), len(planned) - len(jobs))
    for each in planned:
        _write_job(each, out, ended_before)
        _update_finished_run(each)
    ended: dict[str, State] = {}
    if devices:
        ended = LocalRunner(jobs, out, devices, standby).run()
    elif jobs and launch.slurm:
        ids = slurm.submit(jobs, out, launch.slurm, suite.baseline, suite.metric, launch.shipped)
        if not launch.wait:
            log(f"Each job updates {out / 'leaderboard'}.{{md,html,json}} as it ends.")
            return Leaderboard()
        ended = slurm.follow(jobs, out, ids)

    names = _encoders_by_run_key(planned, ended)
    if shortcut and all(map(_has_known_inputs, planned)):
        stamp = shortcut.stamp(answers)  # First, so that a run which is deleted at any moment is missed by no check.
        if _are_all_there(planned, ended, out):
            shortcut.leave(Receipt(stamp, suite_plan.readings, answers, messages, len(planned), names))
    board = publish(out, suite, launch, names)
    failures = _failures(planned, ended, out)
    if failures:
        raise RunsFailed(board, failures)
    return board


def _write_job(planned: PlannedJob, out: Path, ended_before: set[str]) -> None:
    folder = JobFolder(out, planned.job.name)
    folder.write(planned.job)
    if planned.finished:
        folder.write(planned.finished)
    elif planned.job.name in ended_before:
        folder.clear_state()


def _update_finished_run(planned: PlannedJob) -> None:
    """Note the digest of a reused run's data, and the place that its split and the name that its encoder have now."""
    if planned.run is None:
        return
    folder, record, data_digest = planned.run
    RunFolder(folder).pin_data_digest(data_digest)
    record = note_place(planned.plan, folder, record)
    cell = planned.job.cell
    if cell and record.encoder.name != cell.encoder:
        write_record(replace(record, encoder=replace(record.encoder, name=cell.encoder)), folder)


def _visible_gpus() -> list[str]:
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def _print_plan(suite_plan: SuitePlan, out: Path, is_whole: bool) -> None:
    planned, unplanned, downloads, _ = suite_plan
    for line in downloads.lines():
        print(line)
    for each in planned:
        if each.finished:
            status = "done"
        elif JobFolder(out, each.job.name).log.is_file():
            status = "retry"
        else:
            status = "to run"
        devices = f" ({each.job.devices} devices)" if each.job.devices > 1 else ""
        print(printable(f"{status:7} {each.job.title}{devices}"))
    for title in unplanned:
        print(printable(f"{'fetch':7} {title}"))
    done = sum(each.finished is not None for each in planned)
    summary = "All encoders and datasets fit."
    if not is_whole:
        summary = f"All encoders fit, and so do {MAX_IMAGES:,} images of each split. `ge2ae check` reads the others."
    if unplanned:
        summary = "What is here fits. The runs marked `fetch` are checked once their data has been fetched."
    print(f"{summary} {done} done, {len(planned) - done + len(unplanned)} to run.")


def _encoders_by_run_key(planned: Sequence[PlannedJob], ended: Mapping[str, State]) -> dict[str, str]:
    """Return the name that this call gave to the encoder of each run."""
    names = {}
    for each in planned:
        state = each.finished or ended.get(each.job.name)
        if each.job.cell and state and state.status == "finished":
            names[state.run_key] = each.job.cell.encoder
    return names


def _has_known_inputs(planned: PlannedJob) -> bool:
    """Tell whether a job's plan rests on nothing but what a receipt shows to be unchanged."""
    plan = planned.plan
    if USER_CODE in plan.protocol or plan.config.get("load_from"):
        return False
    if plan.encoder is None:
        return True
    if plan.mode == "pretrain" or plan.encoder.architecture.user_function:
        return False
    source = str(plan.source)
    # A few of timm's weights come from elsewhere than the Hub.
    return source.startswith(RANDOM) or not is_on_hub(source) or plan.encoder.provenance.revision is not None


def _are_all_there(planned: Sequence[PlannedJob], ended: Mapping[str, State], out: Path) -> bool:
    """Tell whether each job has finished and still has its result."""
    runs = RunIndex(out)
    for each in planned:
        state = each.finished or ended.get(each.job.name)
        if state is None or state.status != "finished" or JobFolder(out, each.job.name).state() is None:
            return False
        has_no_run = each.job.widens or (each.plan.is_trial and state.score is None)
        if not (has_no_run or runs.is_whole(state.run_key, each.plan)):
            return False
    return True


def _failures(planned: Sequence[PlannedJob], ended: Mapping[str, State], out: Path) -> list[RunFailure]:
    failures = []
    for each in planned:
        state = ended.get(each.job.name)
        if state and state.status != "finished":
            log_file = JobFolder(out, each.job.name).log
            cause = state.cause or "It was stopped."
            failures.append(RunFailure(each.job.title, cause, log_file if log_file.is_file() else None))
    return failures
