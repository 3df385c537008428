"""A run's folder, and the guard that keeps one run from overwriting or resuming another."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ge2ae.benchmark import records
from ge2ae.console import say
from ge2ae.engine.checkpoint_files import POINTER
from ge2ae.errors import UserError, some_of
from ge2ae.locks import lock
from ge2ae.storage import check_format_version, fingerprint, remove_partial_files, write_json, write_text

FORMAT_VERSION = 1
OUR_NAMES = (
    *(records.FILE_NAME, records.CONFIG_NAME, records.CURVES_NAME, records.SAMPLES_NAME),
    *("encoder.safetensors", POINTER, "epoch_*.pth", "iter_*.pth", "reconstruction.png"),
)
#: A folder with any of these holds work that another run must not replace.
WORK_NAMES = (records.FILE_NAME, "encoder.safetensors", POINTER, "*.pth")
#: Scores are cheap to get again, so any test may take the folder of another.
TEST_SETTINGS = {"mode": "test"}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.json"

    @property
    def record_file(self) -> Path:
        return self.path / records.FILE_NAME

    def record(self) -> records.Record | None:
        return records.read_record(self.record_file) if self.record_file.is_file() else None

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. Give a folder for the run.")
        with lock(self.path / ".lock", wait) as held:
            if not held:
                raise UserError(f"Another process is working in {self.path}. Let it end, or use another folder.")
            remove_partial_files(self.path)
            yield

    @contextmanager
    def opened(
        self, settings: dict[str, Any], resume: bool, wait: bool = False, digest: str | None = None
    ) -> Iterator[records.Record | None]:
        """Lock and check the folder, and yield its record if it has one. `digest` is that of the data's contents."""
        with self.locked(wait):
            self._check(settings, resume)
            if digest:
                self.tie_to(digest)
            yield self.record()

    @property
    def digest(self) -> str | None:
        """A record that was copied here alone has it too."""
        if digest := records.read_digest(self.path):
            return digest
        return record.dataset.digest if (record := self.record()) else None

    def tie_to(self, digest: str) -> None:
        """Work that began with other contents of the same files cannot go on."""
        has_work = self.holds_work()
        if has_work and (earlier := self.digest) not in (None, digest):
            raise UserError(
                f"{self.path} holds a run on other data: images or masks have been edited since it began "
                f"(their digest was {earlier} and is {digest}). Use another folder."
            )
        if has_work and earlier is None:
            say(f"{self.path} has no digest of its data, so the files are taken to be unchanged since it began.")
        if not has_work or earlier is None:
            write_text(self.path / records.DIGEST_NAME, f"{digest}\n")

    def setting(self, key: str) -> Any:
        return self._settings().get(key) if self.settings_file.is_file() else None

    def holds(self, settings: dict[str, Any]) -> bool:
        return self.settings_file.is_file() and fingerprint(self._settings()) == fingerprint(settings)

    def holds_work(self) -> bool:
        return any(any(self.path.glob(name)) for name in WORK_NAMES)

    def holds_training(self) -> bool:
        return self.settings_file.is_file() and self._settings() != TEST_SETTINGS

    def _check(self, settings: dict[str, Any], resume: bool) -> None:
        """Refuse unless nothing here would be lost, or it is this very run and may go on."""
        if not self.settings_file.is_file():
            if in_the_way := [path.name for name in OUR_NAMES for path in sorted(self.path.glob(name))]:
                raise UserError(f"{self.path} holds {some_of(in_the_way)} from elsewhere. Use another folder.")
            return
        earlier = self._settings()
        if not self.holds_work():
            return
        settings = json.loads(json.dumps(settings))
        if fingerprint(earlier) != fingerprint(settings):
            differences = [
                f"{key} was {earlier.get(key)!r} and is {settings.get(key)!r}"
                for key in sorted(earlier.keys() | settings.keys(), key=lambda key: (key.count("."), key))
                if earlier.get(key) != settings.get(key)
            ]
            raise UserError(f"{self.path} holds another run: {some_of(differences, 3)}. Use another folder.")
        if not resume:
            raise UserError(f"{self.path} holds this run already. Add --resume, or use another --work-dir.")

    def claim(self, settings: dict[str, Any]) -> None:
        write_json(self.settings_file, {"format_version": FORMAT_VERSION, "settings": settings})

    def _settings(self) -> dict[str, Any]:
        try:
            content = json.loads(self.settings_file.read_bytes())
            check_format_version(self.settings_file, content["format_version"], FORMAT_VERSION)
            return dict(content["settings"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.settings_file} is damaged or not ours. Use another folder.") from error
