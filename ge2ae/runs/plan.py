"""A recipe applied to an encoder and a dataset: all that is known of a run before it starts."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from mmengine import Config

from ge2ae.config import placeholders
from ge2ae.config.changes import recipe_changes
from ge2ae.config.protocol import DIVISION, USER_CODE, WEIGHS_AS_FIRST, without_scoring
from ge2ae.config.resolve import encoder_values, is_projected, trains_in_sorted_order, weighs_classes
from ge2ae.config.task_options import SHOTS, class_subset_cautions, small_class_cautions
from ge2ae.data.audit import Audit, audit
from ge2ae.data.dataset import Dataset
from ge2ae.data.options import dataset_name
from ge2ae.encoders.factory import open_beside, open_encoder
from ge2ae.encoders.projection import lacks_projection
from ge2ae.encoders.stored import Provenance, StoredEncoder
from ge2ae.engine.inputs import OpenInputs
from ge2ae.models.architecture import native_size
from ge2ae.records.job import StoredPlan
from ge2ae.records.result import SORTED_SHARDS, FitEntry
from ge2ae.runs.method_code import MethodCode
from ge2ae.runs.named_data import name_as_given
from ge2ae.runs.seen_images import may_have_seen_scored_images, training_images
from ge2ae.tasks import BALANCED_METRIC, Task, find_task
from ge2ae.utils.errors import CheckpointError, ConfigError, DataError, format_list
from ge2ae.utils.storage import fingerprint

#: The setting that identifies the weights in `load_from`.
START_DIGEST = "load_from_digest"
#: The setting that identifies the projection that a run applies, which the encoder's content hash leaves out.
PROJECTION = "projection"

#: A run makes an encoder, trains a model on one with an optimiser, or scores a frozen one with no training loop.
Mode = Literal["pretrain", "train", "probe"]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One run, ready to start. `plan_run` makes it from a recipe.

    Attributes:
        task: What the run does and scores.
        mode: Whether it pre-trains, trains or probes.
        config: The resolved config, which is valid for any number of devices.
        dataset: The data, read and split.
        encoder: The encoder that it starts from, or `None` for pre-training from scratch.
        source: That encoder as the user named it.
        image_size: The side of the input, in pixels.
        protocol: The recipe before an encoder is applied. It decides what is ranked together.
        settings: All that makes this run itself. It decides what is reused or resumed.
        adjustments: The config keys that were added for this encoder.
        unused: With a list of scored splits, the files that none of them uses.
    """

    task: Task
    mode: Mode
    config: Config
    dataset: Dataset
    encoder: StoredEncoder | None
    source: str | None
    image_size: int
    protocol: dict[str, Any]
    settings: dict[str, Any]
    adjustments: dict[str, Any]
    unused: dict[str, int] | None = None

    @property
    def run_key(self) -> str:
        """The fingerprint of the settings."""
        return fingerprint(self.settings)

    @property
    def protocol_name(self) -> str:
        """The name of the run's table, such as `quick, tuned`, with any changes to the shipped recipe."""
        name = self.config.get("protocol_name", "custom")
        # A sweep's grid is a list, and a recipe's own is a tuple.
        if "swept_rates" in self.config or isinstance(self.config.model.get("head", {}).get("l2"), list):
            name += ", tuned"
        if shots := self.protocol.get(SHOTS):
            name += f", {shots} shots" if shots > 1 else ", 1 shot"
        if self.changes:
            name += f" (changed: {format_list(self.changes, 4)})"
        return name

    @cached_property
    def changes(self) -> list[str]:
        """How the recipe differs from the shipped one of its name."""
        asked = {key: value for key, value in self.protocol.items() if key not in self.adjustments}
        return recipe_changes(asked, self.task)

    @cached_property
    def code(self) -> MethodCode:
        """The user's own code that the recipe runs."""
        return MethodCode.of(self.config.to_dict(), self.task)

    @cached_property
    def audit(self) -> Audit:
        """The dataset's unused files and duplicates."""
        return audit(self.dataset, self.unused)

    @cached_property
    def data_cautions(self) -> list[str]:
        """The warnings that go beside every score of this recipe on this data."""
        cautions = [*self.audit.cautions, *class_subset_cautions(self.config, self.dataset)]
        if shots := self.protocol.get(SHOTS):
            cautions += small_class_cautions(self.dataset, shots)
        if WEIGHS_AS_FIRST in self.protocol:
            state = "unbalanced" if self.protocol[WEIGHS_AS_FIRST] else "balanced"
            cautions.append(
                f"the classes count as {state}, as with the first split of the list. This split alone would decide "
                "otherwise, and get another fit and another table."
            )
        return cautions

    @cached_property
    def fit(self) -> FitEntry | None:
        """What it shares with the runs on other splits, or `None` if it scores no split of the dataset's own."""
        dataset = self.dataset
        if self.mode == "pretrain" or dataset.eval is None or dataset.whole:
            return None
        # The classes of a task that fits nothing are those of the scored split too.
        data = [self.data_place, training_images(dataset)] if dataset.fits_nothing else dataset.training_digest
        weighing = ["weighed"] if weighs_classes(self.config, dataset) else []  # The scored split has a say in that.
        return FitEntry(fingerprint([without_scoring(self.protocol), data, *weighing]), dataset.options.split_number)

    @cached_property
    def notes(self) -> list[str]:
        """Notes on the data, as this recipe uses it."""
        notes = list(self.audit.notes)
        if weighs_classes(self.config, self.dataset):
            notes.append(f"The classes are unbalanced, so each weighs the same, and {BALANCED_METRIC} ranks.")
        if trains_in_sorted_order(self.config, self.dataset):
            notes.append(f"{SORTED_SHARDS}, and this run has no full shuffle, so its score counts towards no rank.")
        return notes

    @property
    def uses_own_processor(self) -> bool:
        """Whether it resizes images as the encoder's publisher does."""
        return "$preprocessing" in self.config.get(placeholders.FILLED, {}).values()

    @property
    def cautions(self) -> list[str]:
        """Reasons to doubt this encoder's score on this data."""
        if self.encoder is None:
            return []
        cautions = []
        published_size = native_size(self.encoder.architecture)
        is_imported = self.encoder.is_imported
        if is_imported and self.task.label_kind.annotates == "images" and published_size != self.image_size:
            cautions.append(f"it ran at {self.image_size} px, and is published at {published_size} px.")
        height, width = self.encoder.architecture.image_size
        if self.encoder.architecture.has_fixed_size and (height, width) != (self.image_size, self.image_size):
            cautions.append(
                f"it takes only {height}×{width} px, to which the images of {self.image_size} px were resized."
            )
        preprocessing = self.encoder.own_preprocessing
        if self.uses_own_processor and preprocessing.doubt:
            cautions.append(
                f"{preprocessing.doubt}, so MIEB may score it otherwise. It ran as with --encoder-option "
                f"preprocessing={preprocessing}, which you can confirm or change."
            )
        if is_projected(self.config) and lacks_projection(self.encoder):
            cautions.append("it is a CLIP whose file lacks its projection, so it ran without, unlike in MIEB.")
        if may_have_seen_scored_images(self.encoder.provenance, self.dataset):
            cautions.append("it was trained on a dataset of this name, and so may have seen the held-out images.")
        return cautions

    @property
    def metric_names(self) -> list[str]:
        """The task's metrics, beginning with the one that ranks."""
        first = BALANCED_METRIC if weighs_classes(self.config, self.dataset) else None
        return sorted(self.task.metrics, key=lambda name: name != first)

    @property
    def data_place(self) -> str:
        """Where the data was asked for, whatever it holds: its folder, or its name and configuration."""
        if self.dataset.source is None:
            return str(self.dataset.root)
        return repr((name_as_given(self.config), self.config.data_options.get("config")))

    @property
    def data_origin(self) -> str:
        """A fingerprint of the data's place and of how it is read."""
        options = {key: value for key, value in self.protocol.items() if key.startswith("data_options.")}
        return fingerprint([self.data_place, self.task.labels, options])

    @property
    def is_trial(self) -> bool:
        """Whether it only tries a learning rate for a sweep."""
        return bool((self.config.get("tuning") or {}).get("trial"))

    @property
    def transfer_seed(self) -> int | None:
        """The seed of a downstream run, or `None` if nothing in it is random."""
        return self.settings["seed"] if self.mode != "pretrain" and uses_seed(self.config) else None

    @property
    def provenance(self) -> Provenance:
        """The provenance of the encoder that this run trains."""
        has_scored_split = self.dataset.options.hold_out or self.dataset.eval
        return Provenance(
            method=self.task.kind,
            data=dataset_name(self.dataset.root),
            epochs=(self.config.get("train_cfg") or {}).get("max_epochs"),
            seed=self.settings["seed"],
            group=fingerprint([self.protocol, self.settings["data"], self.settings["encoder"]]),
            parent=self.settings["encoder"],
            training_images=training_images(self.dataset) if has_scored_split else None,
        )

    @property
    def inputs(self) -> OpenInputs:
        """The encoder and the dataset, for the components that would otherwise read them again."""
        return OpenInputs(self.config.encoder, self.encoder, self.task.labels, self.dataset)

    def with_tuning(self, tuning: Mapping[str, object]) -> "Plan":
        """Return the same run at the learning rate that a sweep tries or has chosen."""
        config = copy.deepcopy(self.config.to_dict()) | {"tuning": dict(tuning)}
        rates = {key: tuning["rate"] for key, name in config[placeholders.FILLED].items() if name == "$rate"}
        placeholders.assign(config, rates)
        return replace(self, config=Config(config), settings=self.settings | rates)

    @property
    def feature_key(self) -> str:
        """A fingerprint of all that lies between an image's pixels and its embedding. The head and data are no part."""
        model = self.config.model
        # A neck or a readout may start from random weights.
        has_weights = model.get("neck") or model.backbone.get("output") == "pyramid"
        backbone = {**model.backbone, "encoder": None}
        if backbone.get("output") == "tokens" and not has_weights:  # Its pass gives the embeddings too.
            backbone["output"] = "pooled"
        stated = model.get("data_preprocessor", self.config.get("data_preprocessor"))  # As the runner takes it.
        preprocessor = {**(stated or {}), "num_classes": None, "to_onehot": None}
        may_read_labels = preprocessor.get("type", "ClsDataPreprocessor") != "ClsDataPreprocessor"
        return fingerprint(
            [
                self.settings["encoder"],
                {**model, "backbone": backbone, "data_preprocessor": preprocessor, "head": None},
                self.settings["seed"] if has_weights else None,
                self.dataset.digest if may_read_labels else None,
                self.settings.get(START_DIGEST) or self.config.get("load_from"),
                self.settings.get(PROJECTION),
                self.protocol.get(USER_CODE),
            ]
        )

    def check_can_train(self) -> None:
        """Refuse a dataset that has only a scored split, unless the task fits nothing."""
        if not (self.dataset.train.samples or self.dataset.fits_nothing):
            raise DataError(f"{self.dataset.root} has no usable training images, so it serves only `ge2ae test`.")

    def to_stored(self, awaits_encoder: bool) -> StoredPlan:
        """Return what a job stores, so that its process opens the inputs and plans nothing."""
        return StoredPlan(
            source=self.source,
            image_size=self.image_size,
            protocol=self.protocol,
            settings=self.settings,
            adjustments=self.adjustments,
            data_digest=self.dataset.digest,
            encoder_kind=self.encoder.kind if self.encoder else None,
            awaits_encoder=awaits_encoder,
            unused=self.unused,
        )

    @classmethod
    def from_stored(cls, config: Config, stored: StoredPlan, earlier: "Plan | None" = None) -> "Plan":
        """Take over the plan that a job has stored, and open its inputs.

        An input that has changed since is refused: its score would stand under a name and in a table not its own.

        Args:
            config: The job's resolved config.
            stored: The rest of its plan.
            earlier: A plan of this process. What it has open is not opened again.
        """
        inputs = earlier.inputs if earlier else OpenInputs()
        task = find_task(config.task)
        if MethodCode.of(config.to_dict(), task).fingerprint != stored.protocol.get(USER_CODE):
            raise ConfigError("The recipe's code has been edited since this job was planned. Run the benchmark again.")
        dataset = inputs.read(task.labels, config.data_root, config.data_options)
        if dataset.digest != stored.data_digest or dataset.division != stored.protocol.get(DIVISION):
            raise DataError(f"{dataset.location} has changed since this job was planned. Run the benchmark again.")

        encoder = inputs.encoder
        if config.encoder != inputs.source:
            opened = [(inputs.source, encoder)] if inputs.source and encoder else []
            encoder = (open_beside(config.encoder, opened) or open_encoder(config.encoder)) if config.encoder else None
        settings = stored.settings
        if encoder and stored.awaits_encoder:
            settings = settings | {"encoder": encoder.content_hash}
        if encoder and (encoder.kind != stored.encoder_kind or not _is_as_planned(encoder, config, settings)):
            raise CheckpointError(
                f"{stored.source} is not the encoder that this job was planned for. Run the benchmark again."
            )
        return cls(
            task=task,
            mode=mode_of(task, config),
            config=config,
            dataset=dataset,
            encoder=encoder,
            source=stored.source,
            image_size=stored.image_size,
            protocol=stored.protocol,
            settings=settings,
            adjustments=stored.adjustments,
            unused=stored.unused,
        )


def uses_seed(recipe: Config) -> bool:
    """Tell whether the seed matters. A probe has nothing random in it, unless its loop takes the seed."""
    return bool(recipe.get("train_cfg")) or "seed" in (recipe.get("val_cfg") or {})


def mode_of(task: Task, config: Mapping[str, Any]) -> Mode:
    """Tell whether a run pre-trains, trains or probes."""
    if task.makes_encoder:
        return "pretrain"
    return "train" if config.get("train_cfg") else "probe"


def _is_as_planned(encoder: StoredEncoder, config: Config, settings: Mapping[str, Any]) -> bool:
    """Tell whether an encoder has the weights, the projection and the preprocessing that a run was planned with."""
    keys = [key for key, name in config.get(placeholders.FILLED, {}).items() if name == "$preprocessing"]
    content = config.to_dict()
    resizes = placeholders.select(content, keys).values()
    return (
        encoder.content_hash == settings["encoder"]
        and projection_digest(config, encoder).get(PROJECTION) == settings.get(PROJECTION)
        and all(each == encoder_values(content, encoder)["preprocessing"] for each in resizes)
    )


def projection_digest(config: Mapping[str, Any], encoder: StoredEncoder | None) -> dict[str, str]:
    """Return the setting for the projection that a run applies, if it applies one."""
    return {PROJECTION: encoder.projection_hash} if encoder and encoder.projection_hash and is_projected(config) else {}
