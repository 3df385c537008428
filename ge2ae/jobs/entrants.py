"""The encoders of a benchmark, among them those that a job has yet to pre-train."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from mmengine.registry import MODELS, DefaultScope

from ge2ae.benchmark.adjustments import antialias_rule
from ge2ae.benchmark.plan import Plan
from ge2ae.benchmark.weights import provenance_of
from ge2ae.console import say
from ge2ae.encoders.file import FILE_NAME as ENCODER_NAME
from ge2ae.encoders.options import identity
from ge2ae.encoders.sources import RANDOM, open_encoder, split_name, twin_provenance
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.engine.mistakes import explained


@dataclass(frozen=True)
class Entrant:
    name: str
    source: str
    #: Without tensors if it does not exist yet. That is enough to check every task against it.
    encoder: StoredEncoder
    #: What tells it from other encoders, and is the same before and after it is trained.
    identity: str
    #: The job that makes it.
    after: tuple[str, ...] = ()

    @property
    def exists(self) -> bool:
        return bool(self.encoder.tensors)


def compare_weights(everyone: list[Entrant]) -> None:
    """Say where two names stand for the same tensors, whether or not they are read alike."""
    first_names: dict[str, str] = {}
    for place, entrant in enumerate(everyone):
        if (first := first_names.setdefault(entrant.identity, entrant.name)) != entrant.name:
            say(f"{entrant.name} is the same encoder as {first}, and runs once, under that name.")
        elif other := next((each for each in everyone[:place] if _have_equal_tensors(each, entrant)), None):
            own, theirs = (_reading(each.encoder) for each in (entrant, other))
            if differences := [f"{key} {own[key]} against {theirs[key]}" for key in own if own[key] != theirs.get(key)]:
                say(
                    f"Warning: {entrant.name} has the weights of {other.name}, and is read differently: "
                    f"{', '.join(differences)}. Their scores will differ. See --encoder-option."
                )
            else:
                say(f"{entrant.name} has the weights of {other.name}, and runs read both alike.")


def _have_equal_tensors(first: Entrant, second: Entrant) -> bool:
    ours, theirs = first.encoder.tensors, second.encoder.tensors
    return first.exists and ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def _reading(encoder: StoredEncoder) -> dict[str, object]:
    """As a run reads it."""
    return asdict(encoder.resampling(antialias_rule(encoder)).architecture) | asdict(encoder.normalization)


def pretrained(name: str, plan: Plan, job: str, folder: Path, finished: bool) -> Entrant:
    if finished:
        encoder = open_encoder(folder / ENCODER_NAME)
    else:
        device = torch.device("cpu" if plan.encoder else "meta")  # Only real weights can be continued from.
        with explained(), DefaultScope.overwrite_default_scope(plan.config.default_scope), device:
            vit = MODELS.build(plan.config.model).backbone
        encoder = StoredEncoder(vit.architecture, vit.normalization, {}, provenance_of(plan))
    return Entrant(name, str(folder / ENCODER_NAME), encoder, plan.run_key, (job,))


def named(argument: str, made: list[Entrant]) -> list[Entrant]:
    """`random:NAME` is the twin of each seed of the suite's pre-training step of that name."""
    name, source = split_name(argument)
    if originals := [entrant for entrant in made if RANDOM + entrant.name == source]:
        return [_twin(name, original) for original in originals]
    encoder = open_encoder(source)
    return [Entrant(name, source, encoder, identity(encoder.content_hash, encoder.given))]


def _twin(name: str, original: Entrant) -> Entrant:
    source = RANDOM + original.source
    awaited = replace(original.encoder, provenance=twin_provenance(original.encoder))
    encoder = open_encoder(source) if original.exists else awaited
    return Entrant(name, source, encoder, RANDOM + original.identity, original.after)
