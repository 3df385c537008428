"""Chooses the fastest precision that keeps a frozen encoder's features apart, once for each encoder and data."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from mmengine.model import BaseModel
from torch.utils.data import DataLoader

from ge2ae.engine.devices import explain_memory_errors
from ge2ae.engine.dist import all_reduce_max, run_on_rank_zero
from ge2ae.engine.options import Precision
from ge2ae.evaluation.feature_cache import Entry
from ge2ae.evaluation.features import FrozenEncoder, image_count
from ge2ae.utils.logging import detail, log, log_about_run

#: The number of images on which `safe_precision` compares two precisions.
TRIAL_IMAGES = 8
#: The most that rounding may move the features, as a share of their spread over images. See `docs/reference/tasks.md`.
MAX_ROUNDING = 0.05
TRIAL_ADVICE = (
    f"The device ran out of memory in the trial of the precision, which takes {TRIAL_IMAGES} images at once whatever "
    "the batch size. With --precision fp32, there is no trial."
)


@explain_memory_errors(TRIAL_ADVICE)
def safe_precision(model: BaseModel, loader: DataLoader[object], fast: Precision, outputs: int = 1) -> Precision:
    """Return `fast`, or fp32 if a trial on a few of the loader's images shows that it blurs what tells them apart.

    Of the model's first `outputs`, such as one for each layer, the most blurred decides.
    """
    if fast == "fp32":
        return fast
    count = image_count(loader)
    rows = sorted({number * count // TRIAL_IMAGES for number in range(TRIAL_IMAGES)})
    batch = loader.collate_fn([loader.dataset[row] for row in rows])
    exact = FrozenEncoder(model).encode(batch).outputs[:outputs]
    try:
        pairs = zip(exact, FrozenEncoder(model, fast).encode(batch).outputs, strict=False)
        shares = [(rounded - each).norm() / (each - each.mean(0)).norm() for each, rounded in pairs]
        rounding = torch.stack(shares).max().item()
        is_safe_here = rounding <= MAX_ROUNDING  # False for NaN.
        reason = f"{fast} moves this encoder's features by {rounding:.1%} of their spread"
    except (RuntimeError, TypeError) as failure:  # A user's own module may hold an operation without such a kernel.
        is_safe_here = False
        first_line = str(failure).partition("\n")[0]
        reason = f"this encoder does not run in {fast} ({first_line})"
    (is_unsafe_somewhere,) = all_reduce_max(not is_safe_here)
    precision: Precision = "fp32" if is_unsafe_somewhere else fast
    # One note stands for all encoders that pass, so it holds no figure.
    detail(f"The trial of the precision: {reason}.")
    cause = reason if is_unsafe_somewhere else "a trial shows little rounding error"
    log(f"Features are computed in {precision}: {cause}. --precision overrides that.")
    return precision


def remembered_precision(
    splits: Sequence[tuple[Entry, np.ndarray]], fast: Precision, trial: Callable[[], Precision]
) -> Precision:
    """Return the precision that a trial has chosen for most images of one of the splits, or else run `trial`.

    The verdict is cached for each image, as an embedding is. So every task and split on those images takes it up,
    also after the dataset has grown, and other images get a trial of their own.

    Args:
        splits: For each split, the entry of the verdicts and the ids of its images. The first that has any decides.
        fast: The precision that is tried.
        trial: Returns `fast` or fp32. Every rank calls it.
    """

    def recall() -> bool | None:
        for entry, ids in splits:
            found = entry.find(ids)
            if found.vectors is not None and found.is_there.mean() >= 0.5:
                return bool(found.vectors[found.is_there].mean() > 0.5)
        return None

    def remember() -> None:
        for entry, ids in splits:
            new = ids[~entry.holds(ids)]
            entry.add(new, torch.full((len(new), 1), float(precision == fast)))

    is_safe = run_on_rank_zero(recall)
    if is_safe is None:
        precision = trial()
    else:
        precision = fast if is_safe else "fp32"
        log_about_run(f"Features are in {precision}, as an earlier trial on these images has chosen.")
    run_on_rank_zero(remember)
    return precision
