"""From a finished run to its record."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import ge2ae
from ge2ae.benchmark.plan import Plan
from ge2ae.benchmark.records import DatasetEntry, EncoderEntry, Record
from ge2ae.benchmark.tasks import PRETRAIN
from ge2ae.data.options import dataset_name
from ge2ae.data.synthetic import is_synthetic
from ge2ae.encoders.file import FILE_NAME as ENCODER_NAME
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.engine.devices import describe_hardware
from ge2ae.engine.runner import Ge2AERunner
from ge2ae.storage import fingerprint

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
    backbone = runner.bare_model.backbone
    return backbone.load_report() if hasattr(backbone, "load_report") else None


def make_record(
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
        load_report=load_report(runner),
    )
