"""Makes a `Plan` from a recipe: opens its encoder and data, checks them, and fills in the config."""

import copy
import hashlib
from pathlib import Path
from typing import Any

from mmengine import Config

from ge2ae.config import placeholders
from ge2ae.config.files import unresolve
from ge2ae.config.protocol import ADJUSTED, DATA_PINS, DIVISION, INPUTS, USER_CODE, protocol_of
from ge2ae.config.resolve import (
    adjustments_for,
    ignored_label_keys,
    run_values,
    shuffle_adjustment,
    weigh_as_first_split,
)
from ge2ae.config.task_options import assign_task_options, default_folds
from ge2ae.data.dataset import Dataset
from ge2ae.data.factory import read_dataset
from ge2ae.data.options import SPLIT_CHOICES
from ge2ae.encoders.factory import pinned_source
from ge2ae.encoders.spec import split_name
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.engine.inputs import open_on_all_ranks
from ge2ae.models.architecture import is_pickle
from ge2ae.runs.method_code import MethodCode
from ge2ae.runs.named_data import Pins, pin_data
from ge2ae.runs.plan import START_DIGEST, Plan, mode_of, projection_digest
from ge2ae.runs.seen_images import check_labels_are_unseen
from ge2ae.tasks import find_task
from ge2ae.utils.errors import ConfigError

#: The setting for the layer that is read, which the content hash leaves out too.
LAYER = "layer"


def plan_run(
    recipe: Config,
    encoder: StoredEncoder | None = None,
    dataset: Dataset | None = None,
    pins: Pins | None = None,
    first: Dataset | None = None,
) -> Plan:
    """Apply a recipe to the encoder and the data that it names.

    Args:
        recipe: A config with a `task`. A resolved one is resolved anew.
        encoder: The encoder that it names, if that is open already.
        dataset: The dataset that it names, if that has been read already.
        pins: The sources to which a run that is resumed had pinned its datasets.
        first: With a list of scored splits, the dataset of the first.
    """
    task = find_task(recipe.task)
    config = unresolve(copy.deepcopy(recipe.to_dict()))
    assign_task_options([config])
    code = MethodCode.of(config, task).fingerprint

    name, source = split_name(config["encoder"]) if config.get("encoder") else (None, None)
    if source is None and not task.makes_encoder:
        raise ConfigError(f"The {task.kind} task needs an encoder. Add --encoder FILE, or --encoder random:base.")
    if not config.get("data_root"):
        raise ConfigError("No data is named. Add --data-root DIR.")
    if source is not None:
        encoder = encoder or open_on_all_ranks(source)
        _check_use_of_encoder(config, source, encoder)
    if dataset is None:
        pin_data(config, {} if pins is None else pins)

    inputs = {key: config.pop(key, None) for key in INPUTS}
    options = inputs["data_options"] or {}
    keep_empty = bool(config.get("keep_empty"))
    dataset = dataset or read_dataset(task.labels, inputs["data_root"], options, default_folds(config), keep_empty)
    joined = {name: getattr(dataset.options, name) for name in SPLIT_CHOICES if "+" in str(options.get(name))}
    options = {**options, **joined}  # Only the files tell a joined split from one with a `+` in its name.
    weigh_as_first_split(config, dataset, first)
    protocol = protocol_of({**config, "data_options": options}, dataset.source_options)
    if code:
        protocol[USER_CODE] = code
    if encoder and not (inputs["tuning"] or {}).get("trial"):
        check_labels_are_unseen(encoder.provenance, str(source), dataset)
    if dataset.division:
        protocol[DIVISION] = dataset.division
    if dataset.is_cross_validated:
        options = {**options, "folds": dataset.options.folds}
    if dataset.options.keep_empty:
        protocol["data_options.keep_empty"] = True
        options = {**options, "keep_empty": True}

    # Locations fill placeholders too, but stay out of the run key.
    locations = {
        "encoder": pinned_source(source, encoder) if source and encoder else None,
        "data_root": dataset.location,
        "data_options": options,
    }
    values = run_values(config, task, encoder, dataset)
    if inputs["tuning"]:
        values["rate"] = inputs["tuning"]["rate"]
    unfilled = placeholders.find(config)
    filled = placeholders.values_for(unfilled, values | locations)
    placeholders.assign(config, copy.deepcopy(filled))

    shuffle = shuffle_adjustment(config, dataset)
    protocol |= shuffle
    adjustments = adjustments_for(config, task, encoder, values["image_size"]) | shuffle
    added = dict(adjustments)
    if task.label_kind.annotates == "pixels":
        added |= ignored_label_keys(config, len(dataset.classes))
    placeholders.assign(config, added)
    if added:
        config[ADJUSTED] = list(added)

    config |= locations
    # In pre-training the name is that of the encoder that comes out.
    config["encoder_name"] = inputs["encoder_name"] or (None if task.makes_encoder else name)
    config["tuning"] = inputs["tuning"]
    if inputs[DATA_PINS]:
        config[DATA_PINS] = inputs[DATA_PINS]
    config[placeholders.FILLED] = unfilled

    filled_values = {key: value for key, value in filled.items() if unfilled[key].removeprefix("$") in values}
    settings = {
        **protocol,
        **dict(placeholders.leaves(filled_values)),
        "encoder": encoder and encoder.content_hash,
        "data": dataset.fingerprint,
        "seed": values["seed"],
        **adjustments,
        **projection_digest(config, encoder),
        **({LAYER: encoder.layer} if encoder and encoder.layer else {}),
        **_start_digest(config.get("load_from")),
    }
    return Plan(
        task=task,
        mode=mode_of(task, config),
        config=Config(config),
        dataset=dataset,
        encoder=encoder,
        source=source,
        image_size=values["image_size"],
        protocol=protocol,
        settings=settings,
        adjustments=adjustments,
    )


def _check_use_of_encoder(recipe: dict[str, Any], source: str, encoder: StoredEncoder) -> None:
    if not any(value in ("$encoder", source) for _, value in placeholders.leaves(recipe["model"])):
        raise ConfigError(f'The model of this {recipe["task"]} config has no "$encoder", so it would not use {source}.')
    is_live = is_pickle(encoder.architecture.user_function or "")
    if is_live and not (recipe["model"].get("backbone") or {}).get("frozen"):
        raise ConfigError(
            f"{recipe['task']} trains its encoder, and a live module serves only frozen tasks. Give it as "
            "py:MODULE:FUNCTION, so that the trained weights can name the code that they belong to."
        )


def _start_digest(load_from: str | None) -> dict[str, str]:
    """Return the setting for the file in `load_from`, so that other weights under its path make another run."""
    if not load_from:
        return {}
    path = Path(load_from).expanduser()
    if not path.is_file():
        return {}
    with path.open("rb") as file:
        return {START_DIGEST: hashlib.file_digest(file, "sha256").hexdigest()[:16]}
