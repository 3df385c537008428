"""Each line of `python_names.txt` is a released module, `MODULE:NAME`, or that with its arguments.

There, `=` marks an argument with a default, and `*` one that is given only by its name.
"""

import importlib
import inspect
import pickle
import pkgutil
from pathlib import Path

import ge2ae.plugin

import pytest

from ge2ae.old_names import OLD_NAMES
from tests.support import python

RELEASED = Path(__file__).with_name("python_names.txt").read_text().splitlines()


def fault(line):
    name, is_callable, arguments = line.removesuffix(")").partition("(")
    try:
        found = pkgutil.resolve_name(name) if ":" in name else importlib.import_module(name)
        if is_callable:
            signature, words = inspect.signature(found), arguments.split()
            signature.bind(**{word.strip("*="): None for word in words})
            signature.bind(**{word.strip("*"): None for word in words if not word.endswith("=")})
            in_order = [word.strip("=") for word in words if not word.startswith("*")]
            assert all(key == value for key, value in signature.bind_partial(*in_order).arguments.items())
    except (ImportError, AttributeError, TypeError, AssertionError) as error:
        return f"{line}: {error!r}"
    return None


def test_every_released_name_imports_and_takes_the_same_arguments():
    assert list(filter(None, map(fault, RELEASED))) == []


def test_the_table_leads_nowhere_that_does_not_exist():
    for new in filter(None, OLD_NAMES.values()):
        assert pkgutil.resolve_name(f"ge2ae.{new}") is not None


def test_an_old_name_is_the_same_object():
    from ge2ae.benchmark.tasks import Task
    from ge2ae.errors import UserError

    assert UserError is ge2ae.UserError is pickle.loads(b"cge2ae.errors\nUserError\n.")
    task = Task("mine", "masks", 9, {"miou": "mIoU"}, 100, {"quick": "mine.py"})
    assert (task.higher_is_better, task.in_unit("miou", 0.5), task.preset("quick")) == (True, 50, "mine.py")
    assert type(task.load_behaviour()).__name__ == "Segmentation"
    with pytest.raises(ImportError):
        from ge2ae.errors import NeverReleased  # noqa: F401


def test_an_old_name_works_as_the_first_import_and_needs_no_torch():
    done = python("-c", "import sys; from ge2ae.benchmark.records import *; print(read_record, 'torch' in sys.modules)")
    assert done.stdout.split()[1::3] == ["read_record", "False"], done.stderr
