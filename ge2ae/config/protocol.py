"""Which of a recipe's keys make up its protocol."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ge2ae.config.placeholders import leaves
from ge2ae.data.options import DataOptions

#: Where a resolved config holds the pinned source of each dataset that was given by a branch or a tag.
DATA_PINS = "data_pins"
#: The user's own text and a sweep's outcome, in which nothing is a placeholder.
INPUTS = ("encoder", "encoder_name", "data_root", "data_options", DATA_PINS, "work_dir", "tuning")
#: What says where, how fast or how loudly a run goes, and so is no part of its protocol.
OPERATIONAL_SECTIONS = (
    "launcher",
    "resume",
    "precision",
    "verbose",
    "log_level",
    "log_processor",
    "default_hooks",
    "visualizer",
    "vis_backends",
    "env_cfg",
    "custom_imports",
    "randomness",
    "log_to",
    "token_cache",
    "watch",
    "compile_model",
)
OPERATIONAL_ENDINGS = (
    "_dataloader.batch_size",
    ".num_workers",
    ".persistent_workers",
    ".pin_memory",
    ".prefetch_factor",
    ".checkpointing",
    ".fused",
    ".val_interval",
    ".val_begin",
)
ALSO_LEFT_OUT = (
    "model.head.widen_by",  # The starting grid identifies a sweep.
    "data_options.max_duplicates",  # It changes no score.
    "data_options.allow_incomplete",  # The data's fingerprint tells what is there.
    "data_options.config",  # It says where in a repository the data is.
    "data_options.folds",  # `DIVISION` records it.
    "data_options.listed_splits",  # A split has one table, whichever others are scored with it.
    "keep_empty",  # The data option of that name records it, on data where it matters.
)
#: These only find and decode the images and labels in one copy of a dataset, and its fingerprint tells what came of
#: it. Where a named dataset brings them along they are left out, so that it ranks with a folder that reads the same.
LOCATING_OPTIONS = (
    *("train_split", "eval_split", "split_column", "image_column", "label_column", "labels_from"),
    *("background", "single_label", "label_separator", "uncertain", "decimal"),
)
#: Whether the classes are weighed, in a later split of a list that would decide otherwise if it were given alone.
WEIGHS_AS_FIRST = "weighs_as_first_split"
#: The keys of a protocol and of a run's settings in which the scored splits of one fit may differ.
SCORING_KEYS = ("data_options.eval_split", "data_options.eval_classes", "data", WEIGHS_AS_FIRST)
#: The protocol's key that identifies a split made by ge2ae.
DIVISION = "division"
#: The protocol's key that identifies the user's own code, if the recipe runs any.
USER_CODE = "user_code"
#: Where a resolved config lists the keys that were added for its encoder or its data. See `resolve.py`.
ADJUSTED = "adjusted_keys"
#: Where a pre-training config lists the keys that were fitted to the data and the encoder, since nobody gave them.
DEFAULTED = "defaulted_keys"


def protocol_of(recipe: dict[str, Any], source_options: Mapping[str, object] | None = None) -> dict[str, Any]:
    """Return the dotted keys and values of a recipe that decide which runs are ranked together.

    `source_options` are the data options that a named dataset brings along, beside those of the recipe.
    """
    brought = {name: value for name, value in (source_options or {}).items() if name not in LOCATING_OPTIONS}
    options = asdict(DataOptions.parse({**(recipe.get("data_options") or {}), **brought}))
    given = {name: value for name, value in options.items() if value is not None}
    content = {key: value for key, value in recipe.items() if key not in (*INPUTS, DEFAULTED)}
    if given:
        content["data_options"] = given
    return {key: value for key, value in leaves(content) if not _is_operational(key) and key not in ALSO_LEFT_OUT}


def without_scoring(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of a protocol or of a run's settings that is the same for each scored split."""
    return {key: value for key, value in settings.items() if key not in SCORING_KEYS}


def _is_operational(key: str) -> bool:
    return key.partition(".")[0] in OPERATIONAL_SECTIONS or key.endswith(OPERATIONAL_ENDINGS)
