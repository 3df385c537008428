"""Compares the catalogue's MIEB entries with a checkout of mteb: python tools/check_catalogue.py PATH/TO/mteb

It parses mteb's task files without running them, and exits with 1 if anything differs.
"""

import argparse
import ast
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ge2ae.data.sources.catalogue import Entry, own_entries

#: What a task has from AbsTaskClassification, unless it says otherwise.
DEFAULTS = {"train_split": "train", "label_column_name": "label"}
METRICS = {"accuracy": "top-1 accuracy"}


def read_tasks(checkout: Path) -> dict[str, dict[str, Any]]:
    """Return the constants of each image classification task, by its name."""
    tasks = {}
    for path in sorted((checkout / "mteb/tasks/classification").rglob("*.py")):
        module = ast.parse(path.read_text(encoding="utf-8"))
        for node in (each for each in module.body if isinstance(each, ast.ClassDef)):
            task = DEFAULTS | _constants(module.body) | _constants(node.body)
            task["methods"] = [each.name for each in node.body if isinstance(each, ast.FunctionDef)]
            if task.get("type") == "ImageClassification":
                tasks[task["name"]] = task
    return tasks


def _constants(statements: list[ast.stmt]) -> dict[str, Any]:
    """Return the literals that are assigned here, and those that an assigned call is given by keyword."""
    nodes: dict[Any, Any] = {}
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            nodes[ast.unparse(target)] = statement.value
            nodes |= {keyword.arg: keyword.value for keyword in getattr(statement.value, "keywords", ())}
    constants = {}
    for name, node in nodes.items():
        with suppress(ValueError):
            constants[name] = ast.literal_eval(node)
    return constants


def differences(entry: Entry, task: dict[str, Any], statistics: dict[str, Any]) -> Iterator[str]:
    """Yield a line for each value in which an entry differs from its task."""
    dataset = task["dataset"]
    dropped = task.get("_CORRUPTED_TRAIN_INDEX")
    has_repeats = any(each["image_statistics"]["unique_images"] < each["num_samples"] for each in statistics.values())
    pairs = {
        "hub": (entry.hub, f"{dataset['path']}@{dataset['revision']}"),
        "configuration": (entry.options.get("config"), dataset.get("name")),
        "train_split": (entry.options.get("train_split"), task["train_split"]),
        "eval_split": ([entry.options.get("eval_split")], task["eval_splits"]),
        "image_column": (entry.options.get("image_column"), task["input_column_name"]),
        "label_column": (entry.options.get("label_column"), task["label_column_name"]),
        "single_label": (entry.options.get("single_label", False), has_repeats),
        "metric": (entry.metric, METRICS.get(task["main_score"])),
        "splits": (entry.splits, {name: split["num_samples"] for name, split in statistics.items()}),
        "classes": (entry.classes, statistics[task["train_split"]]["label_statistics"]["unique_labels"]),
        "leave_out": (entry.leave_out, {} if dropped is None else {"train": {dropped}}),
        # Any other code may change the rows, and has to be read.
        "the task's own code": (["dataset_transform"] if entry.leave_out else [], task["methods"]),
    }
    for key, (ours, theirs) in pairs.items():
        if ours != theirs:
            yield f"@{entry.name}: {key} is {ours!r}, and in mteb {theirs!r}"


def check(checkout: Path) -> int:
    """Print what differs, and return the exit status."""
    tasks = read_tasks(checkout)
    if not tasks:
        raise SystemExit(f"{checkout} has no image classification task in mteb/tasks/. Give a checkout of mteb.")
    entries = {entry.mieb_task: entry for entry in own_entries().values() if entry.mieb_task}
    found = [f"{name} is only in mteb" for name in sorted(tasks.keys() - entries.keys())]
    found += [f"{name} is only in the catalogue" for name in sorted(entries.keys() - tasks.keys())]
    for name in sorted(entries.keys() & tasks.keys()):
        path = checkout / f"mteb/descriptive_stats/Image/ImageClassification/{name}.json"
        found += differences(entries[name], tasks[name], json.loads(path.read_bytes()))
    print("\n".join([*found, f"{len(entries)} entries were compared, with {len(found)} differences."]))
    return int(bool(found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the top folder of mteb's repository")
    sys.exit(check(parser.parse_args().checkout))
