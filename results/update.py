"""Keeps the study's records and its tables in step.

python results/update.py SUITE OUT   copies the records of a suite that has run into OUT, and then
python results/update.py             writes the tables in docs/study.md again
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/study.md"
#: Each comment holds the command whose tables follow it.
BLOCK = re.compile(r"(<!-- ge2ae leaderboard (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def copy_records(suite: str, out: Path) -> None:
    """Only each `result.json`, since a run's other files hold machine paths and photographs."""
    from ge2ae.jobs.planning import plan_jobs
    from ge2ae.jobs.suite import read_suite

    planned = plan_jobs(read_suite(suite), out, {}, devices=1)
    if unfinished := [each.job.title for each in planned if each.run is None]:
        sys.exit(f"{len(unfinished)} runs have not finished, such as {unfinished[0]}.")
    for folder, _ in (each.run for each in planned if each.run):
        text = (folder / "result.json").read_text().replace(f"{out.absolute()}/", f"{out.name}/")
        (copy := ROOT / "results" / suite.removeprefix("study-") / folder.name).mkdir(parents=True, exist_ok=True)
        (copy / "result.json").write_text(text)


def tables(arguments: str) -> str:
    """Without the title, the verdict, the legend and the overviews."""
    words = [str(each) for word in arguments.split() for each in (sorted(ROOT.glob(word)) if "/" in word else [word])]
    board = subprocess.check_output([sys.executable, "-m", "ge2ae", "leaderboard", *words], encoding="utf-8")
    return "".join(f"\n### {sheet.strip()}\n" for sheet in board.split("\n## ")[1:] if not sheet.startswith("Overview"))


def with_current_tables(page: str) -> str:
    return BLOCK.sub(lambda block: f"{block[1]}{tables(block[2])}\n{block[3]}", page)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", nargs="?")
    parser.add_argument("out", nargs="?", type=Path, default=Path("work_dirs/study"))
    if (args := parser.parse_args()).suite:
        copy_records(args.suite, args.out)
    PAGE.write_text(with_current_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
