"""Between a task's model and an encoder file: the parts that go in before a run and come out after it."""

from dataclasses import replace
from typing import Any

from torch import nn

from ge2ae.benchmark.plan import Plan
from ge2ae.benchmark.tasks import PRETRAIN
from ge2ae.console import say
from ge2ae.data.options import dataset_name
from ge2ae.encoders.stored import Part, Provenance, StoredEncoder, check_tensors
from ge2ae.errors import UserError
from ge2ae.storage import fingerprint

DECODERS = ("pixel_decoder", "frequency_decoder")
CLASSIFIER = "classifier"


def trained_encoder(model: Any, plan: Plan) -> StoredEncoder | None:
    """The encoder as this run left it, or `None` if it was frozen."""
    provenance = Provenance(
        method=plan.task.kind,
        data=dataset_name(plan.dataset.root),
        epochs=(plan.config.get("train_cfg") or {}).get("max_epochs"),
        seed=plan.settings["seed"],
        group=fingerprint([plan.protocol, plan.settings["data"], plan.settings["encoder"]]),
        parent=plan.settings["encoder"],
    )
    if plan.task.kind == PRETRAIN:
        built = {name: decoder for name in DECODERS if (decoder := getattr(model, name))}
        target = {"norm_pix": model.norm_pix}
        parts = {name: Part(decoder.settings | target, decoder.state_dict()) for name, decoder in built.items()}
        method = "mae" if model.terms == {"pix-re"} else "ge2ae"
        return StoredEncoder.of(model.backbone, replace(provenance, method=method), parts)
    if model.backbone.frozen:
        return None
    parts = {}
    if plan.task.labels == "classes":
        settings = {"output": model.backbone.output, "classes": list(plan.dataset.classes)}
        parts[CLASSIFIER] = Part(settings, _classifier(model).state_dict())
    return StoredEncoder.of(model.backbone.encoder, provenance, parts)


def load_decoders(model: Any, encoder: StoredEncoder) -> None:
    """For pre-training that continues: each stored decoder that is the one which the recipe asks for."""
    for name in DECODERS:
        if (decoder := getattr(model, name)) is None:
            continue
        stored = encoder.parts.get(name)
        same_grid = encoder.architecture.grid == model.backbone.architecture.grid
        if stored and same_grid and stored.settings == decoder.settings | {"norm_pix": model.norm_pix}:
            check_tensors(decoder, stored.tensors, f"the encoder's {name}")
            decoder.load_state_dict(stored.tensors)
            say(f"The {name} continues from the encoder's.")
        else:
            say(f"The {name} starts untrained: the encoder has none of this size and target.")


def own_classifier(plan: Plan) -> Part:
    classifier = plan.encoder.parts.get(CLASSIFIER) if plan.encoder and plan.task.kind == "finetune" else None
    if classifier is None:
        raise UserError(
            "There is nothing to test. Give a CHECKPOINT, or a finetune config and an encoder with a classifier."
        )
    if classifier.settings["classes"] != list(plan.dataset.classes):
        raise UserError(
            f"The encoder's classifier knows {len(classifier.settings['classes'])} classes, and they are not the "
            f"{len(plan.dataset.classes)} in {plan.dataset.root}. Test on the data that it was trained for."
        )
    return classifier


def load_classifier(model: Any, classifier: Part) -> None:
    check_tensors(_classifier(model), classifier.tensors, "the encoder's classifier")
    _classifier(model).load_state_dict(classifier.tensors)


def _classifier(model: Any) -> nn.Module:
    """The model's own modules, under timm's names."""
    norm = {"fc_norm": model.backbone.fc_norm} if model.backbone.output == "mean_norm" else {}
    return nn.ModuleDict({**norm, "head": model.head.fc})
