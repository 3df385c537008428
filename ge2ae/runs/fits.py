"""One fit for several scored splits: what the runs must share, and how a later one takes over an earlier one's."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmengine import Config

from ge2ae.config import placeholders
from ge2ae.config.protocol import without_scoring
from ge2ae.data.listed_splits import SEPARATELY, check_same_training
from ge2ae.engine.checkpoint import last_checkpoint
from ge2ae.engine.dist import run_on_rank_zero
from ge2ae.engine.runner import Ge2AERunner
from ge2ae.evaluation.probe import FrozenLoop
from ge2ae.records.result import CURVES_NAME, MODEL_NAME, Record, read_curves, write_record
from ge2ae.runs.folder import RunFolder
from ge2ae.runs.model_file import load_weights, read_model
from ge2ae.runs.plan import Plan
from ge2ae.utils.errors import ConfigError, UserError, format_list
from ge2ae.utils.logging import log_about_run
from ge2ae.utils.storage import fingerprint

#: The parts of mmengine that steer the training by the scores of its validations.
STEERING = ("EarlyStoppingHook", "ReduceOnPlateauParamScheduler", "ReduceOnPlateauLR", "ReduceOnPlateauMomentum")


@dataclass(frozen=True)
class StoredFit:
    """A finished run whose model another run scores on its own split.

    Attributes:
        folder: The run's folder.
        record: Its record.
        checkpoint: Its last checkpoint, if it scored an average of its weights, which only that file holds.
    """

    folder: Path
    record: Record
    checkpoint: Path | None = None

    def restore(self, runner: Ge2AERunner, plan: Plan) -> bool:
        """Put the weights into a runner's model, and return whether its loop then needs no fit of its own."""
        loop = runner.val_loop
        is_probe = plan.mode == "probe"
        if is_probe and not (isinstance(loop, FrozenLoop) and loop.can_skip_fit):
            return False
        if self.checkpoint is None:
            stored = run_on_rank_zero(lambda: replace(read_model(self.folder), encoder=None))
            if is_probe and not stored.is_whole:
                return False
            load_weights(runner.bare_model, stored, self.folder)
            runner._has_loaded = True  # Or it would load the config's `load_from` over them.
        if is_probe:
            loop.is_fitted = True
            if self.record.layer_choice:
                loop.layers.take(self.record.layer_choice)
        log_about_run(f"The model of {self.folder} is scored, and nothing is fitted.")
        return True

    def completed(self, scoring: Record) -> Record:
        """Add what describes the fit to the record of a run that only scored it. The fit's time stays with its run."""
        fitted = self.record
        return replace(
            scoring,
            dataset=replace(scoring.dataset, train_size=fitted.dataset.train_size),
            transfer_seed=fitted.transfer_seed,
            trained_steps=fitted.trained_steps,
            hardware=replace(scoring.hardware, precision=fitted.hardware.precision),
            tuning=fitted.tuning,
            skipped_images=fitted.skipped_images,
            cautions=list(dict.fromkeys([*scoring.cautions, *fitted.cautions])),
        )

    def curves(self) -> dict[str, list[list[float]]]:
        """Return the curve of its loss, if it has one. The others are of another split."""
        if (self.folder / CURVES_NAME).is_file():
            with suppress(UserError, KeyError):
                return {"loss": [[int(step), loss] for step, loss in read_curves(self.folder)["loss"]]}
        return {}


def stored_fit(plan: Plan, folder: Path, record: Record) -> StoredFit | None:
    """Return a finished run's fit, if it is the very one that `plan` would make."""
    if not (plan.fit and record.fit and record.fit.key == plan.fit.key) or plan.dataset.fits_nothing:
        return None
    is_less_precise = plan.config.get("precision") == "fp32" != record.hardware.precision
    if is_less_precise or _steering(plan.config) or not (folder / MODEL_NAME).is_file():
        return None
    try:
        if _differences(RunFolder(folder).settings(), plan.settings):
            return None
    except UserError:
        return None
    if not averages_weights(plan.config):
        return StoredFit(folder, record)
    checkpoint = last_checkpoint(folder)
    saves_last = (plan.config.default_hooks.get("checkpoint") or {}).get("save_last", True)
    return StoredFit(folder, record, checkpoint) if checkpoint and checkpoint.is_file() and saves_last else None


def averages_weights(config: Config) -> bool:
    """Tell whether a run scores an average of its weights, which its checkpoints hold and its model file does not."""
    return any(name.endswith("EMAHook") for name in _components(config))


def note_place(plan: Plan, folder: Path, record: Record) -> Record:
    """Bring a finished run's place in the list of splits up to date. A run that is asked for alone keeps its place."""
    if plan.dataset.options.listed_splits and record.fit != plan.fit:
        record = replace(record, fit=plan.fit)
        write_record(record, folder)
    return record


def check_one_fit(plans: Sequence[Plan]) -> None:
    """Refuse the runs of a list of splits unless each of them would make the same fit."""
    first, *others = plans
    if not others or first.dataset.fits_nothing:
        return
    if steering := _steering(first.config):
        raise ConfigError(
            f"{steering[0]} steers the training by the scored split, so one fit cannot serve several. Leave it out. "
            + SEPARATELY
        )
    check_same_training([plan.dataset for plan in plans])
    for other in others:
        if keys := _differences(first.settings, other.settings):
            raise ConfigError(f"The runs of the scored splits differ in {format_list(keys)}. Set those. {SEPARATELY}")


def _differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """List the settings that decide a fit, and that differ."""
    first, second = without_scoring(first), without_scoring(second)
    return [key for key in first | second if fingerprint(first.get(key)) != fingerprint(second.get(key))]


def _steering(config: Config) -> list[str]:
    return [name for name in _components(config) if name in STEERING]


def _components(config: Config) -> Iterable[str]:
    """Name the types of a config's hooks and schedulers."""
    content = config.to_dict()
    parts = {key: content.get(key) for key in ("custom_hooks", "default_hooks", "param_scheduler")}
    return (str(value).rpartition(".")[2] for key, value in placeholders.leaves(parts) if key.endswith(".type"))
