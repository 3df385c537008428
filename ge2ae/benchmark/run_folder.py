"""A run's folder, and the guard that keeps one run from overwriting or resuming another."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ge2ae.benchmark import records
from ge2ae.errors import UserError, some_of
from ge2ae.storage import check_format_version, fingerprint, write_json

FORMAT_VERSION = 1
CONFIG_NAME = "config.py"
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

    def last_checkpoint(self) -> Path | None:
        """By its name alone, since mmengine stores the absolute path and the folder may have moved."""
        pointer = self.path / "last_checkpoint"
        return self.path / Path(pointer.read_text().strip()).name if pointer.is_file() else None

    def holds_training(self) -> bool:
        return self.settings_file.is_file() and self._settings() != TEST_SETTINGS

    def check(self, settings: dict[str, Any], resume: bool) -> None:
        """Refuse unless nothing here would be lost, or it is this very run and may go on."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. Give a folder for the run.")
        if not self.settings_file.is_file():
            ours = (CONFIG_NAME, records.FILE_NAME, "encoder.safetensors", "last_checkpoint")
            if in_the_way := [name for name in ours if (self.path / name).exists()]:
                raise UserError(f"{self.path} holds {some_of(in_the_way)} from elsewhere. Use another folder.")
            return
        earlier = self._settings()
        if not (self.record_file.exists() or self.last_checkpoint()):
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
