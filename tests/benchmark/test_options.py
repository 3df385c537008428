from pathlib import Path

import numpy as np
import pytest

from ge2ae import ConfigError
from ge2ae.benchmark.options import LaunchOptions, SlurmOptions, TaskSpec
from tests.helpers.advice import Advice


@pytest.mark.parametrize("task", ["knn:C:/a:b", ("knn", "C:/a:b"), ["knn", Path("C:/a:b")], TaskSpec("knn", "C:/a:b")])
def test_a_task_is_a_text_or_a_pair(task):
    assert TaskSpec.parse(task) == TaskSpec(kind="knn", data="C:/a:b")


@pytest.mark.parametrize("task", ["knn", "knn:", "pretrain:photos", ("nkk", "photos"), ("knn",), ("knn", None), 3])
def test_what_is_no_task_is_refused(task):
    with pytest.raises(ConfigError, match="is not KIND:DATA_DIR"):
        TaskSpec.parse(task)


@pytest.mark.parametrize(
    "options",
    [
        ["gpus-per-node=4", "partition=long", "exclusive"],
        {"gpus_per_node": np.int64(4), "partition": "long", "exclusive": True, "qos": None, "minutes": None},
    ],
)
def test_slurm_options_are_texts_or_values(options):
    parsed = SlurmOptions.parse(options)
    assert parsed == SlurmOptions(gpus_per_node=4, sbatch={"partition": "long", "exclusive": True})
    assert parsed.nodes(16) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["comment=a\nb"], "on one line"),
        (["time=5"], "sets sbatch's time itself"),
        (["minutes=soon"], "Give a whole number"),
        (["minutes"], "Give a whole number"),
        ({"cpus_per_device": 0}, "Give a whole number"),
    ],
)
def test_a_wrong_slurm_option_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        SlurmOptions.parse(options)


def test_no_runs_at_once_is_refused():
    with pytest.raises(ConfigError, match="jobs is 0"):
        LaunchOptions(at_once=0)


@pytest.mark.parametrize(
    ("advice", "given", "mended", "expected"),
    [
        (
            Advice("is not KEY=VALUE on one line"),
            "comment=a\nb",
            "comment=a b",
            SlurmOptions(sbatch={"comment": "a b"}),
        ),
        (Advice("Use --devices, minutes or"), "time=5", "minutes=5", SlurmOptions(minutes=5)),
        (Advice("Give a whole number"), "minutes=1:00", "minutes=60", SlurmOptions(minutes=60)),
    ],
)
def test_the_advice_on_a_slurm_option_works(advice, given, mended, expected):
    advice.refusing(SlurmOptions.parse, [given])
    assert SlurmOptions.parse([mended]) == expected


def test_devices_must_spread_evenly_over_nodes():
    Advice("do not spread evenly").refusing(SlurmOptions(gpus_per_node=4).nodes, 5)
    assert SlurmOptions(gpus_per_node=4).nodes(6) == 2
