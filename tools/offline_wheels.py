"""Download the wheels that ge2ae and its GPU report need on a Linux machine that has PyTorch and no network.

They are the requirements of setup.cfg, and all that those require in turn. `make offline-wheels` runs this.
"""

import argparse
import configparser
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from email.parser import BytesParser
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

ROOT = Path(__file__).parents[1]
#: The report runs the GPU tests, and writes ge2ae's metadata.
FOR_THE_REPORT = ("pytest", "setuptools")
#: These must fit the machine's CUDA, so they are never carried there.
ITS_OWN = ("torch", "torchvision")
#: mmcv asks for OpenCV's desktop build, which cannot load on a server without libGL.
REPLACEMENTS = {"opencv-python": "opencv-python-headless"}
#: The wheels may need at most this minor version of glibc 2, which RHEL 8 has.
GLIBC = 28
#: The name of the file that lists the wheels which this script has put into a folder.
LISTING = "gathered.txt"

#: It takes requirements, and returns a wheel for each.
Download = Callable[[list[str]], list[Path]]


def own_requirements() -> list[Requirement]:
    """Read what ge2ae and the report require from setup.cfg."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    required = map(Requirement, filter(None, setup["options"]["install_requires"].splitlines()))
    for_developers = map(Requirement, filter(None, setup["options.extras_require"]["dev"].splitlines()))
    return [*required, *(each for each in for_developers if each.name in FOR_THE_REPORT)]


def gather(
    requirements: Iterable[Requirement], present: Mapping[str, str], markers: dict[str, str], download: Download
) -> list[Path]:
    """Return a wheel for each requirement that the other machine does not meet, and for theirs in turn.

    pip cannot resolve for another machine's packages, and would fetch gigabytes of CUDA for torch.

    Args:
        requirements: What is wanted.
        present: The version of each package that the other machine has.
        markers: Its values of the environment markers.
        download: What fetches wheels.
    """
    versions = dict(present)
    wanted: dict[str, SpecifierSet] = {}
    extras: dict[str, set[str]] = {}
    wheels: dict[str, Path] = {}
    pending = [each for each in requirements if _applies(each, markers, {""})]
    while pending:
        changed = set()
        for requirement in pending:
            name = _name(requirement.name)
            wanted[name] = wanted.get(name, SpecifierSet()) & requirement.specifier
            if not requirement.extras <= extras.setdefault(name, {""}):
                extras[name] |= requirement.extras
                changed.add(name)
        unmet = [
            f"{name}{specifier}"
            for name, specifier in wanted.items()
            if name not in ITS_OWN and not (name in versions and specifier.contains(versions[name], prereleases=True))
        ]
        for wheel in download(unmet) if unmet else ():
            name, version, _, _ = parse_wheel_filename(wheel.name)
            wheels[name] = wheel
            versions[name] = str(version)
            changed.add(name)
        pending = [
            each
            for name in sorted(changed & wheels.keys())
            for each in _requirements_of(wheels[name])
            if _applies(each, markers, extras[name])
        ]
    return sorted(wheels.values(), key=lambda wheel: wheel.name.lower())


def read_versions(path: Path) -> dict[str, str]:
    """Read the output of `pip list --format=freeze`."""
    lines = (line.partition("==") for line in path.read_text(encoding="utf-8-sig").splitlines())
    return {_name(name.strip()): version.strip() for name, _, version in lines if version}


def _name(name: str) -> str:
    canonical = canonicalize_name(name)
    return REPLACEMENTS.get(canonical, canonical)


def _applies(requirement: Requirement, markers: dict[str, str], extras: set[str]) -> bool:
    marker = requirement.marker
    return marker is None or any(marker.evaluate({**markers, "extra": extra}) for extra in extras)


def _requirements_of(wheel: Path) -> list[Requirement]:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA") and name.count("/") == 1)
        metadata = BytesParser().parsebytes(archive.read(name), headersonly=True)
    return [Requirement(line) for line in metadata.get_all("Requires-Dist", [])]


def _download(requirements: list[str], python: str, arch: str, scratch: Path) -> list[Path]:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    platforms = [f"manylinux_2_{minor}_{arch}" for minor in range(GLIBC, 16, -1)] + [f"manylinux2014_{arch}"]
    flags = ["--quiet", "--no-deps", "--only-binary=:all:", "--implementation=cp", f"--python-version={python}"]
    flags += [f"--platform={platform}" for platform in platforms]
    if subprocess.run([sys.executable, "-m", "pip", "download", *flags, f"--dest={folder}", *requirements]).returncode:
        sys.exit(f"pip could not download the wheels for Python {python} on {arch}.")
    return list(folder.glob("*.whl"))


def _replace_wheels(folder: Path, wheels: list[Path]) -> None:
    """Move the wheels into the folder, in place of those gathered before. Two versions cannot be installed."""
    listing = folder / LISTING
    earlier = listing.read_text().split() if listing.is_file() else []
    for path in folder.glob("*.whl"):
        if path.name in earlier:
            path.unlink()
    listing.write_text("".join(f"{wheel.name}\n" for wheel in wheels))
    for wheel in wheels:
        wheel.replace(folder / wheel.name)


def _path(text: str) -> Path:
    return Path(text).expanduser()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.offline_wheels", description=__doc__)
    parser.add_argument("--wheels", type=_path, default=ROOT / "work_dirs/wheels", metavar="DIR")
    parser.add_argument("--have", type=_path, metavar="FILE", help="that machine's `pip list --format=freeze`")
    parser.add_argument("--python", default="3.12", help="that machine's Python (default: 3.12)")
    parser.add_argument("--arch", default="x86_64", help="its processor, as `uname -m` names it (default: x86_64)")
    args = parser.parse_args()
    present = read_versions(args.have) if args.have and args.have.is_file() else {}
    if args.have and not present:
        parser.error(f"{args.have} lists no package. Write it there with `pip list --format=freeze`.")
    markers = {
        "python_version": ".".join(args.python.split(".")[:2]),
        "python_full_version": args.python,
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": args.arch,
    }
    args.wheels.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.wheels) as scratch:
        wheels = gather(
            own_requirements(), present, markers, lambda unmet: _download(unmet, args.python, args.arch, Path(scratch))
        )
        size = sum(wheel.stat().st_size for wheel in wheels)
        _replace_wheels(args.wheels, wheels)
    print(f"{args.wheels} has {len(wheels)} wheels, of {size / 2**20:.1f} MiB in all.")


if __name__ == "__main__":
    main()
