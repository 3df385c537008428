"""Between a task's model and an encoder file: the parts that go in before a run and come out after it."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from torch import nn

from ge2ae.benchmark.plan import Plan
from ge2ae.benchmark.tasks import PRETRAIN
from ge2ae.console import say
from ge2ae.data.options import dataset_name
from ge2ae.encoders.file import describe, from_description
from ge2ae.encoders.importers.own_checkpoint import encoder_tensors
from ge2ae.encoders.overriding import trained_architecture
from ge2ae.encoders.stored import CLASSIFIER, DECODERS, Part, Provenance, StoredEncoder, check_tensors
from ge2ae.errors import UserError, some_of
from ge2ae.models.ge2ae import Ge2AE
from ge2ae.models.vit import ViT
from ge2ae.storage import fingerprint

CLASSIFIER_PREFIXES = {"backbone.readout.fc_norm.": f"{CLASSIFIER}.fc_norm.", "head.fc.": f"{CLASSIFIER}.head."}


def provenance_of(plan: Plan) -> Provenance:
    """That of the encoder which this run trains."""
    return Provenance(
        method=plan.task.kind,
        data=dataset_name(plan.dataset.root),
        epochs=(plan.config.get("train_cfg") or {}).get("max_epochs"),
        seed=plan.settings["seed"],
        group=fingerprint([plan.protocol, plan.settings["data"], plan.settings["encoder"]]),
        parent=plan.settings["encoder"],
    )


def encoder_layout(model: Any, plan: Plan) -> dict[str, Any]:
    """How to get the encoder file from this model's tensors. Every checkpoint carries it. Empty if frozen."""
    provenance = provenance_of(plan)
    if plan.task.kind == PRETRAIN:
        encoder, built = model.backbone, [name for name in DECODERS if getattr(model, name)]
        provenance = replace(provenance, method="mae" if model.terms == {"pix-re"} else "ge2ae")
        parts = {name: Part(getattr(model, name).settings | {"norm_pix": model.norm_pix}, {}) for name in built}
        prefixes = {"backbone.": "", **{f"{name}.": f"{name}." for name in built}}
    elif model.backbone.frozen:
        return {}
    else:
        # The later prefix wins, so a fresh norm after the pooling takes the place of the final norm that it bypassed.
        encoder, parts, prefixes = (
            model.backbone.encoder,
            {},
            {"backbone.encoder.": "", "backbone.readout.fc_norm.": "norm."},
        )
        if plan.task.labels == "classes" and not model.with_neck and hasattr(model.head, "fc"):
            parts[CLASSIFIER] = Part({"output": "pooled", "classes": plan.dataset.classes}, {})
            prefixes["head.fc."] = CLASSIFIER_PREFIXES["head.fc."]
    stored = StoredEncoder.of(encoder, provenance, parts)
    if isinstance(encoder, ViT) and (output := getattr(model.backbone, "output", "pyramid")) != "pyramid":
        stored = replace(stored, architecture=trained_architecture(encoder.architecture, output))
    return {"encoder_description": describe(stored), "encoder_prefixes": prefixes}


def trained_encoder(model: nn.Module, layout: dict[str, Any], path: Path) -> StoredEncoder | None:
    if not layout:
        return None
    tensors = encoder_tensors(model.state_dict(), layout["encoder_prefixes"])
    return from_description(layout["encoder_description"], tensors, path)


def load_decoders(model: Any, encoder: StoredEncoder) -> None:
    """For pre-training that continues: each stored decoder that is the one which the recipe asks for."""
    for name in DECODERS:
        if (decoder := getattr(model, name)) is None:
            continue
        stored = encoder.parts.get(name)
        same_size = encoder.architecture.image_size == model.backbone.architecture.image_size
        if stored and same_size and stored.settings == decoder.settings | {"norm_pix": model.norm_pix}:
            check_tensors(decoder, stored.tensors, f"the encoder's {name}")
            decoder.load_state_dict(stored.tensors)
            say(f"The {name} continues from the encoder's.")
        else:
            say(f"The {name} starts untrained: the encoder has none for these settings and this image size.")


def autoencoder(encoder: StoredEncoder, name: str, mask_ratio: float = 0.75) -> Ge2AE:
    """The encoder with the decoders that it carries."""
    decoders = {part: encoder.parts[part] for part in DECODERS if part in encoder.parts}
    if not decoders:
        raise UserError(f"{name} has no decoder. Give a pre-training run, or an MAE such as hf:facebook/vit-mae-base.")
    sizes: Any = {part: {k: v for k, v in each.settings.items() if k != "norm_pix"} for part, each in decoders.items()}
    terms = [{"pixel_decoder": "pix-re", "frequency_decoder": "freq-re"}[part] for part in decoders]
    norm_pix = next(iter(decoders.values())).settings["norm_pix"]
    model = Ge2AE(cast(ViT, encoder.build()), terms=terms, mask_ratio=mask_ratio, norm_pix=norm_pix, **sizes)
    for part, each in decoders.items():
        check_tensors(model.get_submodule(part), each.tensors, f"the {part} of {name}")
        model.get_submodule(part).load_state_dict(each.tensors)
    return model


def own_classifier(plan: Plan) -> Part:
    """The encoder's classifier, with one row for each of the data's classes, in the data's order."""
    classifier = plan.encoder.parts.get(CLASSIFIER) if plan.encoder and plan.task.kind == "finetune" else None
    if classifier is None:
        raise UserError(
            "This config continues the encoder's own classifier, and it has none. Give an encoder that has one."
            if plan.config.get("keep_classifier")
            else "There is nothing to test. Give a CHECKPOINT, or a finetune config and an encoder with a classifier."
        )
    known, wanted = classifier.settings["classes"], list(plan.dataset.classes)
    if known == wanted:
        return classifier
    if unknown := [name for name in wanted if name not in known]:
        raise UserError(
            f"The encoder's classifier does not know these classes of {plan.dataset.root}: {some_of(unknown)}. "
            f"It knows {some_of(known)}. Fine-tune it, or test on the data that it was trained for."
        )
    if len(wanted) < len(known):
        say(f"The classifier chooses among the data's {len(wanted)} classes only, of the {len(known)} that it knows.")
    rows = [known.index(name) for name in wanted]
    return replace(
        classifier, tensors={n: t[rows] if n.startswith("head.") else t for n, t in classifier.tensors.items()}
    )


def load_classifier(model: Any, classifier: Part) -> None:
    load_classifier_into(model.backbone, model.head.fc, classifier)


def load_classifier_into(backbone: Any, head: nn.Module, classifier: Part) -> None:
    modules = nn.ModuleDict({**dict(backbone.readout.named_children()), "head": head})
    tensors, encoder = dict(classifier.tensors), backbone.encoder
    if "fc_norm" in modules and encoder.architecture.norm_after_pooling:  # The readout bypasses the encoder's own.
        tensors = encoder.norm.state_dict(prefix="fc_norm.") | tensors
    check_tensors(modules, tensors, "the encoder's classifier")
    modules.load_state_dict(tensors)
