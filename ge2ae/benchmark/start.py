"""The start of a benchmark: refuse what is plainly wrong, and only then import OpenMMLab and run."""

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from ge2ae.benchmark.announcement import announcement
from ge2ae.benchmark.executors.process import new_standby
from ge2ae.benchmark.executors.standby import standing_by
from ge2ae.benchmark.options import LaunchOptions
from ge2ae.benchmark.results import check_baseline
from ge2ae.benchmark.shortcut import Shortcut
from ge2ae.benchmark.suite import Suite, add_encoders
from ge2ae.data.options import check_data
from ge2ae.leaderboard.leaderboard import Leaderboard
from ge2ae.records.job import IN_USE_LOCK, JOBS
from ge2ae.tasks import find_task
from ge2ae.tasks.methods import DEFAULT_METHOD, find_method
from ge2ae.utils.errors import ConfigError, UserError, format_list
from ge2ae.utils.imports import import_openmmlab, importing
from ge2ae.utils.launcher import JOB_VARIABLE, default_launcher
from ge2ae.utils.locks import PROCESS_STATE, shared_lock
from ge2ae.utils.logging import log


def start_benchmark(
    suite: Suite,
    encoders: object,
    encoder_options: Mapping[str, object] | Iterable[str],
    out: Path,
    launch: LaunchOptions,
) -> Leaderboard:
    """Add the encoders to the suite, check it, and run it. See `ge2ae.evaluate`."""
    if default_launcher() != "none":
        raise UserError("A benchmark starts its own processes. Run it once, with --devices N for each run.")
    if JOB_VARIABLE in os.environ:
        raise UserError("A benchmark's job has imported a file that calls evaluate. Give py: functions their own file.")
    with PROCESS_STATE:
        add_encoders(suite, encoders, encoder_options, out)
        suite.check()
        shortcut = Shortcut(suite, out, launch, _configs(suite))
        if not shortcut.is_promising:
            _preflight(suite, launch.overrides)
    for line in announcement(suite):
        log(line)

    with _in_use(out, launch):
        if shortcut.is_promising:
            with PROCESS_STATE:
                if board := shortcut.take():
                    return board
                _preflight(suite, launch.overrides)
        return _plan_and_run(suite, out, launch, shortcut)


def _plan_and_run(suite: Suite, out: Path, launch: LaunchOptions, shortcut: Shortcut) -> Leaderboard:
    runs_here = launch.slurm is None and not launch.dry_run
    is_one_process = launch.devices == 1 and launch.at_once in (None, 1)
    with standing_by(new_standby() if runs_here and is_one_process else None) as standby:
        with PROCESS_STATE:
            import_openmmlab()
            with importing():
                from ge2ae.benchmark.run import run_benchmark

        return run_benchmark(suite, out, launch, standby, shortcut)


def _in_use(out: Path, launch: LaunchOptions) -> AbstractContextManager[None]:
    """Keep `ge2ae clean` from removing a run that this benchmark reuses. A new folder has only its jobs' locks."""
    return shared_lock(out / IN_USE_LOCK) if (out / JOBS).is_dir() and not launch.dry_run else nullcontext()


@importing()
def _preflight(suite: Suite, overrides: Mapping[str, object]) -> None:
    """Refuse the mistakes that need no model, as `config.preflight` does for a single run."""
    from ge2ae.config.preflight import check_overrides

    configs = _configs(suite)
    metrics = dict.fromkeys(name for step in suite.tasks for name in find_task(step.kind).metrics)
    if suite.metric and suite.metric not in metrics:
        raise ConfigError(f"No task here has the metric {suite.metric!r}. Choose from: {format_list(metrics, 20)}.")
    check_overrides(configs, overrides)
    for step in suite.pretrain:
        check_data(suite.root(step), step.data_options)
    for task in suite.tasks:
        check_data(suite.root(task), task.data_options, find_task(task.kind).labels)
    for spec in suite.encoder_specs():
        if not suite.is_twin(spec):
            spec.check_exists()
    names = [step.name for step in suite.pretrain] + [spec.name for spec in suite.encoder_specs()]
    check_baseline(suite.baseline, dict.fromkeys(names))


def _configs(suite: Suite) -> list[str | Path]:
    """List the config files that the suite's steps read."""
    configs: list[str | Path] = [
        step.config or find_method(step.method or DEFAULT_METHOD).config for step in suite.pretrain
    ]
    for step in suite.tasks:
        task = find_task(step.kind)
        if task.presets:
            configs.append(step.config or task.preset(suite.preset))
            if suite.preset == "smoke":
                configs.append(task.preset("smoke"))
    return configs
