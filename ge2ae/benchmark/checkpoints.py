"""What a checkpoint remembers of its run, and the checks that this allows."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ge2ae.benchmark.plan import Plan
from ge2ae.benchmark.records import CONFIG_NAME
from ge2ae.engine.checkpoint_files import read_checkpoint
from ge2ae.errors import UserError
from ge2ae.storage import fingerprint

INPUTS = ("encoder", "encoder_name", "data_root", "data_options")


def details_to_store(plan: Plan) -> dict[str, Any]:
    return {"run_key": plan.run_key, **_what_weights_assume(plan), **{key: plan.config[key] for key in INPUTS}}


def of_this_run(plan: Plan, checkpoint: Path | None) -> Path | None:
    if checkpoint and _details(checkpoint).get("run_key") != plan.run_key:
        raise UserError(f"{checkpoint} is from another run. Resume it with the {CONFIG_NAME} of its own folder.")
    return checkpoint


def inputs_of(checkpoint: Path) -> dict[str, Any]:
    """The encoder and data that a checkpoint of ours was trained with."""
    return {key: value for key, value in _details(checkpoint).items() if key in INPUTS}


def _what_weights_assume(plan: Plan) -> dict[str, str]:
    """What a checkpoint's tensors do not show, and would be scored wrongly without."""
    encoder = plan.encoder and [asdict(plan.encoder.architecture), asdict(plan.encoder.normalization)]
    return {"classes": fingerprint(plan.dataset.classes), "kind_of_encoder": fingerprint(encoder)}


def check_fit(plan: Plan, checkpoint: Path) -> None:
    details, cures = _details(checkpoint), {"classes": "data_root", "kind_of_encoder": "encoder"}
    for key, value in _what_weights_assume(plan).items():
        if details.get(key, value) != value:
            raise UserError(
                f"{checkpoint} was trained with the {key.replace('_', ' ')} of {details[cures[key]]}, which "
                f"{plan.config[cures[key]]} does not match. Use one that does."
            )


def _details(checkpoint: Path) -> dict[str, Any]:
    return read_checkpoint(str(checkpoint), "meta").get("meta", {}).get("ge2ae", {})
