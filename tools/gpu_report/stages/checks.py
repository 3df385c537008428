"""`ge2ae doctor`, and the tests that are marked `gpu`."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tools.gpu_report.processes import ROOT, Ending
from tools.gpu_report.stage import SCRIPTS, WHEELS_ADVICE, Stage, shortened

TESTS = "GPU tests"
#: The doctor has just run.
DOCTORS_TEST = "tests/gpu/test_on_gpus.py::test_the_doctor_accepts_this_machine"
#: The tests spend their time on starting processes, so several run side by side, each with this much.
CORES_PER_SHARD = 2
GPU_BYTES_PER_SHARD = 4e9
MAX_SHARDS = 8
MAX_NAMED_FAILURES = 3


class Outcome(NamedTuple):
    status: str
    reason: str
    log: Path


def run(stage: Stage) -> None:
    stage.result.cautions.append("The images are synthetic.")
    _run_doctor(stage)
    # The other test files import packages that only developers have.
    files = [
        path for path in sorted(ROOT.glob("tests/**/test_*.py")) if re.search(r"\bpytest\.mark\.gpu\b", _text(path))
    ]
    run_tests(stage, ["-m", "gpu", "--deselect", DOCTORS_TEST, *files])


def _run_doctor(stage: Stage) -> None:
    tasks = ["--task=pretrain", "--task=knn"] if stage.is_small else []
    ending = stage.python("doctor", "-m", "ge2ae", "doctor", "--work-dir", stage.folder, *tasks, share=0.4)
    findings = re.findall(r"^(ok|warning|PROBLEM) +(.+?)  +(.+)", _text(ending.log), re.MULTILINE)
    problems = [f"{topic}: {text}" for verdict, topic, text in findings if verdict == "PROBLEM"]
    if problems:
        stage.add("Doctor", "failed", shortened(" ".join(problems)), ending.log)
    elif ending.status != 0:
        stage.add_fault("Doctor", ending)
    else:
        trials = [text for _, _, text in findings if text.startswith("ran on ")]
        warnings = [text.partition(", and ge2ae is")[0] for verdict, _, text in findings if verdict == "warning"]
        warned = f" It warns: {shortened('; '.join(warnings))}" if warnings else ""
        stage.add("Doctor", "passed", f"A step of each of {len(trials)} tasks {trials[-1]}.{warned}", ending.log)


def run_tests(stage: Stage, selection: Sequence[object]) -> None:
    """Run the tests that these arguments of pytest select, and record what became of all of them."""
    fitting = min(stage.gpu_memory, default=0) // GPU_BYTES_PER_SHARD
    count = max(int(min(stage.cores // CORES_PER_SHARD, fitting, MAX_SHARDS)), 1)
    # A machine's own plug-ins of pytest are left out, and so is the strictness of CI about skipped tests.
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "CI": "", "OMP_NUM_THREADS": "1"}
    variables["GE2AE_CORES"] = str(max(stage.cores // count, 1))

    def run_shard(index: int) -> tuple[Ending, Path]:
        noted = stage.fresh_file(f"tests-{index}.jsonl")
        noted.touch()
        flags = ["-v", "-p", "no:cacheprovider", "--continue-on-collection-errors", "-p", f"{SCRIPTS}.pytest_shard"]
        flags += [f"--shard={index}/{count}", f"--outcomes={noted}", f"--basetemp={stage.variables['TMPDIR']}/{index}"]
        return stage.python(f"tests-{index}", "-m", "pytest", *flags, *selection, variables=variables), noted

    with ThreadPoolExecutor(count) as pool:
        shards = list(pool.map(run_shard, range(count)))
    if "No module named pytest" in _text(shards[0][0].log):
        stage.add(TESTS, "skipped", f"pytest is not installed. {WHEELS_ADVICE}")
        return
    outcomes: dict[str, Outcome] = {}
    faults = []
    for ending, noted in shards:
        lines = map(json.loads, _text(noted).splitlines())
        own = {test: Outcome(status, reason, ending.log) for test, status, reason in lines}
        outcomes |= own
        statuses = {outcome.status for outcome in own.values()}
        is_explained = ending.status == 0 or (ending.status == 1 and "failed" in statuses)
        if "unfinished" in statuses or not (is_explained or ending.status == 5):  # With 5, it had no test.
            faults.append(ending)
    _record(stage, outcomes, faults)


def _record(stage: Stage, outcomes: dict[str, Outcome], faults: list[Ending]) -> None:
    counts = Counter(outcome.status for outcome in outcomes.values())
    tally = f"{counts['passed']} of {len(outcomes)} passed."
    failures = {test: outcome for test, outcome in outcomes.items() if outcome.status == "failed"}
    if faults:
        worst = min(faults, key=lambda ending: ending.status is None)
        stage.add_fault(TESTS, worst, f"{tally} {len(failures)} failed, and {counts['unfinished']} did not end.")
    elif failures:
        stage.add(TESTS, "failed", f"{tally} {len(failures)} failed.")
    elif not outcomes:
        stage.add(TESTS, "failed", "No test was found.")
    elif counts["passed"]:
        stage.add(TESTS, "passed", tally)
    for test, outcome in list(failures.items())[:MAX_NAMED_FAILURES]:
        stage.add(f"`{test.rpartition('::')[2]}`", "failed", shortened(outcome.reason), outcome.log)
    reasons = Counter(outcome.reason for outcome in outcomes.values() if outcome.status == "skipped")
    for reason, count in reasons.items():
        stage.add(f"{count} of the {TESTS}", "skipped", f"The reason: {shortened(reason)}")


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")
