"""Prepares the commands' environment within the report's folder, and finds out what it has."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tools.gpu_report.processes import ROOT
from tools.gpu_report.stage import SCRIPTS, Stage

#: The folder of all that can be made again.
SCRATCH = "scratch"
#: The doctor reads ge2ae's requirements from its metadata. Installing it would build in the checkout.
WRITE_METADATA = "import sys, setuptools.build_meta as build; build.prepare_metadata_for_build_wheel(sys.argv[1])"


def command_variables(folder: Path, temporary: Path) -> dict[str, str]:
    """Return an environment that runs this checkout's code, asks no hub, and writes nothing into the checkout."""
    scratch = folder / SCRATCH
    paths = [ROOT, scratch / "metadata", scratch / "site", os.environ.get("PYTHONPATH")]
    caches = {"GE2AE_CACHE": str(scratch / "cache"), "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor")}
    return {
        **caches,
        **os.environ,
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "PYTHONPYCACHEPREFIX": os.environ.get("PYTHONPYCACHEPREFIX") or str(scratch / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",  # Many images set it, and each process would then compile all of torch.
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "TMPDIR": str(temporary),
    }


def prepare(stage: Stage, wheels: Path | None) -> bool:
    """Install the wheels and note the machine. Return whether the stage can run, and record why if it cannot."""
    if wheels and not _install(stage, wheels):
        return False
    metadata = stage.folder / SCRATCH / "metadata"
    shutil.rmtree(metadata, ignore_errors=True)
    metadata.mkdir(parents=True)
    found = stage.fresh_file("machine.json")
    ending = stage.python("metadata", "-c", WRITE_METADATA, metadata)
    if ending.status == 0:
        ending = stage.python("machine", "-m", f"{SCRIPTS}.machine", found)
    if found.is_file():
        machine = json.loads(found.read_text(encoding="utf-8"))
        stage.result.machine = machine["description"]
        stage.gpu_memory = tuple(machine["gpu_memory"])
        stage.cores = machine["cores"]
    if ending.status != 0:
        stage.add_fault("The environment", ending)
    return ending.status == 0


def _install(stage: Stage, wheels: Path) -> bool:
    """Install the wheels into the report's folder, unless these very ones are there."""
    site = stage.folder / SCRATCH / "site"
    files = sorted(wheels.glob("*.whl"))
    stamp = site / "wheels.txt"
    listing = "".join(f"{path.name} {path.stat().st_size}\n" for path in files)
    if stamp.is_file() and stamp.read_text() == listing:
        return True
    shutil.rmtree(site, ignore_errors=True)
    flags = ["--no-index", "--no-deps", "--no-compile", "--no-cache-dir", "--disable-pip-version-check"]
    ending = stage.python("wheels", "-m", "pip", "install", *flags, "--target", site, *files)
    if ending.status != 0:
        stage.add_fault("Installing the wheels", ending)
        return False
    stamp.write_text(listing)
    return True


def describe_commit(given: str | None) -> str:
    """Say which commit this checkout is at. A copy without its history has only the one that the user gives."""
    commit = _git("rev-parse", "--short", "HEAD") if (ROOT / ".git").exists() else ""
    if commit:
        changes = ", with changes that are not committed" if _git("status", "--porcelain") else ""
        return f"Commit {commit}{changes}."
    if given:
        return f"Commit {given}, as stated by COMMIT."
    return "The commit is unknown, since git cannot read this copy. COMMIT=HASH states it."


def _git(*arguments: str) -> str:
    if not shutil.which("git"):
        return ""
    done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=ROOT, capture_output=True, text=True)
    return "" if done.returncode else done.stdout.strip()
