"""Finds an adapter's layers in a model of `transformers` or timm, and merges it there."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ge2ae.encoders.importers import transformers_models
from ge2ae.encoders.importers.adapters import Adapter, check_layers, merge
from ge2ae.encoders.keys import Tensors, key_prefixes, summarize_keys
from ge2ae.utils.errors import CheckpointError, format_list

#: A text model's layers may have the very names and shapes of the vision model's.
TEXT_MODEL = re.compile(r"text|language")
#: The heads that `transformers` puts on a model. A base may lack them, and they are no part of the encoder.
HEAD = re.compile(r"(pooler\.dense|\w*(classifier|head|projection)|fc)\.")
CLASSIFIER = "classifier."
#: The linear layer of a classifier, which in a ResNet follows an `nn.Flatten`.
LINEAR_CLASSIFIERS = ({"classifier.weight", "classifier.bias"}, {"classifier.1.weight", "classifier.1.bias"})


def merge_into_transformers(
    adapter: Adapter, settings: dict[str, Any], tensors: Tensors, source: str
) -> tuple[dict[str, Any], Tensors, tuple[str, ...]]:
    """Merge an adapter into the model that `settings` and `tensors` describe.

    Returns:
        The settings and the tensors of the adapted model, and the adapter's tensors that are no part of it.
    """
    model, prefix, rename = transformers_models.outline(settings, tensors, source)
    if any(re.search(r"\.(gate|up)_proj\.", name) for name in adapter.names):
        tensors = _with_split_swiglu(tensors)
    inner = {rename(name.removeprefix(prefix)): name for name in tensors if name.startswith(prefix)}
    outer = {rename(name): name for name in tensors if not name.startswith(prefix)}
    start = _start(adapter, inner, source, rename)

    places = {}
    for name in adapter.names:
        is_inner = name.startswith(start)
        if place := inner.get(rename(name.removeprefix(start))) if is_inner else outer.get(rename(name)):
            places[name] = place
    head = {name: name for name in adapter.names if name.startswith(CLASSIFIER)}
    is_of_library = start in (f"{model.base_model_prefix}.", "vision_model.")
    is_head_new = is_of_library and set(head) in LINEAR_CLASSIFIERS and head.keys() <= adapter.replacements.keys()
    # Unless training kept the base's classifier, that no longer fits the embedding.
    if is_head_new or start != prefix or head.keys() - places.keys() or _misfits(adapter, head, tensors):
        tensors = {name: each for name, each in tensors.items() if not name.startswith(CLASSIFIER)}
        places = {name: place for name, place in places.items() if name not in head}
    _check_shapes(adapter, places, tensors, source)
    if is_head_new:
        places |= head
        settings = transformers_models.as_classifier(settings, len(adapter.replacements[min(head)]))
    left_out = _left_out(adapter, places, start, source)
    check_layers(adapter, model, [rename(layer.removeprefix(start)) for layer in adapter.layers])
    return settings, merge(adapter, tensors, places), left_out


def merge_into_timm(adapter: Adapter, model: Any, source: str) -> tuple[str, ...]:
    """Merge an adapter into a timm model, in place. Return the adapter's tensors that are no part of the model."""
    start = _start(adapter, model.state_dict(), source)
    heads = model.pretrained_cfg.get("classifier") or ()
    head = adapter.replacements.get(f"{start}{heads if isinstance(heads, str) else next(iter(heads), '')}.weight")
    if head is not None and len(head) != model.num_classes:
        model.reset_classifier(len(head))
        model.pretrained_cfg = model.pretrained_cfg | {"label_names": None}
    tensors = dict(model.state_dict())
    inner = {name: name.removeprefix(start) for name in adapter.names if name.startswith(start)}
    places = {name: place for name, place in inner.items() if place in tensors}
    left_out = _left_out(adapter, places, start, source)
    _check_shapes(adapter, places, tensors, source)
    check_layers(adapter, model, [layer.removeprefix(start) for layer in adapter.layers])
    model.load_state_dict(merge(adapter, tensors, places))
    model.eval()
    return left_out


def _start(adapter: Adapter, wanted: Collection[str], source: str, rename: Callable[[str], str] = str) -> str:
    """Return the prefix under which the adapter has the encoder, whatever wrapped that in training."""
    votes: Counter[str] = Counter()
    for name in adapter.names:
        start = next((each for each in key_prefixes(name) if rename(name.removeprefix(each)) in wanted), None)
        if start is not None and not TEXT_MODEL.search(start) and not HEAD.match(name.removeprefix(start)):
            votes[start] += 1
    if not votes:
        raise CheckpointError(
            f"The adapter of {adapter.source} changes no layer of the image encoder of {source}: it has "
            f"{format_list(adapter.names, 3) or 'no tensors'}. If that is not its base, name the base with "
            "--encoder-option base=hf:ORG/NAME. To score the base itself, add --encoder-option adapter=false."
        )
    if len(votes) > 1:
        raise adapter.refusal(f"it adapts several models, under {format_list(sorted(votes))}")
    return next(iter(votes))


def _left_out(adapter: Adapter, places: Collection[str], start: str, source: str) -> tuple[str, ...]:
    """List the adapter's tensors that have no place in the base, and refuse those among them that are no head."""
    others = [name for name in adapter.names if name not in places]
    if lost := [name for name in others if name.startswith(start) and not HEAD.match(name.removeprefix(start))]:
        raise _other_base(adapter, f"{source} lacks {format_list(lost, 3)}")
    return summarize_keys(others, adapter.names)


def _check_shapes(adapter: Adapter, places: Mapping[str, str], tensors: Tensors, source: str) -> None:
    """Refuse an adapter that is for layers of other sizes."""
    if misfits := _misfits(adapter, places, tensors):
        raise _other_base(adapter, f"{misfits[0]} has another shape in {source}")


def _misfits(adapter: Adapter, places: Mapping[str, str], tensors: Tensors) -> list[str]:
    misfits = []
    for name, place in places.items():
        shape = tensors[place].shape
        whole = adapter.replacements.get(name)
        up = adapter.tensors.get(name.removesuffix("weight") + "lora_B.weight")
        if (whole is not None and whole.shape != shape) or (up is not None and len(up) != shape[0]):
            misfits.append(place)
    return misfits


def _other_base(adapter: Adapter, evidence: str) -> CheckpointError:
    return CheckpointError(
        f"The adapter of {adapter.source} is for another model: {evidence}. "
        "Name the one that it was trained on, with --encoder-option base=hf:ORG/NAME or base=timm:NAME."
    )


def _with_split_swiglu(tensors: Tensors) -> Tensors:
    """Split the layer that DINOv2's files hold as one, and `transformers` now runs as two."""
    split = dict(tensors)
    for name in [name for name in tensors if ".mlp.weights_in." in name]:
        for half, tensor in zip(("gate_proj", "up_proj"), split.pop(name).chunk(2), strict=True):
            split[name.replace("weights_in", half)] = tensor
    return split
