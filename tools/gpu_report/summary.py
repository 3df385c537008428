"""The report's one page."""

import re
from collections.abc import Mapping
from pathlib import Path

from tools.gpu_report.results import WORST_FIRST, StageResult, Step, replace_file

#: Each stage's title, in the order in which they run.
TITLES = {
    "checks": "The doctor and the GPU tests",
    "recipes": "The paper's recipes",
    "speed": "The speed of pre-training",
    "study": "Ge²-AE against MAE",
}
SUMMARY_NAME = "summary.md"


def write_summary(folder: Path) -> None:
    """Write the page from the last result of each stage."""
    results = {name: StageResult.read(folder, name) for name in TITLES}
    replace_file(folder / SUMMARY_NAME, render(results))


def render(results: Mapping[str, StageResult | None]) -> str:
    """Set out the results. What all stages share is said once, at the top."""
    remarks = {name: _remarks(result) for name, result in results.items() if result and result.status != "skipped"}
    first = next(iter(remarks.values()), [])
    shared = [remark for remark in first if all(remark in own for own in remarks.values())]
    parts = ["# GPU report of ge2ae", _headline(results), " ".join(shared)]
    for name, result in results.items():
        if result is None:
            parts += [f"## {TITLES[name]}: not run", f"`make gpu-report STAGES={name}` runs it."]
            continue
        length = "has not ended" if result.seconds is None else f"took {result.seconds / 60:.1f} minutes"
        own = [remark for remark in remarks.get(name, []) if remark not in shared]
        parts += [
            f"## {TITLES[name]}: {result.status}",
            " ".join([f"The stage `{name}` started at {result.started}, and {length}.", *own]),
            "\n".join(map(step_line, result.steps)),
        ]
    return "\n\n".join(filter(None, parts)) + "\n"


def step_line(step: Step) -> str:
    """Return a step's line. One that did not pass stands out, and links to its log."""
    if step.status == "passed":
        return f"- {step.name}: {_as_text(step.text)}"
    link = f" See [the log]({step.log})." if step.log else ""
    return f"- {step.name}: **{step.status}**. {_as_text(step.text)}{link}"


def _headline(results: Mapping[str, StageResult | None]) -> str:
    statuses = {name: result.status if result else "not run" for name, result in results.items()}
    sentences = []
    for status in (*WORST_FIRST, "not run"):
        if names := [name for name in statuses if statuses[name] == status]:
            sentences.append(f"{status.capitalize()}: {', '.join(names)}.")
    partly = [
        name
        for name, result in results.items()
        if result and result.status != "skipped" and any(step.status == "skipped" for step in result.steps)
    ]
    if partly:
        sentences.append(f"Skipped in part: {', '.join(partly)}.")
    return f"**{' '.join(sentences)}**"


def _remarks(result: StageResult) -> list[str]:
    cautions = [f"**{caution}**" for caution in result.cautions]
    return [remark for remark in (*cautions, _as_text(result.machine), _as_text(result.commit)) if remark]


def _as_text(text: str) -> str:
    """Keep an error's words or a folder's name on one line, and from being read as a tag, a link or emphasis."""
    return re.sub(r"([\\<*]|\](?=\())", r"\\\1", " ".join(text.split()))
