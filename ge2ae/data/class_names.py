"""How a class is named for a reader."""

from collections import Counter
from collections.abc import Sequence


def class_name(label: int, names: Sequence[str]) -> str:
    """Name a class in a note or a caption, where a bare number would be taken for a score or for what is shown."""
    name = names[label] if label < len(names) else str(label)
    return f"class {name}" if name.isdecimal() else name


def distinct_names(names: Sequence[str]) -> list[str]:
    """Add its index to each name that two classes share, as ImageNet's two cranes do."""
    counts = Counter(names)
    return [f"{name} ({label})" if counts[name] > 1 else name for label, name in enumerate(names)]


def distinct_name(label: int, names: Sequence[str]) -> str:
    """Name a class in a caption, so that it is told from any other of its name."""
    name = class_name(label, names)
    return distinct_names(names)[label] if names.count(name) > 1 else name
