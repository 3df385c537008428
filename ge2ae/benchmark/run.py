"""One run from start to record. Every command that trains or tests comes through here."""

import copy
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from ge2ae.compat.distributed import join_process_group

from mmengine import Config
from mmengine.dist import barrier, broadcast_object_list, is_main_process

from ge2ae.benchmark import checkpoints, weights
from ge2ae.benchmark.configs import write_config
from ge2ae.benchmark.plan import Plan
from ge2ae.benchmark.recording import load_report, make_record
from ge2ae.benchmark.records import Record, read_record, write_record
from ge2ae.benchmark.run_folder import CONFIG_NAME, TEST_SETTINGS, RunFolder
from ge2ae.benchmark.tasks import PRETRAIN
from ge2ae.console import say
from ge2ae.data.options import dataset_name
from ge2ae.encoders.file import FILE_NAME as ENCODER_NAME
from ge2ae.encoders.file import write_encoder
from ge2ae.engine.launch_config import for_this_launch
from ge2ae.engine.runner import Ge2AERunner
from ge2ae.errors import UserError


def train(
    plan: Plan,
    path: Path,
    resume: bool = False,
    launcher: str = "none",
    validate: bool = True,
    checkpoint: Path | None = None,
) -> Record:
    """With `resume`, go on from `checkpoint`, or else from the folder's last one."""
    plan.check_can_train()
    folder = RunFolder(path)
    join_process_group(launcher)
    folder.check(plan.settings, resume)
    finished = [read_record(folder.record_file) if folder.record_file.is_file() else None]
    broadcast_object_list(finished)
    if finished[0] and (finished[0].metrics or not validate or not plan.task.metrics):
        say(f"{path} is finished already.")
        return finished[0]

    if checkpoint:
        checkpoints.check_same_run(plan, checkpoint)
    checkpoint = checkpoint or folder.last_checkpoint()
    runner = _start(plan, folder, plan.settings, launcher, train=True, validate=validate, checkpoint=checkpoint)
    layout = weights.encoder_layout(runner.bare_model, plan)
    runner.run_details = checkpoints.details_to_store(plan) | layout
    if checkpoint:
        say(f"Resuming from {checkpoint}.")
    elif plan.task.kind == PRETRAIN and plan.encoder:
        weights.load_decoders(runner.bare_model, plan.encoder)
    if runner.cfg.train_cfg:
        runner.train()
    scores = (runner.final.scores or runner.val()) if runner.cfg.get("val_cfg") else {}

    trained = weights.trained_encoder(runner.bare_model, layout, path)
    record = make_record(plan, runner, scores, path, trained)
    if is_main_process():
        if trained:
            write_encoder(trained, path / ENCODER_NAME)
        write_record(record, path)
    barrier()
    return record


def test(plan: Plan, path: Path, checkpoint: Path | None, launcher: str = "none") -> Record:
    """Score a checkpoint, or else the encoder's own classifier."""
    if not plan.task.metrics:
        raise UserError(f"{plan.task.kind} has no score. Try its encoder with `ge2ae benchmark`.")
    folder, classifier = RunFolder(path), None
    if folder.holds_training():
        folder = RunFolder(path := path / "test")
    join_process_group(launcher)
    if checkpoint is None and plan.config.get("train_cfg"):
        classifier = weights.own_classifier(plan)
        plan = replace(plan, config=copy.deepcopy(plan.config))
        plan.config.model.backbone.output = classifier.settings["output"]
    elif not plan.config.get("train_cfg"):
        plan.check_can_train()
    if checkpoint:
        checkpoints.check_fit(plan, checkpoint)
    folder.check(TEST_SETTINGS, resume=True)
    runner = _start(plan, folder, TEST_SETTINGS, launcher, train=False, validate=True, checkpoint=checkpoint)
    if classifier:
        weights.load_classifier(runner.bare_model, classifier)
    record = replace(make_record(plan, runner, runner.val(), path, None), mode="test")
    if is_main_process():
        write_record(record, path)
    barrier()
    return record


def build_runner(
    config: Config, path: Path, launcher: str, train: bool, validate: bool, checkpoint: Path | None
) -> Ge2AERunner:
    cfg = for_this_launch(config, train)
    # mmengine finds loggers and scopes by name, so runs that share a process need names of their own.
    cfg.update(work_dir=str(path), launcher=launcher, experiment_name=f"{path.name}-{uuid.uuid4().hex[:6]}")
    cfg.resume = train and checkpoint is not None
    if checkpoint:
        cfg.load_from = str(checkpoint)
    if not validate:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    return Ge2AERunner.from_cfg(cfg)


def _start(plan: Plan, folder: RunFolder, settings: dict[str, Any], launcher: str, **launch: Any) -> Ge2AERunner:
    dataset = plan.dataset
    splits = [f"{len(split.samples)} images ({split.name})" for split in (dataset.train, dataset.eval) if split]
    classes = f", {len(dataset.classes)} classes" if dataset.classes else ""
    say(f"{plan.task.kind} on {dataset_name(dataset.root)} at {plan.image_size} px: {' and '.join(splits)}{classes}.")
    for note in dataset.notes:
        say(note)
    runner = build_runner(plan.config, folder.path, launcher, **launch)
    if report := load_report(runner):
        runner.logger.info(f"Load report: {report}")
        say(f"Loaded all {report['loaded']} tensors of {plan.source}; the backbone adds {len(report['added'])}.")
    barrier()  # Every rank has checked the folder before it changes.
    if is_main_process():
        folder.claim(settings)
        write_config(plan.config, folder.path / CONFIG_NAME)
    say(f"Log: {runner.logger.log_file}")
    return runner
