"""What a finished run leaves: its record, its outcomes, its curves, and pictures of a few predictions."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import all_reduce
from mmengine.structures import BaseDataElement

from ge2ae.config.protocol import USER_CODE
from ge2ae.config.resolve import antialias_rule
from ge2ae.data.grouping.notes import count_leaked_images
from ge2ae.data.options import LISTED_SPLITS, dataset_name, format_value, with_splits_as_given
from ge2ae.data.synthetic import is_synthetic
from ge2ae.encoders.backbone import Ge2AEBackbone
from ge2ae.encoders.spec import ENCODER_NAME
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.engine.devices import device_name
from ge2ae.engine.runner import Ge2AERunner
from ge2ae.evaluation.cross_validation import FoldAssignment
from ge2ae.evaluation.heads import FittedHead
from ge2ae.evaluation.online import ONLINE_METRICS
from ge2ae.evaluation.probe import FrozenLoop
from ge2ae.records.outcomes import Outcome, Outcomes, write_outcomes
from ge2ae.records.predictions import write_predictions
from ge2ae.records.result import (
    CURVES_NAME,
    FORMAT_VERSION,
    MAX_SCORE,
    OUTCOMES_NAME,
    PERCENT,
    PREDICTIONS_NAME,
    ClassScores,
    DatasetEntry,
    EncoderEntry,
    Hardware,
    MetricInfo,
    Record,
    Tuning,
)
from ge2ae.runs.mistakes import Scored, keep_mistakes
from ge2ae.runs.plan import Plan
from ge2ae.runs.predictions import prediction_rows
from ge2ae.runs.samples import write_samples
from ge2ae.tasks import Metric, Task
from ge2ae.utils.cores import usable_cores
from ge2ae.utils.errors import DataError, format_list
from ge2ae.utils.logging import warn, warn_on_error
from ge2ae.utils.plugins import plugin_releases
from ge2ae.utils.storage import fingerprint, write_json
from ge2ae.utils.version import VERSION

#: The scores of more classes would be most of a record, and are left to its outcomes.
MAX_RECORDED_CLASSES = 200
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


def load_report(runner: Ge2AERunner) -> dict[str, Any] | None:
    """Return which tensors the backbone loaded and added, or `None` for a backbone that is not ours."""
    backbone = getattr(runner.bare_model, "backbone", None)
    return backbone.load_report() if isinstance(backbone, Ge2AEBackbone) else None


def make_record(
    plan: Plan, runner: Ge2AERunner, scores: Mapping[str, object], path: Path, trained: StoredEncoder | None
) -> Record:
    """Build the record of a run that has ended. Every rank must call it.

    Args:
        plan: The run.
        runner: Its runner, which only evaluates in a test.
        scores: What the evaluator gave, or nothing for a run without validation.
        path: The run's folder.
        trained: The encoder that it trained, if any.
    """
    task = plan.task
    encoder = trained if plan.mode == "pretrain" else plan.encoder
    assert encoder is not None
    has_trained = bool(runner.cfg.train_cfg)
    probe = runner._val_loop if isinstance(runner._val_loop, FrozenLoop) else None
    if has_trained:
        train_loader = runner.train_dataloader
        precision = runner.cfg.precision
    else:
        train_loader = getattr(runner._val_loop, "fit_dataloader", None)
        precision = probe.precision if probe else "fp32"
    train_size = 0
    if probe:
        train_size = probe.train_size
    elif train_loader:
        train_size = len(train_loader.dataset)

    metrics = _metrics(task, plan.metric_names, scores)
    return Record(
        task=task.kind,
        mode="trial" if plan.is_trial else "train",
        encoder=_encoder_entry(plan, encoder, path),
        dataset=_dataset_entry(plan, runner, train_size, is_scored=bool(scores)),
        protocol_name=plan.protocol_name,
        protocol_fingerprint=fingerprint(plan.protocol),
        run_key=plan.run_key,
        image_size=plan.image_size,
        pretrain_seed=encoder.provenance.seed,
        transfer_seed=plan.transfer_seed if has_trained or probe else None,
        metrics=metrics,
        metric_info={
            name: MetricInfo(task.metrics[name].unit, task.metrics[name].higher_is_better) for name in metrics
        },
        trained_steps=runner.iter // runner.accumulation if has_trained else 0,
        wall_seconds=round(runner.seconds + (probe.seconds_saved if probe else 0), 1),
        hardware=Hardware(device_name(), runner.world_size, usable_cores(), precision),
        versions={"ge2ae": VERSION, **_library_versions()} | plugin_releases(),
        load_report=load_report(runner),
        tuning=_tuning(plan, runner),
        layer_choice=probe.layers.choice if probe else None,
        skipped_images=_skipped_images(train_loader.dataset) if train_loader else 0,
        protocol_changes=plan.changes,
        adjustments=plan.adjustments,
        cautions=[*plan.cautions, *_head_cautions(runner)],
        user_code=plan.protocol.get(USER_CODE),
        finished_at=time.time(),
        fit=plan.fit,
    )


@cache
def _library_versions() -> dict[str, str]:
    return {library: version(library) for library in LIBRARIES}


def _encoder_entry(plan: Plan, encoder: StoredEncoder, path: Path) -> EncoderEntry:
    if plan.mode == "pretrain":
        name = plan.config.encoder_name or path.absolute().name
        source = str(path / ENCODER_NAME)
    else:
        name = plan.config.encoder_name
        source = str(plan.source)
    return EncoderEntry(
        name=name,
        source=source,
        content_hash=encoder.content_hash,
        parameters=encoder.parameter_count,
        method=encoder.provenance.method,
        group=encoder.group,
        guesses=_guesses(plan),
        options=plan.encoder.options if plan.encoder else {},
        licence=encoder.provenance.licence,
        revision=encoder.provenance.revision,
        base=encoder.provenance.base,
        reading=encoder.reading if plan.uses_own_processor else None,
    )


def _guesses(plan: Plan) -> dict[str, str]:
    """Return what was guessed of the encoder, with the resampling that this run gives it."""
    if plan.encoder is None:
        return {}
    backbone = plan.config.model.get("backbone") or {}
    return dict(plan.encoder.resampling(backbone.get("antialias", antialias_rule(plan.encoder))).guesses)


def _dataset_entry(plan: Plan, runner: Ge2AERunner, train_size: int, is_scored: bool) -> DatasetEntry:
    dataset = plan.dataset
    options = with_splits_as_given(plan.config.get("data_options") or {})
    return DatasetEntry(
        name=dataset_name(dataset.root),
        fingerprint=dataset.fingerprint,
        synthetic=is_synthetic(dataset.root),
        classes=len(dataset.classes),
        train_split=dataset.train.name,
        train_size=0 if dataset.fits_nothing else train_size,
        eval_split=dataset.eval.name if dataset.eval else None,
        eval_size=len(runner.val_dataloader.dataset) if is_scored else 0,
        digest=dataset.digest,
        unused_files=sum(plan.audit.unused.values()),
        duplicate_images=len(plan.audit.duplicates),
        notes=plan.notes,
        bits=dataset.decoding.bits if dataset.image_stats["peak"].any() else None,
        background=dataset.decoding.background,
        options={key: format_value(value) for key, value in options.items() if key != LISTED_SPLITS},
        origin=plan.data_origin,
        groups=int(FoldAssignment.of(runner.val_dataloader, plan.inputs).groups.max()) + 1 if is_scored else None,
        leaked_images=count_leaked_images(dataset) if dataset.eval else None,
        cautions=plan.data_cautions,
        folder=fingerprint(plan.data_place),
        source=dataset.source,
    )


def _metrics(task: Task, names: Sequence[str], scores: Mapping[str, Any]) -> dict[str, float]:
    """Turn the evaluator's scores into the record's, and refuse any that is not valid."""
    wanted = {name: task.metrics[name] for name in names}
    metrics = {name: float(scores[each.key]) * each.scale for name, each in wanted.items() if each.key in scores}
    if scores and not metrics:
        warn(
            f"Warning: the task records {format_list(each.key for each in wanted.values())}, "
            f"and the evaluator gives {format_list(scores, 20)}."
        )
    invalid = [f"{name} is {score:g}" for name, score in metrics.items() if not _is_valid(score, wanted[name])]
    if invalid:
        raise DataError(
            f"No score is recorded, since {format_list(invalid)}. See that the scored images have labels, "
            "also if val_dataloader.dataset.limit takes only some of them."
        )
    if task.decimals is None:
        return metrics
    return {
        name: round(score, task.decimals) if wanted[name].unit == PERCENT else score for name, score in metrics.items()
    }


def _is_valid(score: float, metric: Metric) -> bool:
    # pycocotools gives -1, and mmseg NaN, where there is nothing to score. An accuracy in fp32 may pass 100 by a hair.
    return 0 <= score < 100.001 if metric.unit == PERCENT else abs(score) <= MAX_SCORE


def _tuning(plan: Plan, runner: Ge2AERunner) -> Tuning | None:
    """Return the setting that a sweep or a probe's head chose on held-out images, with all that it tried."""
    sweep = plan.config.get("tuning") or {}
    if "scores" in sweep:
        rates = sweep.get("rates", plan.config.swept_rates)
        return Tuning("base learning rate", list(rates), list(sweep["scores"]), sweep["rate"])
    for head in runner.bare_model.children():
        if isinstance(head, FittedHead) and head.candidate_scores:
            return Tuning(head.setting, list(head.candidates), list(head.candidate_scores), head.chosen)
    return None


def _head_cautions(runner: Ge2AERunner) -> list[str]:
    heads = (each for each in runner.bare_model.children() if isinstance(each, FittedHead))
    return [caution for head in heads for caution in head.cautions]


def _skipped_images(dataset: object) -> int:
    """Count the training images that any rank could not read."""
    unreadable = getattr(dataset, "unreadable", torch.zeros(1)).int()
    all_reduce(unreadable, "max")
    return int(unreadable.sum())


def class_scores(plan: Plan, per_image: Sequence[Outcome]) -> ClassScores | None:
    """Compute each class's score from the outcomes, or return `None` if the record is to have none."""
    names = list(plan.dataset.classes)
    if not 0 < len(names) <= MAX_RECORDED_CLASSES:
        return None
    rescore = plan.task.load_rescoring()
    if rescore is None:
        return None
    measures = {}
    for measure, scores in rescore(Outcomes.of(per_image)).classes.items():
        rounded = [None if math.isnan(score) else round(float(score), 4) for score in scores]
        measures[measure] = rounded + [None] * (len(names) - len(scores))
    return ClassScores(names, measures) if measures else None


def write_run_outcomes(plan: Plan, runner: Ge2AERunner, per_image: Sequence[Outcome], folder: Path) -> None:
    """Write the outcome of each scored image, as arrays and as a table. A failure costs only a warning."""
    with warn_on_error(OUTCOMES_NAME):
        assignment = FoldAssignment.of(runner.val_dataloader, plan.inputs)
        outcomes = Outcomes.of(per_image, plan.dataset.classes)
        write_outcomes(replace(outcomes, groups=assignment.groups, folds=assignment.folds), folder / OUTCOMES_NAME)
    with warn_on_error(PREDICTIONS_NAME):
        write_predictions(prediction_rows(plan, runner, per_image), folder)


def write_visualizations(
    plan: Plan, runner: Ge2AERunner, predictions: dict[int, BaseDataElement], scored: Scored, folder: Path
) -> None:
    """Write the training curves, and pictures of the `predictions` and the mistakes. A failure costs only a warning."""
    with warn_on_error(CURVES_NAME):
        _write_curves(plan.task, runner.history.curves, folder)
    with warn_on_error("the drawing of predictions"):
        write_samples(plan, runner, predictions, folder)
    with warn_on_error("the gallery of mistakes"):
        keep_mistakes(plan, runner, scored, folder)


def _write_curves(task: Task, measured: dict[str, list[list[float]]], folder: Path) -> None:
    if "loss" not in measured:
        return
    curves = {name: measured[name] for name in ("loss", *ONLINE_METRICS) if name in measured}
    for name, metric in task.metrics.items():
        curves[name] = [[step, float(f"{score * metric.scale:.4g}")] for step, score in measured.get(metric.key, [])]
    write_json(folder / CURVES_NAME, {"format_version": FORMAT_VERSION, "curves": curves}, indent=None)
