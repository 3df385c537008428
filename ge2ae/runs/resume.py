"""Gives a stored run the plan that it began with, even if ge2ae would now decide otherwise.

A run key covers what the user asked for, and what ge2ae decided from that:

    asked      the recipe with its overrides, the encoder, the data, their options, the seed and a sweep's rate
    decided    the values of placeholders, the adjustments, the defaults of `ge2ae pretrain`, and the split

The request is always taken from the command, and the decisions from the config that the run stored. If the two together
give the stored run key, it is that very run. If not, the command asks for another one, and its plan is left as it is.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmengine import Config

from ge2ae.config import placeholders
from ge2ae.config.files import parse_resolved
from ge2ae.config.protocol import ADJUSTED, DATA_PINS, DEFAULTED, USER_CODE
from ge2ae.config.resolve import NO_ADJUSTMENT
from ge2ae.data.dataset import Dataset
from ge2ae.data.factory import read_dataset, read_without_groups, read_without_table_kinds
from ge2ae.data.options import DEFAULT_FOLDS
from ge2ae.encoders.spec import split_options
from ge2ae.engine.checkpoint import newest_valid_checkpoint
from ge2ae.engine.dist import run_on_rank_zero
from ge2ae.records.result import CONFIG_NAME
from ge2ae.runs.checkpoints import read_details, read_meta
from ge2ae.runs.folder import SETTINGS_NAME, RunFolder
from ge2ae.runs.named_data import Pins, named_data
from ge2ae.runs.plan import START_DIGEST, Plan
from ge2ae.runs.planning import plan_run
from ge2ae.runs.pretrain import defaulted_keys
from ge2ae.utils.errors import UserError, format_list
from ge2ae.utils.logging import warn
from ge2ae.utils.storage import fingerprint
from ge2ae.utils.values import drop_none

#: The placeholders that only pass on a part of the request. An encoder with another processor is another request.
REQUESTED = ("$encoder", "$preprocessing", "$data_root", "$data_options", "$seed", "$rate")


@dataclass(frozen=True, kw_only=True)
class _StoredRun:
    """What a folder or a checkpoint says of its run. `config` is the resolved one, and empty if it is lost."""

    path: Path
    run_key: str
    start_digest: object
    config: dict[str, Any]

    def values(self) -> dict[str, Any]:
        """Return the value that ge2ae chose for each placeholder."""
        filled = {key: name for key, name in self.config.get(placeholders.FILLED, {}).items() if name not in REQUESTED}
        return {filled[key]: value for key, value in placeholders.select(self.config, filled).items()}

    def adjustments(self) -> dict[str, Any]:
        """Return the config keys that were added for the encoder."""
        return placeholders.select(self.config, [key for key in self.config.get(ADJUSTED, []) if key in NO_ADJUSTMENT])


def stored_pins(recipe: Config, folder: RunFolder, checkpoint: Path | None = None) -> Pins:
    """Return the sources to which the run that is to be resumed has pinned its datasets, whatever was pushed since."""
    if not named_data(recipe):
        return {}

    def read() -> Pins:
        text = read_meta(checkpoint).get("cfg", "") if checkpoint else _config_text(folder)
        return parse_resolved(text).get(DATA_PINS, {})

    return run_on_rank_zero(lambda: read() if checkpoint or folder.holds_work() else {})


def plan_of_folder(plan: Plan, folder: RunFolder) -> Plan:
    """Return the plan of the run in `folder` if `plan` asks for that run, and otherwise `plan`."""
    stored = run_on_rank_zero(lambda: _read_folder(folder, plan.run_key))
    return (stored and _restore(plan, stored)) or plan


def plan_of_checkpoint(plan: Plan, checkpoint: Path) -> Plan:
    """Return the plan of the run that wrote `checkpoint` if `plan` asks for that run, and otherwise `plan`."""
    stored = run_on_rank_zero(lambda: _read_checkpoint(checkpoint, plan.run_key))
    return (stored and _restore(plan, stored)) or plan


def plan_for_scoring(plan: Plan, checkpoint: Path) -> Plan:
    """Return the plan that scores `checkpoint`.

    Any config may do so. The model must still be built as it was trained, and not be scored on its training images.
    """
    stored = run_on_rank_zero(lambda: _read_checkpoint(checkpoint, plan.run_key))
    if stored is None:
        return plan
    if restored := _restore(plan, stored):
        return restored

    details = run_on_rank_zero(lambda: read_details(checkpoint))
    if details.get("data_digest") != plan.dataset.digest:
        plan = _decoded_as_in_training(plan, details.get("decoding", {}))
    scoring = plan
    if plan.dataset.whole is not None:
        ungrouped = _read_without_groups(plan)
        if details.get("data_digest") in (None, ungrouped.digest):
            scoring = _replan(plan, ungrouped)

    by_size = plan.config.get("by_size", {})
    sized = [f"${name}" for name in by_size if by_size[name] == stored.config.get("by_size", {}).get(name)]
    values = {name: value for name, value in stored.values().items() if name in sized}
    # Checkpoints got a digest together with the adjustments. Later, `corrected` marked those that went on without.
    was_adjustable = details.get("corrected", "data_digest" in details)
    left_out = [key for key, value in stored.adjustments().items() if value == NO_ADJUSTMENT[key]]
    adjustments = {key: value for key, value in scoring.adjustments.items() if was_adjustable and key not in left_out}
    scoring = _with_decisions(scoring, values, adjustments)
    _warn_of_kept_settings(checkpoint, plan, scoring)
    return scoring


def _decoded_as_in_training(plan: Plan, decoding: Mapping[str, object]) -> Plan:
    """Return the plan with the data options `decoding`, apart from those that the user has given."""
    given = drop_none(plan.config.data_options)
    if decoding.keys() <= given.keys():
        return plan
    recipe = copy.deepcopy(plan.config)
    recipe.data_options = {**decoding, **given}
    return replace(plan_run(recipe, plan.encoder), source=plan.source)


def _read_folder(folder: RunFolder, run_key: str) -> _StoredRun | None:
    """Read the run in a folder, unless it has none or has `run_key`."""
    if not (folder.holds_work() and folder.settings_file.is_file()):
        return None
    settings = folder.settings()
    if fingerprint(settings) == run_key:
        return None
    return _StoredRun(
        path=folder.path,
        run_key=fingerprint(settings),
        start_digest=settings.get(START_DIGEST),
        config=parse_resolved(_config_text(folder)),
    )


def _config_text(folder: RunFolder) -> str:
    """Return the resolved config of a folder's run, from a checkpoint if the file is lost."""
    if (folder.path / CONFIG_NAME).is_file():
        return (folder.path / CONFIG_NAME).read_text(errors="replace")
    checkpoint = newest_valid_checkpoint(folder.path)
    return read_meta(checkpoint).get("cfg", "") if checkpoint else ""


def _read_checkpoint(checkpoint: Path, run_key: str) -> _StoredRun | None:
    """Read the run that wrote a checkpoint, unless that is none of ours or has `run_key`."""
    meta = read_meta(checkpoint)
    details = meta.get("ge2ae", {})
    if details.get("run_key", run_key) == run_key:
        return None
    return _StoredRun(
        path=checkpoint,
        run_key=details["run_key"],
        start_digest=details.get(START_DIGEST),
        config=parse_resolved(meta.get("cfg", "")),
    )


def _restore(plan: Plan, stored: _StoredRun) -> Plan | None:
    """Return the request of `plan` with the decisions of `stored`, if that gives the stored run key."""
    candidates = (each for candidate in _candidates(plan, stored) for each in _with_and_without_code(candidate, stored))
    for candidate in candidates:
        settings = {key: value for key, value in candidate.settings.items() if key != START_DIGEST}
        # The file in `load_from` may be gone by now, and the first release took no digest of it.
        digest = candidate.settings.get(START_DIGEST, stored.start_digest)
        for restored in (settings | {START_DIGEST: digest}, settings):
            if fingerprint(restored) == stored.run_key:
                _warn_of_kept_settings(stored.path, plan, candidate)
                return replace(candidate, settings=restored)
    return None


def _candidates(plan: Plan, stored: _StoredRun) -> Iterator[Plan]:
    """Yield the plan itself, and then with the stored decisions on each split that the run may have had."""
    yield plan
    # An encoder's options are asked for, yet some of them reach the run key only through decisions.
    if stored.config.get("task") != plan.task.kind or _encoder_options(stored.config) != _encoder_options(plan.config):
        return
    values = stored.values()
    still_unset = [key for key in plan.config.get(DEFAULTED, []) if key in defaulted_keys(stored.config, plan.encoder)]
    defaults = placeholders.select(stored.config, still_unset)
    size = values.get("$image_size") or values.get("$square", [None])[0]
    try:
        for dataset in _datasets(plan):
            yield _with_decisions(_replan(plan, dataset, defaults, size), values, stored.adjustments())
    except UserError:  # The stored decisions do not fit this request, so it is another run's.
        return


def _with_and_without_code(plan: Plan, stored: _StoredRun) -> Iterator[Plan]:
    """Yield the plan, and then as a release would have it whose run keys did not cover the user's code.

    Only the files' times can tell whether the code is still that of such a run.
    """
    yield plan
    began = (stored.path / SETTINGS_NAME if stored.path.is_dir() else stored.path).stat().st_mtime
    is_edited = any(each.path.exists() and each.path.stat().st_mtime > began for each in plan.code.modules.values())
    if is_edited or stored.config.get("custom_imports") != plan.config.get("custom_imports"):
        return
    protocol = {key: value for key, value in plan.protocol.items() if key != USER_CODE}
    settings = {key: value for key, value in plan.settings.items() if key != USER_CODE}
    if plan.encoder and plan.encoder.architecture.user_function:
        settings["encoder"] = replace(plan.encoder, architecture=plan.encoder.architecture.without_code()).content_hash
    yield replace(plan, protocol=protocol, settings=settings)


def _encoder_options(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the encoder's options but for `py` and `base`, which are locations."""
    _, options = split_options(config.get("encoder") or "")
    return {name: value for name, value in options.items() if name not in ("py", "base")}


def _datasets(plan: Plan) -> Iterator[Dataset]:
    """Yield the plan's split, and then those that earlier releases made of the same request."""
    yield plan.dataset
    if plan.dataset.options.hold_out and not plan.dataset.kind.is_labelled:
        yield read_without_table_kinds(plan.task.labels, plan.dataset.location, plan.config.data_options)
    if plan.dataset.options.keep_empty:
        yield read_dataset(plan.task.labels, plan.dataset.location, _options_without_defaults(plan))
    if not plan.dataset.is_cross_validated or plan.dataset.options.folds == DEFAULT_FOLDS:
        yield _read_without_groups(plan)


def _read_without_groups(plan: Plan) -> Dataset:
    return read_without_groups(plan.task.labels, plan.dataset.location, _options_without_defaults(plan))


def _options_without_defaults(plan: Plan) -> dict[str, object]:
    """Return the data options but for those that a recipe may have filled in."""
    return {name: value for name, value in plan.config.data_options.items() if name not in ("folds", "keep_empty")}


def _replan(plan: Plan, dataset: Dataset, defaults: Mapping[str, Any] | None = None, size: int | None = None) -> Plan:
    """Plan the same request on another split, with other defaults, and with `size` as the encoder's native size."""
    recipe = copy.deepcopy(plan.config)
    recipe.merge_from_dict(dict(defaults or {}))
    if not dataset.is_cross_validated:
        recipe.data_options = _options_without_defaults(plan)
    encoder = plan.encoder
    if encoder and size and recipe.image_size == "native":
        encoder = encoder.at_size(size)
    return replace(plan_run(recipe, encoder, dataset), source=plan.source)


def _with_decisions(plan: Plan, values: Mapping[str, Any], adjustments: Mapping[str, Any]) -> Plan:
    """Return the plan with these values for its placeholders, and these adjustments in place of its own."""
    config = copy.deepcopy(plan.config.to_dict())
    filled = {key: values[name] for key, name in config[placeholders.FILLED].items() if name in values}
    # A missing key is not enough to turn an adjustment off, since a component may then apply the rule itself.
    added = {key: NO_ADJUSTMENT[key] for key in plan.adjustments} | dict(adjustments)
    placeholders.assign(config, copy.deepcopy(filled))
    if added:
        config[ADJUSTED] = list(dict.fromkeys([*config.get(ADJUSTED, []), *added]))
    resolved = Config(config)
    resolved.merge_from_dict(added)

    in_effect = {key: value for key, value in added.items() if value != NO_ADJUSTMENT[key]}
    settings = {key: value for key, value in plan.settings.items() if key not in plan.adjustments}
    if filled:
        settings |= dict(placeholders.leaves(filled))
    protocol = {key: value for key, value in plan.protocol.items() if key in in_effect or key not in plan.adjustments}
    return replace(plan, config=resolved, protocol=protocol, settings=settings | in_effect, adjustments=in_effect)


def _warn_of_kept_settings(path: Path, asked: Plan, kept: Plan) -> None:
    keys = [key for key in asked.settings | kept.settings if asked.settings.get(key) != kept.settings.get(key)]
    if keys:
        warn(
            f"{path} is from before a correction of its recipe, and keeps the recipe that it began with. "
            f"A new run would differ in {format_list(keys)}."
        )
