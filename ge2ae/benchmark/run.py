"""One run from start to record. Every command that trains or tests comes through here."""

import copy
import uuid
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ge2ae.plugin
from ge2ae.compat.distributed import join_process_group

from mmengine import Config
from mmengine.dist import barrier, broadcast_object_list, is_main_process

from ge2ae.benchmark import weights
from ge2ae.benchmark.configs import write_config
from ge2ae.benchmark.plan import Plan
from ge2ae.benchmark.records import DatasetEntry, EncoderEntry, Record, read_record, write_record
from ge2ae.benchmark.run_folder import CONFIG_NAME, TEST_SETTINGS, RunFolder
from ge2ae.benchmark.tasks import PRETRAIN
from ge2ae.console import say
from ge2ae.data.options import dataset_name
from ge2ae.data.synthetic import is_synthetic
from ge2ae.encoders.file import FILE_NAME as ENCODER_NAME
from ge2ae.encoders.file import write_encoder
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.engine.devices import describe_hardware
from ge2ae.engine.launch_config import for_this_launch
from ge2ae.engine.runner import Ge2AERunner, read_checkpoint
from ge2ae.errors import UserError
from ge2ae.storage import fingerprint

CHECKPOINT_INPUTS = ("encoder", "encoder_name", "data_root", "data_options")
LIBRARIES = (
    "torch",
    "torchvision",
    "timm",
    "mmengine",
    "mmdet",
    "mmsegmentation",
    "mmpretrain",
    "numpy",
    "pillow",
)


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

    if checkpoint and _details(checkpoint).get("run_key") != plan.run_key:
        raise UserError(f"{checkpoint} is from another run. Resume it with the {CONFIG_NAME} of its own folder.")
    checkpoint = checkpoint or folder.last_checkpoint()
    runner = _start(plan, folder, plan.settings, launcher, train=True, validate=validate, checkpoint=checkpoint)
    layout = weights.encoder_layout(runner.bare_model, plan)
    runner.run_details = {
        "run_key": plan.run_key,
        **_what_weights_assume(plan),
        **layout,
        **{key: plan.config[key] for key in CHECKPOINT_INPUTS},
    }
    if checkpoint:
        say(f"Resuming from {checkpoint}.")
    elif plan.task.kind == PRETRAIN and plan.encoder:
        weights.load_decoders(runner.bare_model, plan.encoder)
    if runner.cfg.train_cfg:
        runner.train()
    scores = (runner.final.scores or runner.val()) if runner.cfg.get("val_cfg") else {}

    trained = weights.trained_encoder(runner.bare_model, layout, path)
    record = _record(plan, runner, scores, path, trained)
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
        _check_fit(plan, checkpoint)
    folder.check(TEST_SETTINGS, resume=True)
    runner = _start(plan, folder, TEST_SETTINGS, launcher, train=False, validate=True, checkpoint=checkpoint)
    if classifier:
        weights.load_classifier(runner.bare_model, classifier)
    record = replace(_record(plan, runner, runner.val(), path, None), mode="test")
    if is_main_process():
        write_record(record, path)
    barrier()
    return record


def inputs_of(checkpoint: Path) -> dict[str, Any]:
    """The encoder and data that a checkpoint of ours was trained with."""
    return {key: value for key, value in _details(checkpoint).items() if key in CHECKPOINT_INPUTS}


def _what_weights_assume(plan: Plan) -> dict[str, str]:
    """What a checkpoint's tensors do not show, and would be scored wrongly without."""
    encoder = plan.encoder and [asdict(plan.encoder.architecture), asdict(plan.encoder.normalization)]
    return {"classes": fingerprint(plan.dataset.classes), "kind_of_encoder": fingerprint(encoder)}


def _check_fit(plan: Plan, checkpoint: Path) -> None:
    details, cures = _details(checkpoint), {"classes": "data_root", "kind_of_encoder": "encoder"}
    for key, value in _what_weights_assume(plan).items():
        if details.get(key, value) != value:
            raise UserError(
                f"{checkpoint} was trained with the {key.replace('_', ' ')} of {details[cures[key]]}, which "
                f"{plan.config[cures[key]]} does not match. Use one that does."
            )


def _details(checkpoint: Path) -> dict[str, Any]:
    return read_checkpoint(str(checkpoint), "meta").get("meta", {}).get("ge2ae", {})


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
    if report := _load_report(runner):
        runner.logger.info(f"Load report: {report}")
        say(f"Loaded all {report['loaded']} tensors of {plan.source}; the backbone adds {len(report['added'])}.")
    barrier()  # Every rank has checked the folder before it changes.
    if is_main_process():
        folder.claim(settings)
        write_config(plan.config, folder.path / CONFIG_NAME)
    say(f"Log: {runner.logger.log_file}")
    return runner


def _load_report(runner: Ge2AERunner) -> dict[str, Any] | None:
    backbone = runner.bare_model.backbone
    return backbone.load_report() if hasattr(backbone, "load_report") else None


def _record(
    plan: Plan, runner: Ge2AERunner, scores: dict[str, Any], path: Path, trained: StoredEncoder | None
) -> Record:
    task, dataset, trains = plan.task, plan.dataset, bool(runner.cfg.train_cfg)
    if task.kind == PRETRAIN:
        encoder, name, source = trained, path.absolute().name, str(path / ENCODER_NAME)
    else:
        encoder, name, source = plan.encoder, plan.config.encoder_name, str(plan.source)
    assert encoder is not None
    train_loader = runner.train_dataloader if trains else getattr(runner._val_loop, "fit_dataloader", None)
    return Record(
        task=task.kind,
        mode="train",
        encoder=EncoderEntry(
            name=name,
            source=source,
            content_hash=encoder.content_hash,
            parameters=encoder.parameter_count,
            method=encoder.provenance.method,
            group=encoder.provenance.group or encoder.content_hash,
        ),
        dataset=DatasetEntry(
            name=dataset_name(dataset.root),
            fingerprint=dataset.fingerprint,
            synthetic=is_synthetic(dataset.root),
            classes=len(dataset.classes),
            train_split=dataset.train.name,
            train_size=len(train_loader.dataset) if train_loader else 0,
            eval_split=dataset.eval.name if dataset.eval else None,
            eval_size=len(runner.val_dataloader.dataset) if scores else 0,
        ),
        protocol_name=plan.config.get("protocol_name", "custom"),
        protocol_fingerprint=fingerprint(plan.protocol),
        run_key=plan.run_key,
        image_size=plan.image_size,
        pretrain_seed=encoder.provenance.seed,
        transfer_seed=plan.settings["seed"] if trains and task.kind != PRETRAIN else None,
        metrics={n: round(float(scores[key]) * task.to_percent, 4) for n, key in task.metrics.items() if key in scores},
        trained_steps=runner.iter // runner.accumulation if trains else 0,
        wall_seconds=round(runner.seconds, 1),
        hardware=describe_hardware(runner.world_size, runner.cfg.precision if trains else "fp32"),
        versions={"ge2ae": ge2ae.__version__, **{library: version(library) for library in LIBRARIES}},
        load_report=_load_report(runner),
    )
