"""The encoders of a benchmark, among them those that a job has yet to pre-train."""

import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import torch
from mmengine.registry import MODELS, DefaultScope

from ge2ae.config.keys import explain_unknown_keys
from ge2ae.config.resolve import antialias_rule
from ge2ae.encoders.factory import open_beside, open_encoder, twin_provenance
from ge2ae.encoders.importers.module_code import is_self_contained
from ge2ae.encoders.spec import ENCODER_NAME, RANDOM, EncoderSpec, with_options
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.models.architecture import is_pickle, native_size
from ge2ae.models.layers import layers_needed
from ge2ae.runs.plan import Plan
from ge2ae.utils.errors import CheckpointError
from ge2ae.utils.launcher import JOB_VARIABLE
from ge2ae.utils.logging import log, warn
from ge2ae.utils.randomness import preserve_random_state

#: The encoder option that sets each field of an architecture or a normalisation.
OPTION_OF = {"norm_eps": "eps", "input_size": "size", **{key: key for key in ("heads", "pooling", "mean", "std")}}
PRINT_CONTENT_HASH = (
    "import sys; from ge2ae.encoders.factory import open_encoder; print(open_encoder(sys.argv[1]).content_hash)"
)


@dataclass(frozen=True)
class BenchmarkEncoder:
    """An encoder that a benchmark scores.

    Attributes:
        name: Its name on the leaderboard.
        source: The source string, with its options, that the jobs' configs hold.
        stored: The encoder, without tensors if it does not exist yet. That is enough to check every task against it.
        identity: What tells it from other encoders, and is the same before and after it is trained.
        after: The job that makes it.
        layers: The layers that the benchmark reads of these weights, if it reads several.
    """

    name: str
    source: str
    stored: StoredEncoder
    identity: str
    after: tuple[str, ...] = ()
    layers: tuple[int, ...] = ()

    @property
    def whole(self) -> str:
        """The identity that its other layers have too."""
        return self.stored.at_layer(None).identity if self.stored.layer else self.identity

    @property
    def exists(self) -> bool:
        return bool(self.stored.tensors) or not self.after  # A user's module may have no tensors at all.


def open_encoders(
    spec: EncoderSpec, pretrained: list[BenchmarkEncoder], opened: Iterable[BenchmarkEncoder] = ()
) -> list[BenchmarkEncoder]:
    """Open one encoder, or for `random:NAME` the twin of each seed of the pre-training step of that name.

    Another layer of an encoder that is `opened` already shares that one's tensors.
    """
    source = str(spec)
    originals = [each for each in pretrained if RANDOM + each.name == source]
    if originals:
        return [_twin(spec.name, original) for original in originals]
    if known := open_beside(spec, [(each.source, each.stored) for each in opened]):
        return [BenchmarkEncoder(spec.name, source, known, known.identity)]
    stored = open_encoder(spec)
    function = stored.architecture.user_function
    if function and not (is_pickle(function) and is_self_contained(function)):
        _check_workers_would_agree(source, stored)
    return [BenchmarkEncoder(spec.name, source, stored, stored.identity)]


def pretrained_encoder(name: str, plan: Plan, job: str, folder: Path, finished: bool) -> BenchmarkEncoder:
    """Return the encoder that a pre-training job has made in `folder`, or will make there."""
    function = plan.encoder.architecture.user_function if plan.encoder else None
    source = with_options(str(folder / ENCODER_NAME), {"py": function} if function else {})
    stored = open_encoder(source) if finished else _without_tensors(plan)
    return BenchmarkEncoder(name, source, stored, plan.run_key, (job,))


def with_shared_layers(encoders: list[BenchmarkEncoder]) -> list[BenchmarkEncoder]:
    """Let each encoder know the layers that the others read of the same weights."""
    layers = defaultdict(set)
    for each in encoders:
        layers[each.whole].update(layers_needed(each.stored.architecture, each.stored.layer))
    several = {whole: tuple(sorted(found)) for whole, found in layers.items() if len(found) > 1}
    return [replace(each, layers=several.get(each.whole, ())) for each in encoders]


def compare_weights(encoders: list[BenchmarkEncoder]) -> None:
    """Say where two names stand for the same tensors, whether or not they are read alike."""
    firsts: dict[str, BenchmarkEncoder] = {}
    for index, encoder in enumerate(encoders):
        first = firsts.setdefault(encoder.identity, encoder)
        if first.name != encoder.name and first.stored.reading != encoder.stored.reading:
            warn(
                f"{encoder.name} is {first.name} with another image processor or projection. Only few-shot scores "
                f"both, and the other tasks run once, under the name {first.name}."
            )
            continue
        if first.name != encoder.name:
            warn(f"{encoder.name} is the same encoder as {first.name}, and runs once, under that name.")
            continue
        alike = (each for each in encoders[:index] if each.stored.layer == encoder.stored.layer)
        other = next((each for each in alike if _have_equal_tensors(each, encoder)), None)
        if other is not None:
            _compare_readings(encoder, other)


def _compare_readings(encoder: BenchmarkEncoder, other: BenchmarkEncoder) -> None:
    """Say how two encoders of the same tensors are read differently, and which options would change that."""
    ours = _read_settings(encoder.stored)
    theirs = _read_settings(other.stored)
    differing = [key for key in ours if ours[key] != theirs.get(key)]
    if not differing:
        log(f"{encoder.name} has the weights of {other.name}, and runs read both alike.")
        return
    differences = ", ".join(f"{key} {ours[key]} against {theirs.get(key)}" for key in differing)
    message = f"{encoder.name} has the weights of {other.name}, and is read differently: {differences}."
    # What a file states is to be trusted over a guess.
    changed, model = (other, ours) if other.stored.guesses and not encoder.stored.guesses else (encoder, theirs)
    options = [f"{changed.name}.{OPTION_OF[key]}={_as_option(model[key])}" for key in differing if key in OPTION_OF]
    if len(options) == len(differing):
        message += f" To read both alike, add --encoder-option {' --encoder-option '.join(options)}"
    warn(message)


def _as_option(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()


def _have_equal_tensors(first: BenchmarkEncoder, second: BenchmarkEncoder) -> bool:
    """Tell whether two encoders have the same weights. Modules of the user's with other code are other encoders."""
    ours = first.stored.tensors
    theirs = second.stored.tensors
    if getattr(first.stored.architecture, "code", None) != getattr(second.stored.architecture, "code", None):
        return False
    return bool(ours) and ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def _read_settings(stored: StoredEncoder) -> dict[str, object]:
    """Return all but the tensors that decides what a run computes with an encoder."""
    architecture = stored.resampling(antialias_rule(stored)).architecture
    compared = {each.name: getattr(architecture, each.name) for each in fields(architecture) if each.compare}
    return compared | asdict(stored.normalization) | {"input_size": native_size(architecture)}


def _without_tensors(plan: Plan) -> StoredEncoder:
    """Describe the encoder that a plan will train."""
    # Only real weights can be continued from, and not every model can be built without them.
    device = torch.device("meta" if plan.config.model.get("type") == "Ge2AE" and not plan.encoder else "cpu")
    scope = DefaultScope.overwrite_default_scope(plan.config.default_scope)
    with explain_unknown_keys(), preserve_random_state(), scope, device:
        model = MODELS.build(plan.inputs.bound(plan.config.model))
    untrained = plan.task.load_behaviour().trained_encoder(model, plan)
    assert untrained is not None
    return replace(untrained, tensors={}, parts={})


def _check_workers_would_agree(source: str, stored: StoredEncoder) -> None:
    """Refuse a user's module that is another in a new process.

    A notebook keeps the code that it has imported. After an edit, it would find the old code's finished runs.
    """
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), JOB_VARIABLE: "check"}
    command = [sys.executable, "-c", PRINT_CONTENT_HASH, source]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise CheckpointError(f"{source} loads here, but not in a new process such as a run's: {cause}")
    if stored.content_hash not in done.stdout:
        raise CheckpointError(
            f"{source} gives another module in a new process than in this one. If you have edited its code, reload "
            "it or restart the notebook. Otherwise, make the function give the same module every time."
        )


def _twin(name: str, original: BenchmarkEncoder) -> BenchmarkEncoder:
    source = RANDOM + original.source
    if original.exists:
        stored = open_encoder(source)
    else:
        stored = replace(original.stored, provenance=twin_provenance(original.stored))
    return BenchmarkEncoder(name, source, stored, RANDOM + original.identity, original.after)
