"""Tells the files that ge2ae wrote in a board from all others. No symbolic link is ours, or is followed."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ge2ae.data.image_cache import IMAGE_CACHE, IMAGE_FILE, TAG_MARK, TAG_NAME
from ge2ae.encoders.spec import ENCODER_NAME
from ge2ae.records import result
from ge2ae.records.job import FEATURES, JOB_NAME, JOBS, LOG_NAME, MODULES, RUNS, SLURM_ID_NAME, STATE_NAME
from ge2ae.runs.folder import FURTHER_NAMES, OUR_NAMES, SAMPLE_FILES, SETTINGS_NAME, RunFolder
from ge2ae.utils.errors import UserError
from ge2ae.utils.ownership import is_ours

#: What a record is renamed to while its run is removed. It is a partial file's name, which a new run there clears.
TOMBSTONE = f".{result.RECORD_NAME}.00000000.partial"
#: The files that a user may edit in place, as in a spreadsheet.
EDITABLE = (".csv", ".py")
#: A file that is this many seconds younger than the record has been edited, since a run writes its record last.
EDIT_SECONDS = 1

# Each of these matches a path from the folder of a run, of a job, of the features or of the board.
PARTIAL = r"\.[^/]+\.[0-9a-f]{8}\.partial"
PART = r"[0-9a-f]{16}/(\d+-[0-9a-f]{8}\.safetensors|[0-9a-f]{16}\.lock)"
SCRATCH = rf"(.*/)?{PARTIAL}|\.layers-\w{{8}}/{PART}"
LAUNCH = r"\d{8}_\d{6}/(\d{8}_\d{6}(_\w+)?\.(log|json)|vis_data/(\d{8}_\d{6}\.json|scalars\.json|config\.py))"
CHECKPOINT = r"(epoch|iter)_\d+\.pth"
SUBMITIT = r"slurm/\d+_(submission\.sh|submitted\.pkl|\d+_(log\.out|log\.err|result\.pkl))"
JOB = "|".join([*map(re.escape, (JOB_NAME, STATE_NAME, LOG_NAME, SLURM_ID_NAME, "lock")), PARTIAL, SUBMITIT])
DRAFT = r"\.[^/]+_[0-9a-f]{32}\.pkl"
NAMED = "|".join(re.escape(name).replace(r"\*", r"\d+") for name in (*OUR_NAMES, *FURTHER_NAMES))
RUN = rf"{NAMED}|{result.SAMPLES_NAME}/({SAMPLE_FILES})|{LAUNCH}|{SCRATCH}"


def is_plain_file(path: Path) -> bool:
    """Tell whether a path is a file, and no link to one."""
    return path.is_file() and not path.is_symlink()


def lies_within(path: Path, board: Path) -> bool:
    """Tell whether a path is reached from the board without any link."""
    return path.resolve() == board.resolve() / path.relative_to(board)


def subfolders(folder: Path) -> list[Path]:
    """List the folders in a folder."""
    if folder.is_symlink() or not folder.is_dir():
        return []
    return sorted(path for path in folder.iterdir() if path.is_dir() and not path.is_symlink())


def matching(folder: Path, pattern: str) -> list[Path]:
    """List the files at any depth whose path from `folder` matches."""
    if folder.is_symlink():
        return []
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in sorted(names))
    return [path for path in paths if re.fullmatch(pattern, str(path.relative_to(folder))) and is_plain_file(path)]


def files_of_run(folder: Path, record: result.Record | None) -> list[Path]:
    """List what a run has written, with the tests of it that lie in its folder. `record` is `None` until it ends."""
    found = _own_files(folder)
    if record and not record.trained_steps:  # A probe writes no encoder file, so this one is an export.
        found = [path for path in found if path != folder / ENCODER_NAME]
    for settings in matching(folder, rf".+/{re.escape(SETTINGS_NAME)}"):
        with suppress(UserError):
            if not RunFolder(settings.parent).holds_training():  # A test writes no weights.
                found += [path for path in _own_files(settings.parent) if path.suffix != ".safetensors"]
    return list(dict.fromkeys(found))


def _own_files(folder: Path) -> list[Path]:
    found = matching(folder, RUN)
    records = [path for path in (folder / result.RECORD_NAME, folder / TOMBSTONE) if path in found]
    if not records:
        return found
    ended = records[0].stat().st_mtime + EDIT_SECONDS
    return [path for path in found if path.suffix not in EDITABLE or path.stat().st_mtime <= ended]


def scratch_files(board: Path) -> list[Path]:
    """List what killed processes have left half written."""
    found = [path for path in sorted(board.iterdir()) if re.fullmatch(PARTIAL, path.name) and is_plain_file(path)]
    for name in (RUNS, JOBS, FEATURES):
        for folder in subfolders(board / name):
            found += matching(folder, SCRATCH)
    for folder in subfolders(board / JOBS):
        if not (folder / JOB_NAME).exists():  # Its removal was interrupted.
            found += matching(folder, JOB)
    return found + matching(board / MODULES, f"{DRAFT}|{PARTIAL}")


def feature_files(board: Path) -> list[Path]:
    """List the feature cache. The token cache has no files that outlive their process."""
    return matching(board / FEATURES, PART)


def image_files(board: Path) -> list[Path]:
    """List the board's image cache, and those that stopped runs have of their own."""
    tags = matching(board, rf"(.+/)?{IMAGE_CACHE}/{re.escape(TAG_NAME)}")
    return [path for tag in tags if is_ours(tag, TAG_MARK) for path in (*matching(tag.parent, IMAGE_FILE), tag)]


def features_of(board: Path, content_hashes: Iterable[str]) -> list[Path]:
    """List the entries of the feature cache that some encoders have filled."""
    wanted = set(content_hashes)
    files = feature_files(board)
    entries = {path.parent for path in files if _encoder_of_part(path) in wanted}
    return [path for path in files if path.parent in entries]


def _encoder_of_part(path: Path) -> str | None:
    with suppress(SafetensorError, OSError), safe_open(path, framework="numpy") as file:
        return (file.metadata() or {}).get("encoder")
    return None
