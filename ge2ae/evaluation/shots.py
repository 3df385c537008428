"""The draws of a few training images of each class."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from ge2ae.utils.errors import ConfigError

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


def random_indices(labels: Iterable[object], shots: int, seed: int) -> list[int]:
    """Draw `shots` of each class, or all of a smaller one. With one seed, a larger draw holds every smaller one."""
    generator = random.Random(f"few-shot {seed}")
    by_class: dict[object, list[tuple[float, int]]] = defaultdict(list)
    for index, label in enumerate(labels):
        by_class[label].append((generator.random(), index))
    return sorted(index for draws in by_class.values() for _, index in sorted(draws)[:shots])


#: The config of a run by an earlier release names no draw, and means the first.
DRAWS = {"random": random_indices, "mieb": mieb_indices}


def find_draw(name: object) -> Callable[[Iterable[object], int, int], list[int]]:
    """Return the draw of this name."""
    if not isinstance(name, str) or name not in DRAWS:
        raise ConfigError(f"val_cfg.draw is {name!r}. Choose from: {', '.join(DRAWS)}.")
    return DRAWS[name]
