"""How a class is named for a reader."""

from collections.abc import Sequence


def class_name(label: int, names: Sequence[str]) -> str:
    """Name a class in a note or a caption, where a bare number would be taken for a score or for what is shown."""
    name = names[label] if label < len(names) else str(label)
    return f"class {name}" if name.isdecimal() else name


def distinct_name(label: int, names: Sequence[str]) -> str:
    """Name a class beside another, with its index if it shares its name, as ImageNet's two cranes do."""
    name = class_name(label, names)
    return f"{name} ({label})" if names.count(name) > 1 else name
