"""The draws of a few training images of each class."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from ge2ae.data.splits import few_shot_indices

#: mteb seeds NumPy with this before every shuffle.
MIEB_SEED = 42


def mieb_indices(labels: Iterable[object], shots: int, seed: int) -> list[int]:
    """Return MIEB's draw of this number, counted from 0: the first `shots` of each class in a shuffled order.

    MIEB shuffles one list again for each draw, and always from the same seed. So each order is a power of the first.
    """
    listed = list(labels)
    shuffle = np.random.RandomState(MIEB_SEED).permutation(len(listed))
    taken: Counter[object] = Counter()
    rows = []
    for row in _power(shuffle, seed + 1).tolist():
        taken[listed[row]] += 1
        if taken[listed[row]] <= shots:
            rows.append(row)
    return sorted(rows)


def _power(permutation: np.ndarray, exponent: int) -> np.ndarray:
    """Apply a permutation `exponent` times, by squaring, since a seed may be in the billions."""
    result = np.arange(len(permutation))
    while exponent:
        if exponent % 2:
            result = result[permutation]
        permutation = permutation[permutation]
        exponent //= 2
    return result


DRAWS = {"random": few_shot_indices, "mieb": mieb_indices}
