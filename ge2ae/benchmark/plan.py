"""A recipe applied to an encoder and a data set: all that can be known, and checked, before a run starts."""

import copy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mmengine import Config

from ge2ae.benchmark import placeholders
from ge2ae.benchmark.tasks import PRETRAIN, Task, find_task
from ge2ae.benchmark.values import run_values
from ge2ae.data.dataset import Dataset
from ge2ae.data.options import DataOptions
from ge2ae.data.reading import read_dataset
from ge2ae.encoders.sources import absolute_source, open_encoder, split_name
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.errors import UserError
from ge2ae.storage import fingerprint

#: The user's own text and a sweep's outcome, in which nothing is a placeholder.
INPUTS = ("encoder", "encoder_name", "data_root", "data_options", "work_dir", "tuning")
#: What says where, how fast or how loudly a run goes, and so is no part of its protocol.
OPERATIONAL_SECTIONS = (
    *("launcher", "resume", "precision", "verbose", "log_level", "log_processor", "default_hooks"),
    *("visualizer", "vis_backends", "env_cfg", "custom_imports", "randomness", "log_to"),
)
OPERATIONAL_ENDINGS = (
    *("_dataloader.batch_size", ".num_workers", ".persistent_workers", ".pin_memory", ".prefetch_factor"),
    *(".checkpointing", ".fused", ".val_interval", ".val_begin"),
)


@dataclass(frozen=True)
class Plan:
    task: Task
    #: Resolved, and valid for any number of devices.
    config: Config
    dataset: Dataset
    encoder: StoredEncoder | None
    #: The encoder as the user named it.
    source: str | None
    image_size: int
    #: The recipe before an encoder is applied. It decides what is ranked together.
    protocol: dict[str, Any]
    #: All that makes this run itself. It decides what is reused or resumed.
    settings: dict[str, Any]

    @property
    def run_key(self) -> str:
        return fingerprint(self.settings)

    @property
    def protocol_name(self) -> str:
        swept = "swept_rates" in self.config or isinstance(self.config.model.get("head", {}).get("l2"), list)
        return self.config.get("protocol_name", "custom") + ", tuned" * swept

    @property
    def is_trial(self) -> bool:
        return bool((self.config.get("tuning") or {}).get("trial"))

    @property
    def transfer_seed(self) -> int | None:
        return self.settings["seed"] if self.config.get("train_cfg") and self.task.kind != PRETRAIN else None

    def feature_files(self, folder: Path) -> tuple[Path, Path]:
        """For a probe: named by all that decides the features of the training split, and those of the other."""
        model = self.config.model
        shared = [self.settings["encoder"], self.settings["data"], {**model.backbone, "encoder": None}]
        train, evaluation = (
            fingerprint([*shared, model.data_preprocessor, {**loader.dataset, "root": None, "options": None}])
            for loader in (self.config.val_cfg.fit_dataloader, self.config.val_dataloader)
        )
        return folder / f"{train}.safetensors", folder / f"{evaluation}.safetensors"

    def check_can_train(self) -> None:
        if not self.dataset.train.samples:
            raise UserError(f"{self.dataset.root} has no usable training images, so it serves only `ge2ae test`.")


def plan_run(recipe: Config, encoder: StoredEncoder | None = None, dataset: Dataset | None = None) -> Plan:
    """`encoder` and `dataset`, if given, are those that the recipe names, already read."""
    task, config = find_task(recipe.task), copy.deepcopy(recipe.to_dict())
    inputs = {key: config.pop(key, None) for key in INPUTS}
    name, source = split_name(inputs["encoder"]) if inputs["encoder"] else (None, None)
    if source is None and task.kind != PRETRAIN:
        raise UserError(f"The {task.kind} task needs an encoder. Add --encoder FILE, or --encoder random:base.")
    if not inputs["data_root"]:
        raise UserError("No data is named. Add --data-root DIR.")
    options = inputs["data_options"] or {}
    if source is not None:
        encoder = encoder or open_encoder(source)
    dataset = dataset or read_dataset(task.labels, inputs["data_root"], options)

    protocol = {key: value for key, value in placeholders.leaves(config) if not _is_operational(key)}
    protocol |= {
        f"data_options.{k}": v for k, v in placeholders.leaves(asdict(DataOptions.parse(options))) if v is not None
    }
    located = {
        "encoder": source and absolute_source(source),
        "data_root": str(dataset.root),
        "data_options": options,
    }
    values = run_values(config, task, encoder, dataset)
    if inputs["tuning"]:
        values["rate"] = inputs["tuning"]["rate"]
    unfilled = placeholders.find(config)
    filled = placeholders.values_for(unfilled, values | located)
    placeholders.assign(config, copy.deepcopy(filled))
    # In pre-training the name is that of the encoder that comes out.
    name = inputs["encoder_name"] or (None if task.kind == PRETRAIN else name)
    config |= {**located, "encoder_name": name, "tuning": inputs["tuning"], placeholders.FILLED: unfilled}

    settings = protocol | dict(placeholders.leaves({k: v for k, v in filled.items() if unfilled[k][1:] in values}))
    settings |= {
        "encoder": encoder and encoder.content_hash,
        "data": dataset.fingerprint,
        "seed": values["seed"],
    }
    return Plan(task, Config(config), dataset, encoder, source, values["image_size"], protocol, settings)


def _is_operational(key: str) -> bool:
    return key.partition(".")[0] in OPERATIONAL_SECTIONS or key.endswith(OPERATIONAL_ENDINGS)
