"""Plans the test of a finished run's model. Its config, its encoder and its classes all come from the model file."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mmengine import Config

from ge2ae.config import placeholders
from ge2ae.config.loading import override
from ge2ae.config.protocol import WEIGHS_AS_FIRST, protocol_of
from ge2ae.config.task_options import assign_task_options
from ge2ae.data.audit import unused_files
from ge2ae.data.dataset import Dataset
from ge2ae.data.new_data import Expected, NewData, read_new_data
from ge2ae.data.options import DataOptions, format_value
from ge2ae.data.pipeline.fetching import fetch_on_all_ranks
from ge2ae.data.sources.parse import is_named
from ge2ae.data.unfitted import GALLERY
from ge2ae.engine.checkpoint import last_checkpoint
from ge2ae.engine.devices import choose_precision
from ge2ae.engine.runner import Ge2AERunner
from ge2ae.evaluation.probe import FrozenLoop
from ge2ae.records.result import CONFIG_NAME, LeftOut, Record, Tested, parse_config_inputs
from ge2ae.runs.fits import averages_weights
from ge2ae.runs.folder import decoding_options
from ge2ae.runs.model_file import StoredModel, load_weights
from ge2ae.runs.plan import Plan, mode_of
from ge2ae.runs.testing.data import ALLOWANCE, Request, Training, config_on, without_seen
from ge2ae.runs.testing.scoring import Scoring
from ge2ae.tasks import BALANCED_METRIC, find_task
from ge2ae.utils.errors import CheckpointError, ConfigError, DataError
from ge2ae.utils.logging import warn
from ge2ae.utils.storage import fingerprint

#: The data options that a stored model cannot take.
FIXED_BY_THE_FIT = {"shots", "resize", "folds"}


@dataclass(frozen=True, kw_only=True)
class _PlanOfFinished(Plan):
    """A plan that says of its encoder what the run did, since it has only the encoder as that run left it."""

    run: Record

    @property
    def cautions(self) -> list[str]:
        return self.run.cautions


def plan_finished(
    folder: Path, record: Record, stored: StoredModel, request: Request, overrides: Mapping[str, Any]
) -> Scoring:
    """Plan to score a finished run's model.

    Args:
        folder: The run's folder.
        record: Its record.
        stored: Its model.
        request: The data to score.
        overrides: The config keys that the user has set.
    """
    task = find_task(record.task)
    mode = mode_of(task, stored.config)
    if mode == "probe" and not stored.is_whole:
        raise CheckpointError(
            f"The head of {folder} has learnt something that is no tensor, which its model file lacks. Make the new "
            "images the scored split of its training data, and run the task again."
        )
    root = request.root or _own_root(folder, stored.config)
    if fixed := sorted(request.options.keys() & FIXED_BY_THE_FIT):
        raise ConfigError(f"The data option {fixed[0]} decides how a model is fitted, and this one is. Leave it out.")
    assign_task_options([{**copy.deepcopy(stored.config.to_dict()), "data_options": dict(request.options)}])
    if is_named(root):
        root = fetch_on_all_ranks(root, request.options if request.root else stored.config.data_options)
    if task.label_kind.has_queries and record.dataset.train_split.lower() == GALLERY:
        stored = replace(stored, has_gallery=True)  # The file of an earlier release does not say so.
    training = _training(record, stored).recovered(root)
    data, is_own = _read(training, root, request)
    is_same_split = is_own or bool(training.seen and training.seen.is_scored_split(data.dataset))
    data, left_out = without_seen(data, training, request)
    is_own = is_own and left_out in (None, LeftOut())
    if is_same_split and (subset := stored.config.data_options.get("eval_classes")):
        data = _with_option(data, "eval_classes", subset)

    config = config_on(stored.config, data)
    if not is_same_split and config.val_dataloader.dataset.get("limit"):
        config.val_dataloader.dataset.limit = None
    if mode == "probe":
        config.precision = _precision_of(record)
    before = _protocol(config)
    override([config], overrides)
    protocol = _protocol(config)
    changes = [f"{key}={format_value(value)}" for key, value in protocol.items() if before.get(key) != value]
    if config.get("balance_classes"):  # The metric that ranked the run comes first.
        config[WEIGHS_AS_FIRST] = next(iter(record.metrics), None) == BALANCED_METRIC

    plan = _PlanOfFinished(
        task=task,
        mode=mode,
        config=config,
        dataset=data.dataset,
        encoder=stored.encoder,
        source=str(folder),
        image_size=stored.image_size,
        protocol=protocol,
        settings={"seed": record.transfer_seed, "encoder": record.encoder.content_hash, "data": data.dataset.digest},
        adjustments=record.adjustments,
        unused=data.unused,
        run=record,
    )
    tested = Tested(str(folder.absolute()), record.run_key, left_out)
    checkpoint = _averaged_weights(folder) if averages_weights(config) else None
    return Scoring(
        plan=plan,
        checkpoint=checkpoint,
        load=None if checkpoint else partial(_load, stored, folder, plan),
        complete=partial(_completed, run=record, tested=tested, changes=changes, is_own=is_own),
        is_on_own_data=is_own,
    )


def _own_root(folder: Path, config: Config) -> str:
    """Return where the run's data lies. Its `config.py` has the last word, since a user can correct that."""
    file = folder / CONFIG_NAME
    inputs = parse_config_inputs(file.read_text(errors="replace")) if file.is_file() else {}
    root = inputs.get("data_root", config.data_root)
    if not (is_named(root) or Path(root).is_dir()):
        raise DataError(f"The data of {folder} is no longer in {root}. Name some with --data-root DIR.")
    return root


def _training(record: Record, stored: StoredModel) -> Training:
    kind = find_task(record.task).label_kind
    earlier = record.dataset

    def is_own(dataset: Dataset) -> bool:
        return dataset.digest == earlier.digest if earlier.digest else dataset.fingerprint == earlier.fingerprint

    expected = Expected(
        kind=kind,
        classes=stored.classes,
        options=stored.config.to_dict()["data_options"],
        decoding=decoding_options(record),
        mask_classes=stored.mask_classes,
        has_gallery=stored.has_gallery,
    )
    return Training(config=stored.config, expected=expected, is_own=is_own, seen=stored.seen)


def _read(training: Training, root: str, request: Request) -> tuple[NewData, bool]:
    """Read the data, and tell whether it is the run's own, which is then split as it was for the run."""
    asks_for_other = request.options.keys() - {ALLOWANCE} or request.choices.renamed
    own = None if asks_for_other else training.data_in(root)
    if own and not own.is_cross_validated:
        return NewData(own, dict(training.expected.options), unused_files(own)), True
    return read_new_data(training.expected, root, request.options, request.choices), False


def _with_option(data: NewData, name: str, value: object) -> NewData:
    options = {name: value, **data.options}
    dataset = replace(data.dataset, options=DataOptions.parse(data.dataset.completed(options)))
    return replace(data, dataset=dataset, options=options)


def _protocol(config: Config) -> dict[str, Any]:
    """Return the keys that decide a score, as they are filled in, without those that name the data."""
    content = copy.deepcopy(config.to_dict())
    filled = content.pop(placeholders.FILLED)
    placeholders.assign(content, {key: name for key, name in filled.items() if name.startswith("$data_")})
    return protocol_of(content)


def _precision_of(record: Record) -> str:
    """Return the precision of a probe's features in its run, unless this machine lacks it."""
    try:
        return choose_precision(record.hardware.precision)
    except ConfigError:
        warn(f"The run's features were in {record.hardware.precision}, which needs a GPU. Here they are in fp32.")
        return "fp32"


def _averaged_weights(folder: Path) -> Path:
    checkpoint = last_checkpoint(folder)
    if not (checkpoint and checkpoint.is_file()):
        raise CheckpointError(f"{folder} scored an average of its weights, which only its checkpoint has. Restore it.")
    return checkpoint


def _load(stored: StoredModel, folder: Path, plan: Plan, runner: Ge2AERunner) -> None:
    """Put the weights into a runner's model, and keep its loop from fitting a head."""
    load_weights(runner.bare_model, stored, folder)
    runner._has_loaded = True  # Or it would load the config's `load_from` over them.
    loop = runner.val_loop
    searches_stored_gallery = stored.has_gallery and not plan.dataset.has_gallery
    if not isinstance(loop, FrozenLoop) or (plan.dataset.fits_nothing and not searches_stored_gallery):
        return
    if loop.can_skip_fit:
        loop.is_fitted = True
    else:  # A plug-in's loop that can only fit. The model predicts by itself, as for `load_model`.
        runner._val_loop = runner.build_val_loop({"type": "ValLoop"})
        runner.bare_model.eval()


def _completed(scoring: Record, *, run: Record, tested: Tested, changes: list[str], is_own: bool) -> Record:
    """Return the run's record with the scores, the data and the cost of the test."""
    record = replace(
        run,
        mode="test",
        tested=tested,
        dataset=replace(scoring.dataset, train_size=run.dataset.train_size),
        metrics=scoring.metrics,
        metric_info=scoring.metric_info,
        protocol_changes=[*run.protocol_changes, *changes],
        wall_seconds=scoring.wall_seconds,
        hardware=scoring.hardware,
        versions=scoring.versions,
        finished_at=scoring.finished_at,
        class_scores=None,
        fit=None,
    )
    if is_own and not changes:
        return record
    # Models share a table only if they had one recipe and one training set, and are scored on the same images.
    learnt_from = [run.dataset.fingerprint, run.dataset.digest]
    data = record.dataset
    return replace(
        record,
        protocol_fingerprint=fingerprint([run.protocol_fingerprint, learnt_from, changes, data.options]),
        run_key=fingerprint([run.run_key, learnt_from, changes, data.options, data.digest]),
        dataset=replace(
            data,
            train_split=f"{run.dataset.train_split} of {run.dataset.name}",
            origin=fingerprint(
                [data.origin, run.protocol_fingerprint, learnt_from, tested.left_out and vars(tested.left_out)]
            ),
        ),
    )
