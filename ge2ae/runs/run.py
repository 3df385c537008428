"""One run from start to record. Every command that trains or tests comes through here."""

import uuid
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ge2ae.compat.distributed import dist_timeout, join_process_group

from mmengine import Config
from mmengine.model import BaseModel

from ge2ae.config.keys import check_keys, explain_unknown_keys
from ge2ae.config.loading import write_config
from ge2ae.config.resolve import antialias_rule
from ge2ae.config.task_options import class_subset
from ge2ae.data.image_cache import caching_images_meanwhile
from ge2ae.data.options import dataset_name
from ge2ae.encoders.file import write_encoder
from ge2ae.encoders.spec import ENCODER_NAME
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.engine.checkpoint import newest_valid_checkpoint
from ge2ae.engine.dist import run_on_rank_zero, share_failures
from ge2ae.engine.hooks.recording import OutcomesHook, SamplesHook, Throughput
from ge2ae.engine.inputs import OpenInputs
from ge2ae.engine.launch import launch_config
from ge2ae.engine.options import OnlineEvalOptions
from ge2ae.engine.runner import Ge2AERunner
from ge2ae.evaluation.class_subset import ClassSubsetHook
from ge2ae.evaluation.online import OnlineEvalHook
from ge2ae.evaluation.probe import FrozenLoop, SharedFeatures
from ge2ae.records.result import CONFIG_NAME, Record, write_record
from ge2ae.runs import checkpoints
from ge2ae.runs.fits import StoredFit, note_place
from ge2ae.runs.folder import TEST_SETTINGS, RunFolder
from ge2ae.runs.latency import with_latency
from ge2ae.runs.mistakes import MarkKeeper
from ge2ae.runs.model_file import unstored_state, write_model
from ge2ae.runs.outputs import class_scores, load_report, make_record, write_run_outcomes, write_visualizations
from ge2ae.runs.plan import Plan
from ge2ae.runs.resume import plan_of_checkpoint, plan_of_folder
from ge2ae.runs.testing.scoring import Scoring
from ge2ae.tasks.behaviours.base import Behaviour
from ge2ae.utils.launcher import Launcher
from ge2ae.utils.logging import log, log_about_run, warn, warn_on_error


@share_failures()
def train(
    plan: Plan,
    path: Path,
    resume: bool = False,
    launcher: Launcher = "none",
    validate: bool = True,
    checkpoint: Path | None = None,
    wait: bool = False,
    features: Path | SharedFeatures | None = None,
    fit: StoredFit | None = None,
) -> Record:
    """Train a model or fit a probe, score it, and write the run's folder.

    Args:
        plan: The run.
        path: Its folder.
        resume: Whether to go on if the folder holds this run already. A finished one only returns its record.
        launcher: How the ranks were started, as mmengine names it.
        validate: Whether to score the model.
        checkpoint: The checkpoint to go on from, in place of the folder's last one.
        wait: Whether to wait for a folder that another process uses.
        features: Where probes share the features of their frozen encoder.
        fit: A finished run on another split. Its model is scored, in place of the same fit once more.
    """
    plan.check_can_train()
    plan.code.check_is_loaded()
    check_keys(plan.config)
    folder = RunFolder(path)
    behaviour = plan.task.load_behaviour()
    join_process_group(launcher, dist_timeout(plan.config))
    plan = plan_of_checkpoint(plan, checkpoint) if checkpoint else plan_of_folder(plan, folder)
    run_on_rank_zero(lambda: plan.audit.check(duplicates=not plan.is_trial))
    with ExitStack() as stack, explain_unknown_keys():
        opened = folder.opened(plan.settings, resume=resume, wait=wait, digest=plan.dataset.digest)
        finished = run_on_rank_zero(lambda: stack.enter_context(opened))
        if finished and (finished.metrics or not validate or not plan.task.metrics):
            log(f"{path} is finished already.")
            return run_on_rank_zero(lambda: note_place(plan, path, finished))

        stack.enter_context(caching_images_meanwhile(path))
        checkpoint = checkpoint or run_on_rank_zero(lambda: newest_valid_checkpoint(path))
        if checkpoint:
            run_on_rank_zero(lambda: checkpoints.check_same_run(plan, checkpoint))
            fit = None
        weights = fit.checkpoint if fit else checkpoint
        has_loop = validate or "fit_dataloader" in (plan.config.get("val_cfg") or {})  # That loop fits a probe.
        runner = _start(plan, folder, plan.settings, launcher, train=not fit, validate=has_loop, checkpoint=weights)
        if has_loop and not validate and isinstance(runner.val_loop, FrozenLoop):
            runner.val_loop.skip_scoring()
        if checkpoint:
            log(f"Resuming from {checkpoint}.")
        else:
            behaviour.start(runner.bare_model, plan)
        if features and plan.mode == "probe" and isinstance(runner.val_loop, FrozenLoop):
            loop = runner.val_loop
            loop.shared = features if isinstance(features, SharedFeatures) else SharedFeatures(features)
            loop.model_key = plan.feature_key
        if fit and not fit.restore(runner, plan):
            fit = None
        return _run_and_record(plan, behaviour, runner, path, fit)


@share_failures()
def test(scoring: Scoring, path: Path, launcher: Launcher = "none") -> Record:
    """Score weights that are trained already, and write a record with the outcomes and pictures of a run.

    Args:
        scoring: The weights and the data.
        path: The folder for the record. That of an earlier test is replaced.
        launcher: How the ranks were started, as mmengine names it.
    """
    plan = scoring.plan
    check_keys(plan.config)
    join_process_group(launcher, dist_timeout(plan.config))
    run_on_rank_zero(lambda: plan.audit.check())
    folder = RunFolder(path)
    with ExitStack() as stack, explain_unknown_keys():
        run_on_rank_zero(lambda: stack.enter_context(folder.opened(TEST_SETTINGS, resume=True)))
        launch = {"train": False, "validate": True, "checkpoint": scoring.checkpoint}
        runner = _start(plan, folder, TEST_SETTINGS, launcher, **launch)
        if scoring.load:
            scoring.load(runner)
        return _run_and_record(plan, plan.task.load_behaviour(), runner, path, test=scoring)


def build_runner(
    config: Config,
    path: Path,
    launcher: Launcher,
    train: bool,
    validate: bool,
    checkpoint: Path | None,
    inputs: OpenInputs | None = None,
) -> Ge2AERunner:
    """Build the runner of one launch. It resumes from `checkpoint` if it trains, and otherwise loads the weights."""
    cfg = launch_config(config, train)
    cfg.work_dir = str(path)
    cfg.launcher = launcher
    # mmengine finds loggers and scopes by name, so runs that share a process need names of their own.
    cfg.experiment_name = f"{path.name}-{uuid.uuid4().hex[:6]}"
    cfg.resume = train and checkpoint is not None
    if checkpoint:
        cfg.load_from = str(checkpoint)
    if not validate:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    return Ge2AERunner.from_cfg(cfg, inputs)


def _start(plan: Plan, folder: RunFolder, settings: dict[str, Any], launcher: Launcher, **launch: Any) -> Ge2AERunner:
    """Announce the run, build its runner, and claim the folder once that has worked."""
    _log_plan(plan)
    runner = build_runner(plan.config, folder.path, launcher, **launch, inputs=plan.inputs)
    if plan.dataset.options.eval_classes and (classes := class_subset(plan.config, plan.dataset)):
        runner.register_hook(ClassSubsetHook(classes, len(plan.dataset.classes)))
    if report := load_report(runner):
        runner.logger.info(f"Load report: {report}")
        if launch["train"]:  # Otherwise trained weights are loaded over these.
            log_about_run(_describe_loading(plan, report["loaded"], len(report["added"])))
    run_on_rank_zero(lambda: folder.claim(settings))
    run_on_rank_zero(lambda: write_config(plan.config, folder.path / CONFIG_NAME))
    log_about_run(f"Log: {runner.logger.log_file}")
    return runner


def _log_plan(plan: Plan) -> None:
    name = dataset_name(plan.dataset.root)
    log_about_run(f"{plan.task.kind} on {name} at {plan.image_size} px: {plan.dataset.summary}.")
    for note in plan.notes:
        log(note)
    for caution in plan.data_cautions:
        warn(f"Caution: {caution}")
    for caution in plan.cautions:
        warn(f"About the encoder: {caution}")
    if adjustments := [f"{key}={value}" for key, value in plan.adjustments.items()]:
        log_about_run(f"Set for this encoder and data: {', '.join(adjustments)}.")
    if limits := [f"{key}={count}" for key, count in plan.protocol.items() if key.endswith("dataset.limit") and count]:
        log(f"This run uses at most: {', '.join(limits)}.")


def _describe_loading(plan: Plan, loaded: int, added: int) -> str:
    if plan.encoder and plan.encoder.provenance.method == "untrained":
        return f"The encoder {plan.source} has random weights."
    more = f" The task adds {added} untrained ones to it." if added else ""
    return f"Loaded all {loaded} tensors of {plan.source}.{more}"


def _run_and_record(
    plan: Plan,
    behaviour: Behaviour,
    runner: Ge2AERunner,
    path: Path,
    fit: StoredFit | None = None,
    test: Scoring | None = None,
) -> Record:
    model = runner.bare_model
    unstored = unstored_state(model)
    runner.run_details = checkpoints.checkpoint_metadata(plan)
    if layout := behaviour.encoder_layout(model, plan):
        runner.run_details |= layout.for_checkpoints()

    samples = SamplesHook()
    marks = MarkKeeper(plan.task)
    outcomes = OutcomesHook(behaviour.outcome, marks.add)
    hooks = list(behaviour.hooks(model))
    if not plan.is_trial:
        hooks += [samples, outcomes]
    if plan.mode == "pretrain":
        hooks.append(_online_eval_hook(plan, behaviour, model))
    for hook in hooks:
        runner.register_hook(hook)

    throughput = Throughput()
    timed_module = getattr(model, "backbone", None) if plan.task.metrics else None
    with throughput.timing(timed_module):
        scores = behaviour.run(runner)

    trained = None if test else behaviour.trained_encoder(model, plan)
    record = make_record(plan, runner, scores, path, trained)
    if fit:
        record = fit.completed(record)
        runner.history.curves = fit.curves()
    if test:
        record = replace(test.complete(record) if test.complete else record, mode="test", fit=None)
    for caution in record.cautions[len(plan.cautions) :]:  # The plan's were shown at the start.
        warn(f"Caution: {caution}")
    per_image = outcomes.from_all_ranks(runner)
    scored = marks.from_all_ranks(per_image)
    record = replace(record, images_per_second=throughput.images_per_second)
    record = run_on_rank_zero(lambda: with_latency(record, timed_module, plan))
    if per_image:
        with warn_on_error("the score of each class"):
            record = replace(record, class_scores=class_scores(plan, per_image))

    def write() -> None:
        if trained:
            write_encoder(trained, path / ENCODER_NAME)
        if plan.task.metrics and not (plan.is_trial or test) and (runner.cfg.get("val_cfg") or plan.mode == "train"):
            write_model(model, plan, path, is_whole=unstored_state(model) == unstored)
        if per_image:
            write_run_outcomes(plan, runner, per_image, path)
        write_visualizations(plan, runner, samples.predictions, scored, path)
        write_record(record, path)  # Last, since it marks the run as finished.

    run_on_rank_zero(write)
    return record


def _online_eval_hook(plan: Plan, behaviour: Behaviour, model: BaseModel) -> OnlineEvalHook:
    def current_encoder() -> StoredEncoder:
        """Return the encoder so far, as a probe would read it."""
        encoder = behaviour.trained_encoder(model, plan)
        assert encoder is not None
        return encoder.resampling(antialias_rule(encoder))

    return OnlineEvalHook(OnlineEvalOptions.of(plan.config), current_encoder, plan.dataset, plan.image_size)
