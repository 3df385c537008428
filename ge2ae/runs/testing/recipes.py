"""Plans the test of weights that a recipe builds a model for: a checkpoint, or the encoder's own classifier."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine import Config

from ge2ae.config.files import parse_resolved
from ge2ae.config.task_options import assign_task_options
from ge2ae.data.audit import unused_files
from ge2ae.data.dataset import Dataset
from ge2ae.data.factory import read_dataset
from ge2ae.data.grouping.seen import SeenImages
from ge2ae.data.new_data import Expected, NewData, read_new_data
from ge2ae.data.options import dataset_name
from ge2ae.encoders.spec import split_name
from ge2ae.encoders.stored import CLASSIFIER, StoredEncoder
from ge2ae.engine.dist import run_on_rank_zero
from ge2ae.engine.inputs import open_on_all_ranks
from ge2ae.records.result import LeftOut, Record, Tested
from ge2ae.runs import checkpoints
from ge2ae.runs.folder import RunFolder, decoding_options, folder_of_run
from ge2ae.runs.model_file import read_seen
from ge2ae.runs.named_data import pin_data
from ge2ae.runs.plan import Plan
from ge2ae.runs.planning import plan_run
from ge2ae.runs.resume import plan_for_scoring
from ge2ae.runs.seen_images import check_labels_are_unseen, images_of_run, training_images
from ge2ae.runs.testing.data import Request, Training, config_on, without_seen
from ge2ae.runs.testing.scoring import Scoring
from ge2ae.tasks import find_task
from ge2ae.utils.errors import UserError
from ge2ae.utils.storage import fingerprint


def plan_checkpoint(recipe: Config, checkpoint: Path, request: Request) -> Scoring:
    """Plan to score a checkpoint. `recipe` names the encoder and the data, with the options of `request` too."""
    meta = run_on_rank_zero(lambda: checkpoints.read_meta(checkpoint))
    training = _training_of_checkpoint(recipe, checkpoint, meta)
    if training is None:
        return _checked(Scoring(plan=plan_for_scoring(plan_run(recipe), checkpoint), checkpoint=checkpoint))

    recipe = _pinned(recipe)
    training = training.recovered(recipe.data_root)
    plan = None
    with suppress(UserError):  # A fault that is not the data's is met again below.
        plan = plan_for_scoring(plan_run(recipe), checkpoint)
    if plan and not request.choices.renamed and (training.is_own(plan.dataset) or _is_named_alike(plan, meta)):
        run_on_rank_zero(lambda: checkpoints.check_fit(plan, checkpoint))
        own = NewData(plan.dataset, plan.config.to_dict()["data_options"], unused_files(plan.dataset))
        training = replace(training, seen=training.seen or images_of_run(training.config, plan.dataset))
        data, left_out = without_seen(own, training, request)
        return _scoring(plan, data, str(checkpoint.absolute()), left_out, checkpoint, is_own=True)

    data = read_new_data(training.expected, recipe.data_root, request.options, request.choices)
    data, left_out = without_seen(data, training, request)
    other = plan_for_scoring(_plan_on(recipe, data, plan.encoder if plan else None), checkpoint)
    return _checked(_scoring(other, data, str(checkpoint.absolute()), left_out, checkpoint))


def plan_classifier(recipe: Config, request: Request) -> Scoring:
    """Plan to score the classifier that came with a recipe's encoder. It chooses among all of its classes."""
    task = find_task(recipe.task)
    source = split_name(recipe.encoder)[1] if recipe.get("encoder") else None
    encoder = open_on_all_ranks(source) if source else None
    has_classifier = encoder and CLASSIFIER in encoder.parts and task.label_kind.image_label == "class"
    if not (source and encoder and has_classifier and recipe.get("data_root")):
        return _with_stored_head(Scoring(plan=plan_run(recipe, encoder)))  # A plug-in's head, or else a refusal.

    recipe = _pinned(recipe)
    training = _training_of_classifier(recipe, source, encoder).recovered(recipe.data_root)
    if training.seen is None and encoder.provenance.training_images:
        _check_not_all_seen(recipe, source, encoder)
    data = read_new_data(training.expected, recipe.data_root, request.options, request.choices)
    left_out = None
    if not encoder.is_imported:  # Nothing is known of a publisher's training images.
        data, left_out = without_seen(data, training, request)
    return _with_stored_head(_scoring(_plan_on(recipe, data, encoder), data, source, left_out))


def _training_of_checkpoint(recipe: Config, checkpoint: Path, meta: Mapping[str, Any]) -> Training | None:
    """Return what a checkpoint says of its data, or `None` for another library's, and if no data is named."""
    details = meta.get("ge2ae", {})
    config = parse_resolved(meta.get("cfg", ""))
    if not (details and config and recipe.get("data_root")):
        return None
    record = RunFolder(checkpoint.parent).record()
    is_finished = record and record.run_key == details.get("run_key")
    seen, mask_classes = read_seen(checkpoint.parent) if is_finished else (None, {})
    digest = details.get("data_digest")
    decoding = {name: value for name, value in config["data_options"].items() if name in ("bands", "background")}
    expected = Expected(
        kind=find_task(recipe.task).label_kind,
        classes=meta.get("dataset_meta", {}).get("classes", ()),
        options=recipe.to_dict().get("data_options") or {},
        decoding=decoding | details.get("decoding", {}),
        mask_classes=mask_classes,
    )

    def is_own(dataset: Dataset) -> bool:
        if digest is None:  # The first release took none, and split without regard to groups.
            return dataset.whole is None and dataset.location == config.get("data_root")
        return dataset.digest == digest

    return Training(config=config, expected=expected, is_own=is_own, seen=seen)


def _is_named_alike(plan: Plan, meta: Mapping[str, Any]) -> bool:
    """Tell the data of a checkpoint from before digests, wherever it has moved, by its name and its classes."""
    details = meta["ge2ae"]
    has_name = dataset_name(details["data_root"]) == dataset_name(plan.dataset.root)
    return "data_digest" not in details and has_name and details["classes"] == fingerprint(plan.dataset.classes)


def _training_of_classifier(recipe: Config, source: str, encoder: StoredEncoder) -> Training:
    folder = folder_of_run(source)
    record = RunFolder(folder).record() if folder else None
    seen: SeenImages | None = read_seen(folder)[0] if folder else None
    options = recipe.to_dict().get("data_options") or {}
    expected = Expected(
        kind=find_task(recipe.task).label_kind,
        classes=encoder.parts[CLASSIFIER].settings["classes"],
        options=options,
        decoding=decoding_options(record) if record else {},
    )
    trained_on = encoder.provenance.training_images
    return Training(
        config={"data_options": options},
        expected=expected,
        is_own=lambda dataset: bool(trained_on) and training_images(dataset) == trained_on,
        seen=seen,
    )


def _check_not_all_seen(recipe: Config, source: str, encoder: StoredEncoder) -> None:
    dataset = None
    with suppress(UserError):
        dataset = read_dataset(find_task(recipe.task).labels, recipe.data_root, recipe.get("data_options"))
    if dataset:
        check_labels_are_unseen(encoder.provenance, source, dataset)


def _pinned(recipe: Config) -> Config:
    """Return a copy of the recipe, with its data fetched if that goes by a name."""
    content = copy.deepcopy(recipe.to_dict())
    assign_task_options([content])
    pin_data(content, {})
    return Config(content)


def _plan_on(recipe: Config, data: NewData, encoder: StoredEncoder | None) -> Plan:
    return plan_run(Config({**recipe.to_dict(), "data_options": data.options}), encoder, data.dataset)


def _scoring(
    plan: Plan,
    data: NewData,
    weights: str,
    left_out: LeftOut | None,
    checkpoint: Path | None = None,
    is_own: bool = False,
) -> Scoring:
    def complete(record: Record) -> Record:
        return replace(record, tested=Tested(weights, None, left_out))

    plan = replace(plan, config=config_on(plan.config, data), dataset=data.dataset, unused=data.unused)
    return Scoring(plan=plan, checkpoint=checkpoint, complete=complete, is_on_own_data=is_own)


def _checked(scoring: Scoring) -> Scoring:
    if checkpoint := scoring.checkpoint:
        run_on_rank_zero(lambda: checkpoints.check_fit(scoring.plan, checkpoint))
    return scoring


def _with_stored_head(scoring: Scoring) -> Scoring:
    behaviour = scoring.plan.task.load_behaviour()
    classifier = behaviour.stored_head(scoring.plan)
    config = copy.deepcopy(scoring.plan.config)
    config.model.backbone.output = classifier.settings["output"]
    plan = replace(scoring.plan, config=config)
    return replace(scoring, plan=plan, load=lambda runner: behaviour.load_head(runner.bare_model, classifier))
