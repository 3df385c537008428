"""What a checkpoint remembers of its run, and the checks that this allows."""

from pathlib import Path
from typing import Any

from ge2ae.data.dataset import Dataset
from ge2ae.data.options import NO_BACKGROUND, with_splits_as_given
from ge2ae.engine.checkpoint import read_checkpoint
from ge2ae.records.result import CONFIG_NAME
from ge2ae.runs.plan import START_DIGEST, Plan
from ge2ae.utils.errors import CheckpointError, DataError
from ge2ae.utils.storage import fingerprint
from ge2ae.utils.values import drop_none

INPUTS = ("encoder", "encoder_name", "data_root", "data_options")
#: For each thing that the weights assume, the input that decides it.
INPUT_BEHIND = {"classes": "data_root", "kind_of_encoder": "encoder"}


def checkpoint_metadata(plan: Plan) -> dict[str, Any]:
    """Return the details of a run that each of its checkpoints carries."""
    return {
        "run_key": plan.run_key,
        "data_digest": plan.dataset.digest,
        "division": plan.dataset.division,
        "decoding": _found_in_images(plan.dataset),
        START_DIGEST: plan.settings.get(START_DIGEST),
        **_what_weights_assume(plan),
        **{key: plan.config[key] for key in INPUTS},
    }


def _found_in_images(dataset: Dataset) -> dict[str, object]:
    """Return the data options that decode other images as these images have decided."""
    bits = dataset.decoding.bits if dataset.image_stats["peak"].any() else None
    background = NO_BACKGROUND if dataset.decoding.background is None else None
    return drop_none({"bits": bits, "background": background})


def read_meta(checkpoint: Path) -> dict[str, Any]:
    """Read a checkpoint's `meta`, and none of its tensors."""
    return read_checkpoint(str(checkpoint), "meta").get("meta", {})


def read_details(checkpoint: Path) -> dict[str, Any]:
    """Read what `checkpoint_metadata` gave. Another library's checkpoint has nothing."""
    return read_meta(checkpoint).get("ge2ae", {})


def checkpoint_inputs(checkpoint: Path) -> dict[str, Any]:
    """Return the encoder and the data that a checkpoint of ours was trained with, as config keys."""
    inputs = {key: value for key, value in read_details(checkpoint).items() if key in INPUTS}
    if inputs.get("data_options"):
        inputs["data_options"] = with_splits_as_given(inputs["data_options"])
    return inputs


def check_same_run(plan: Plan, checkpoint: Path) -> None:
    """Refuse to resume from a checkpoint of another run, or on edited data."""
    details = read_details(checkpoint)
    if details.get("run_key") != plan.run_key:
        raise CheckpointError(f"{checkpoint} is from another run. Resume it with the {CONFIG_NAME} of its own folder.")
    if details.get("data_digest", plan.dataset.digest) != plan.dataset.digest:
        raise DataError(f"Images or masks have been edited since {checkpoint} was written. Start a new run.")


def check_fit(plan: Plan, checkpoint: Path) -> None:
    """Refuse to score a checkpoint with other classes, another kind of encoder, or other held-out images."""
    details = read_details(checkpoint)
    is_same_data = details.get("data_digest") == plan.dataset.digest
    if is_same_data and details.get("division") not in (None, plan.dataset.division):
        raise CheckpointError(
            f"{checkpoint} was trained with other images held out, so it may have seen those that would be scored. "
            f"Give the data options that it was trained with: {details['data_options'] or 'none'}."
        )
    for key, value in _what_weights_assume(plan).items():
        if details.get(key, value) != value:
            source = INPUT_BEHIND[key]
            raise CheckpointError(
                f"{checkpoint} was trained with the {key.replace('_', ' ')} of {details[source]}, which "
                f"{plan.config[source]} does not match. Use one that does."
            )


def _what_weights_assume(plan: Plan) -> dict[str, str]:
    """Return fingerprints of what a checkpoint's tensors do not show, and would be scored wrongly without."""
    kind = plan.encoder.kind if plan.encoder else fingerprint(None)
    return {"classes": fingerprint(plan.dataset.classes), "kind_of_encoder": kind}
