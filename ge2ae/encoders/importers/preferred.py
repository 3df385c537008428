"""Tells which weights a checkpoint itself prefers: the plain or the averaged, the student or the teacher."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from ge2ae.encoders.importers.searching import entries
from ge2ae.utils.errors import CheckpointError

AVERAGED = re.compile(r"(?<![a-z])(ema|swa)(?![a-z])", re.IGNORECASE)
#: What shows the state of torch-ema or diffusers, and a pickled module.
UNREADABLE = {"shadow_params", "training"}
#: What DeiT's script saves. It chooses `best_checkpoint.pth` by the plain weights.
DEIT_ENTRIES = {"model", "model_ema", "optimizer", "lr_scheduler", "epoch", "args"}


def best_key(checkpoint: Mapping[str, Any], path: Path) -> str | None:
    """Return the entry that training validated, if a checkpoint has plain and averaged weights and shows which."""
    held = {key for key, value in checkpoint.items() if isinstance(value, Mapping) and value}
    if held >= {"model", "model_ema"}:
        # The scripts of ConvNeXt and BEiT put `best` or `best-ema` in place of the epoch, and in the file's name.
        epoch = checkpoint.get("epoch")
        if epoch == "best-ema" or (epoch != "best" and re.search("best[-_]ema", path.stem)):
            return "model_ema"
        is_deits = path.stem == "best_checkpoint" and checkpoint.keys() >= DEIT_ENTRIES
        return "model" if epoch == "best" or is_deits else None
    if held >= {"state_dict", "state_dict_ema"} and "metric" in checkpoint:
        # timm's metric is that of the average, unless that was kept on the CPU.
        return "state_dict" if getattr(checkpoint.get("args"), "model_ema_force_cpu", False) else "state_dict_ema"
    if held >= {"state_dict", "ema_state_dict", "meta"} and "steps" in checkpoint["ema_state_dict"]:
        return "state_dict"  # mmengine's `EMAHook` swaps the two, so this is the average.
    if held >= {"state_dict", "current_model_state", "averaging_state"}:
        # Lightning's `WeightAveraging`. Until its first update, the average is the untrained model.
        return "state_dict" if checkpoint["averaging_state"].get("n_averaged", 1) else "current_model_state"
    if held >= {"state_dict", "callbacks"}:
        swa = checkpoint["callbacks"].get("StochasticWeightAveraging") or {}
        return "state_dict" if swa.get("average_model_state") and swa.get("n_averaged") == 0 else None
    return None


def refuse_unreadable_average(checkpoint: Mapping[str, Any], path: Path) -> None:
    """Refuse to take the plain weights unasked, where the average is a list without names or a pickled module."""
    plain = next((key for key, tensors in entries(checkpoint) if key and tensors), None)
    for key, held in checkpoint.items():
        if plain and AVERAGED.search(str(key)) and isinstance(held, Mapping) and held.keys() & UNREADABLE:
            raise CheckpointError(
                f"{path} also holds averaged weights, in {key}, which are no state dict. To score those, load them "
                f"into the model and save its state_dict(). For the plain ones, add --encoder-option key={plain}."
            )


def refuse_other_teacher(checkpoint: Mapping[str, Any], path: Path) -> None:
    """Refuse to choose between a teacher and another kind of network that it taught."""
    taught = [key for key in ("student", "model", "state_dict") if _shapes(checkpoint.get(key))]
    if taught and _shapes(checkpoint.get("teacher")):
        raise CheckpointError(
            f"{path} holds several encoders, a teacher and the network that it taught. "
            f"Choose with --encoder-option key={taught[0]}, or key=teacher."
        )


def has_average(checkpoint: Mapping[str, Any]) -> bool:
    """Tell whether a checkpoint has an entry of averaged weights."""
    return any(AVERAGED.search(str(key)) and isinstance(value, Mapping) for key, value in checkpoint.items())


def is_self_distilled(checkpoint: Mapping[str, Any]) -> bool:
    """Tell whether a checkpoint has a `teacher` with the shapes of its `student`, as those of DINO and iBOT do."""
    teacher, student = (_shapes(checkpoint.get(key)) for key in ("teacher", "student"))
    shared = teacher.keys() & student.keys()
    return 2 * len(shared) > max(len(teacher), len(student)) and all(teacher[each] == student[each] for each in shared)


def _shapes(held: object) -> dict[str, tuple[int, ...]]:
    items = held.items() if isinstance(held, Mapping) else ()
    tensors = ((str(name), each) for name, each in items if isinstance(each, Tensor))
    return {name.removeprefix("module.").removeprefix("backbone."): tuple(each.shape) for name, each in tensors}
