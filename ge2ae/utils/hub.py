"""Repositories of the Hugging Face Hub: a revision is resolved once, and each failure is told with its cause."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from huggingface_hub import constants, hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from ge2ae.utils.errors import CheckpointError, DataError, UserError
from ge2ae.utils.hub_answers import HubAnswer, note_answer
from ge2ae.utils.storage import OUT_OF_SPACE

COMMIT = re.compile(r"[0-9a-f]{40}")
Kind = Literal["model", "dataset"]
ERRORS: dict[Kind, type[UserError]] = {"model": CheckpointError, "dataset": DataError}


@dataclass
class Snapshot:
    """A repository at one revision. `resolve` makes that a commit."""

    repository: str
    revision: str
    kind: Kind = "model"
    #: Why the Hub is out of reach, once that has shown. From then on, the cache stands for the repository.
    outage: Exception | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.repository}@{self.revision}"

    def find(self, file: str) -> Path | None:
        """Return the path of a file in the cache, after a download if need be, or `None` if there is no such file."""
        with self.explaining_errors():
            cached = try_to_load_from_cache(self.repository, file, revision=self.revision, repo_type=self.kind)
            if cached is not None and COMMIT.fullmatch(self.revision):  # The cache also knows what a commit lacks.
                return Path(cached) if isinstance(cached, str) else None
            return self._download(file)

    def check_reached(self) -> None:
        """Refuse to call a needed file absent, if the Hub could not be asked for it."""
        if self.outage:
            raise ERRORS[self.kind](self._explanation(self.outage)) from self.outage

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turn the errors of `huggingface_hub` in the block into a `UserError` that names the cause and the cure."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, OSError) and not type(error).__module__.startswith(("huggingface_hub", "http")):
                raise
            raise ERRORS[self.kind](self._explanation(_cause(error))) from error

    def _download(self, file: str) -> Path | None:
        place = {"revision": self.revision, "repo_type": self.kind, "local_files_only": self.outage is not None}
        try:
            return Path(hf_hub_download(self.repository, file, **place))  # type: ignore[call-overload]
        except (LocalEntryNotFoundError, HfHubHTTPError) as error:
            cause = _cause(error)
            if not isinstance(cause, HfHubHTTPError):
                self.outage = self.outage or cause
            # A mirror may answer with a bare 404. Any other answer leaves open whether the file exists.
            elif cause.response.status_code != 404 or isinstance(
                cause, RepositoryNotFoundError | RevisionNotFoundError
            ):
                raise
            return None

    def _explanation(self, error: Exception) -> str:
        name = self.repository
        page = f"{constants.ENDPOINT}/{'datasets/' if self.kind == 'dataset' else ''}{name}"
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        detail = " ".join(str(getattr(error, "server_message", None) or error).split()).rstrip(".")
        if isinstance(error, HFValidationError):
            return f"{name} is neither a folder nor a name on the Hub. Check the path, or write ORG/NAME."
        if isinstance(error, GatedRepoError):
            return (
                f"The {self.kind} {name} is gated. Accept its terms at {page}, and log in to that account with "
                "`hf auth login`, or set HF_TOKEN."
            )
        if isinstance(error, RepositoryNotFoundError):
            return (
                f"The Hub has no {self.kind} {name}, and no folder has that name. Check the spelling. "
                "If it is private, log in with `hf auth login`."
            )
        if isinstance(error, RevisionNotFoundError):
            return f"{name} has no revision {self.revision!r}. Give a branch, a tag or a commit of {page}."
        if isinstance(error, OfflineModeIsEnabled):
            return f"HF_HUB_OFFLINE is set, and the cache lacks files of {self}. Load it once without that variable."
        if status in (401, 403):
            return f"The Hub refuses access to {name} ({status}: {detail}). Log in again with `hf auth login`."
        if status == 429:
            return (
                f"The Hub has had too many requests (429), and did not send {name}. Wait a few minutes, "
                "or set HF_HUB_OFFLINE=1 if it is in the cache."
            )
        if status:
            return f"The Hub did not send {name} ({status}: {detail}). Try again later."
        if isinstance(error, OSError) and (error.filename or error.errno in OUT_OF_SPACE):
            return f"{name} cannot be cached ({detail}). Set HF_HOME to a folder with room, to which you may write."
        return f"The Hub cannot be reached ({detail}), and the cache lacks files of {self}. Check the network."


def resolve(name: str, files: Sequence[str], kind: Kind = "model") -> Snapshot | None:
    """Resolve `ORG/NAME[@REVISION]` to a commit, by fetching the first of `files` that it has. `None` if it has none.

    Unlike a question to the Hub's API, this shows at once whether the files may be read, and falls back on the cache.
    """
    asked = _asked(name, kind)
    # The cache keeps a file as snapshots/COMMIT/FILE.
    folder = next((path.parents[file.count("/")] for file in files if (path := asked.find(file))), None)
    if kind == "model":
        note_answer(HubAnswer(name, list(files), str(folder) if folder else None, was_reached=not asked.outage))
    if folder:
        return Snapshot(asked.repository, folder.name, kind, asked.outage)
    asked.check_reached()
    return None


def fetch_matching(name: str, patterns: list[str], kind: Kind = "model") -> Path:
    """Fetch the files of `ORG/NAME[@REVISION]` that match, and return their folder, which is named as their commit."""
    asked = _asked(name, kind)
    with asked.explaining_errors():
        return Path(
            snapshot_download(asked.repository, repo_type=kind, revision=asked.revision, allow_patterns=patterns)
        )


def is_outage(error: Exception) -> bool:
    """Tell whether the Hub could not be asked or could not answer, as opposed to a refusal or a fault of the disk."""
    if isinstance(error, HfHubHTTPError):
        return error.response.status_code == 429 or error.response.status_code >= 500
    return isinstance(error, OfflineModeIsEnabled) or type(error).__module__.startswith("http")


def _asked(name: str, kind: Kind) -> Snapshot:
    repository, _, revision = name.partition("@")
    return Snapshot(repository, revision or constants.DEFAULT_REVISION, kind)


def _cause(error: Exception) -> Exception:
    """Return the failure behind `huggingface_hub`'s report that a file is not in the cache."""
    is_report = isinstance(error, LocalEntryNotFoundError) and isinstance(error.__cause__, Exception)
    return error.__cause__ if is_report else error  # type: ignore[return-value]
