"""Run a script's experiments by name, each in a scratch folder, and keep their figures for the manual."""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[2]


@dataclass
class Experiment:
    """What one experiment works with.

    Attributes:
        scratch: An empty folder, which is removed afterwards.
        packs: The folder of the data packs, each a `NAME.tar.xz` with one top folder.
        results: The folder of the tables, from which `python -m results.update` writes the manual's.
        failures: The expectations that did not hold.
    """

    scratch: Path
    packs: Path
    results: Path
    failures: list[str] = field(default_factory=list)

    def pack(self, name: str) -> Path:
        """Unpack a data pack, and return its top folder."""
        folder = self.scratch / "packs" / name
        if not folder.is_dir():
            with tarfile.open(self.packs / f"{name}.tar.xz") as archive:
                archive.extractall(folder, filter="data")
        (top,) = folder.iterdir()
        return top

    def folder(self) -> Path:
        """Make another empty folder."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def keep(self, table: str, row: str, cells: dict[str, str]) -> None:
        """Write cells into a row of a table."""
        name = f"{table}.json"
        path = self.results / name
        source = path if path.is_file() else ROOT / "results/checks" / name
        content = json.loads(source.read_text(encoding="utf-8"))
        content["rows"].setdefault(row, {}).update(cells)
        commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, text=True).strip()
        content["origin"] = f"written at commit {commit}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        print(row, cells, flush=True)

    def expect(self, holds: object, claim: str) -> None:
        """Note a claim that does not hold, and go on measuring. A claim about time is only ever a ratio."""
        if not holds:
            self.failures.append(claim)


def run_ge2ae(*arguments: object) -> None:
    """Run a command of ge2ae in this process, and fail if it does."""
    from ge2ae.cli import main

    status = main([str(argument) for argument in arguments])
    if status:
        raise RuntimeError(f"ge2ae {arguments[0]} exited with {status}.")


def run_python(*arguments: object) -> str:
    """Run Python in a new process, and return its output."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def run_experiments(description: str | None, *functions: Callable[[Experiment], None]) -> None:
    """Run the experiments that the command line names, and exit with 1 if a claim did not hold."""
    by_name = {function.__name__: function for function in functions}
    listing = "\n".join(f"  {name}: {function.__doc__}" for name, function in by_name.items())
    parser = argparse.ArgumentParser(
        description=description, epilog=f"experiments:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name), metavar="EXPERIMENT")
    parser.add_argument("--packs", type=Path, default=ROOT.parent / "shared/data", help="the folder of the data packs")
    parser.add_argument("--out", type=Path, default=ROOT / "results/checks", help="the folder of the tables")
    args = parser.parse_args()
    failures = []
    for name in args.only:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["GE2AE_CACHE"] = str(Path(scratch, "cache"))
            experiment = Experiment(Path(scratch), args.packs, args.out)
            by_name[name](experiment)
        failures += [f"{name}: it is not so that {claim}." for claim in experiment.failures]
    sys.exit("\n".join(failures) or 0)
