"""Try ge2ae on this machine's GPUs, and write a summary of one page. `make gpu-report` runs this.

The exit status is 1 if a stage of this call failed, 3 if one is only unfinished, and otherwise 0.
"""

import argparse
import fcntl
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import IO

from tools.gpu_report.environment import command_variables, describe_commit, prepare
from tools.gpu_report.processes import ROOT, interrupted
from tools.gpu_report.results import StageResult, Status
from tools.gpu_report.stage import Stage
from tools.gpu_report.stages import STAGES, study
from tools.gpu_report.summary import SUMMARY_NAME, TITLES, write_summary

#: The content of the `.gitignore` that marks a folder as a report's.
MARK = "# This folder is written by `make gpu-report`.\n*\n"
#: The share of a stage's time that is kept back for removing its temporary files.
RESERVE = 0.02
ON_A_CPU = "This ran on a CPU, since PyTorch sees no GPU, and says nothing about one."
AT_A_SMALL_SIZE = "This ran at the small size, with tiny models and a few steps, so its figures only show that it runs."


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_report", description=__doc__)
    parser.add_argument("--stages", default=",".join(STAGES), metavar="A,B", help="default: %(default)s")
    parser.add_argument("--data", type=_path, metavar="DIR", help="labelled images for the study")
    parser.add_argument("--wheels", type=_path, metavar="DIR", help="wheels to install into the report's folder")
    parser.add_argument("--report", type=_path, default=ROOT / "work_dirs/gpu-report", metavar="DIR")
    parser.add_argument("--size", choices=("full", "small"), help="default: full on a GPU, and small on a CPU")
    parser.add_argument("--minutes", type=float, default=9, help="each stage's time limit (default: 9)")
    parser.add_argument("--commit", metavar="HASH", help="the commit to name, for a copy without its git history")
    return parser


def main() -> int:
    parser = build_parser()
    args = parser.parse_args()
    asked = args.stages.replace(",", " ").split()
    if not asked or set(asked) - set(STAGES):
        parser.error(f"STAGES is {args.stages!r}. Choose from: {', '.join(STAGES)}.")
    if not 0 < args.minutes < float("inf"):
        parser.error("MINUTES must be a positive number.")
    if args.data and not args.data.is_dir():
        parser.error(f"DATA is {args.data}, which is no folder.")
    if args.wheels and not any(args.wheels.glob("*.whl")):
        parser.error(f"WHEELS is {args.wheels}, which holds no wheel.")
    try:
        claim = claim_folder(args.report)
    except OSError as error:
        parser.error(f"{error}. Name another folder with REPORT=DIR.")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: interrupted.set())

    with claim:
        statuses = [run_stage(name, args) for name in STAGES if name in asked and not interrupted.is_set()]
        write_summary(args.report)
    summary = args.report / SUMMARY_NAME
    print(f"\n{summary.read_text(encoding='utf-8')}\nThis summary is {summary}.")
    if "failed" in statuses:
        return 1
    return 3 if "unfinished" in statuses or interrupted.is_set() else 0


def claim_folder(folder: Path) -> IO[str]:
    """Make the report's folder, and return an open file that keeps other reports out of it."""
    mark = folder / ".gitignore"
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        mark.write_text(MARK)
    if not mark.is_file() or mark.read_text(errors="replace") != MARK:
        raise FileExistsError(f"{folder} holds files that are not a report's")
    claim = mark.open("r+")
    try:
        fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        claim.close()
        raise BlockingIOError(f"Another report is writing into {folder}") from None
    except OSError:  # Some cluster file systems have no locks.
        pass
    return claim


def run_stage(name: str, args: argparse.Namespace) -> Status:
    """Run one stage within its time, whatever goes wrong in it, and store its result."""
    print(f"== {TITLES[name]}", flush=True)
    earlier = StageResult.read(args.report, name)
    lacks_data = name == "study" and args.data is None
    if lacks_data and earlier and earlier.status != "skipped":
        print("No DATA is named, so the earlier result stays.", flush=True)
        return earlier.status

    started = time.monotonic()
    deadline = started + (1 - RESERVE) * 60 * args.minutes
    result = StageResult(name, time.strftime("%Y-%m-%d %H:%M %Z"), describe_commit(args.commit))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        stage = Stage(args.report, result, deadline, command_variables(args.report, Path(temporary)), args.data)
        stage.save()
        try:
            if lacks_data:
                study.skip(stage)
            elif prepare(stage, args.wheels):
                _choose_size(stage, args.size)
                STAGES[name](stage)
        except Exception as error:  # The later stages must still run.
            traceback.print_exc()
            stage.add("The report itself", "failed", f"{type(error).__name__}: {error}")
    result.seconds = time.monotonic() - started
    stage.save()
    return result.status


def _choose_size(stage: Stage, size: str | None) -> None:
    stage.is_small = size == "small" if size else not stage.gpu_memory
    if not stage.gpu_memory:
        stage.result.cautions.append(ON_A_CPU)
    if stage.is_small:
        stage.result.cautions.append(AT_A_SMALL_SIZE)


def _path(text: str) -> Path:
    return Path(text).expanduser().absolute()


if __name__ == "__main__":
    sys.exit(main())
