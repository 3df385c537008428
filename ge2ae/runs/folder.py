"""A run's folder, and the guard that keeps one run from overwriting or resuming another."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ge2ae.config.protocol import USER_CODE
from ge2ae.data.listing import is_file
from ge2ae.data.options import NO_BACKGROUND
from ge2ae.encoders.spec import ENCODER_NAME, split_name, split_options
from ge2ae.records import mistakes, result
from ge2ae.utils.errors import DataError, UserError, format_list
from ge2ae.utils.locks import lock
from ge2ae.utils.logging import warn
from ge2ae.utils.ownership import check_may_replace
from ge2ae.utils.storage import fingerprint, read_json, remove_partial_files, write_json, write_text
from ge2ae.utils.values import drop_none

FORMAT_VERSION = 1
SETTINGS_NAME = "settings.json"
LOCK_NAME = ".lock"
#: The files that a run writes, and so may replace, and that `ge2ae clean` may remove. A `*` stands for a number.
OUR_NAMES = (
    SETTINGS_NAME,
    result.RECORD_NAME,
    result.CONFIG_NAME,
    result.CURVES_NAME,
    result.SAMPLES_NAME,
    result.MODEL_NAME,
    result.OUTCOMES_NAME,
    result.PREDICTIONS_NAME,
    ENCODER_NAME,
    result.LAST_CHECKPOINT_NAME,
    "epoch_*.pth",
    "iter_*.pth",
    "reconstruction.png",
)
#: The other files of ours in a run's folder. Finding one of these there stops no run.
FURTHER_NAMES = (LOCK_NAME, result.DIGEST_NAME, result.PICKLE_NAME, result.FREED_NAME)
#: Matches the path within `samples/` of each file that a run writes there.
SAMPLE_FILES = (
    rf"(({'|'.join(result.PANELS)})/)?\d+\.jpg|{result.CAPTIONS_NAME}|"
    rf"{mistakes.FOLDER.name}/(\d+\.jpg|\d+-(prediction|truth|errors)\.png|{mistakes.INDEX_NAME})"
)
#: A folder with any of these holds work that another run must not replace.
WORK_NAMES = (result.RECORD_NAME, ENCODER_NAME, result.LAST_CHECKPOINT_NAME, "*.pth")
#: Scores are cheap to get again, so any test may take the folder of another.
TEST_SETTINGS: dict[str, object] = {"mode": "test"}


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run, which need not exist yet. Its `settings.json` says whose it is."""

    path: Path

    @property
    def settings_file(self) -> Path:
        return self.path / SETTINGS_NAME

    @property
    def record_file(self) -> Path:
        return self.path / result.RECORD_NAME

    def record(self) -> result.Record | None:
        """Read the record, or return `None` if the run has not finished."""
        return result.read_record(self.record_file) if self.record_file.is_file() else None

    def settings(self) -> dict[str, object]:
        """Read the settings of the run that has claimed the folder."""
        return read_json(self.settings_file, _Settings, FORMAT_VERSION, "Use another folder.").settings

    def claim(self, settings: dict[str, object]) -> None:
        """Mark the folder as that of the run with these settings."""
        write_json(self.settings_file, {"format_version": FORMAT_VERSION, "settings": settings})

    def holds_work(self) -> bool:
        """Tell whether another run would destroy a result or a checkpoint here."""
        return any(any(self.path.glob(name)) for name in WORK_NAMES)

    def holds_training(self) -> bool:
        """Tell whether a run other than a test has claimed the folder."""
        return self.settings_file.is_file() and self.settings() != TEST_SETTINGS

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Keep other processes out of the folder. With `wait`, one that is in it is waited for."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. Give a folder for the run.")
        with lock(self.path / LOCK_NAME, wait) as held:
            if not held:
                raise UserError(f"Another process is working in {self.path}. Let it end, or use another folder.")
            remove_partial_files(self.path)
            yield

    @contextmanager
    def opened(
        self, settings: dict[str, object], resume: bool, wait: bool = False, digest: str | None = None
    ) -> Iterator[result.Record | None]:
        """Lock and check the folder, and yield its record if it has one. `digest` is that of the data's contents."""
        with self.locked(wait):
            self._check(settings, resume)
            if digest:
                self.pin_data_digest(digest)
            yield self.record()

    @property
    def digest(self) -> str | None:
        """The digest of the run's data. A record that was copied here alone has it too."""
        if digest := result.read_digest(self.path):
            return digest
        record = self.record()
        return record.dataset.digest if record else None

    def pin_data_digest(self, digest: str) -> None:
        """Store the data's digest, and refuse work that began with other contents of the same files."""
        if self.holds_work():
            earlier = self.digest
            if earlier == digest:
                return
            if earlier is not None:
                raise DataError(
                    f"{self.path} holds a run on other data: images or masks have been edited since it began "
                    f"(their digest was {earlier} and is {digest}). Use another folder."
                )
            warn(f"{self.path} has no digest of its data, so the files are taken to be unchanged since it began.")
        write_text(self.path / result.DIGEST_NAME, f"{digest}\n")

    def _check(self, settings: dict[str, object], resume: bool) -> None:
        """Refuse unless nothing here would be lost, or it is this very run and may go on."""
        found = [path for name in OUR_NAMES for path in sorted(self.path.glob(name))]
        check_may_replace(found, self.settings_file, '"settings"', writer="a run", cure="Use another folder.")
        if not found:
            return
        earlier = self.settings()
        if not self.holds_work():
            return
        settings = json.loads(json.dumps(settings))
        if earlier.get(USER_CODE) and settings.get(USER_CODE) not in (None, earlier[USER_CODE]):
            raise UserError(
                f"{self.path} holds another run: the code of your method has changed since it began. "
                "Use another folder, or put the earlier code back."
            )
        if fingerprint(earlier) != fingerprint(settings):
            keys = sorted(earlier.keys() | settings.keys(), key=lambda key: (key.count("."), key))
            differences = [
                f"{key} was {earlier.get(key)!r} and is {settings.get(key)!r}"
                for key in keys
                if earlier.get(key) != settings.get(key)
            ]
            raise UserError(
                f"{self.path} holds another run: {format_list(differences, 3)}. Use another folder. "
                f"To go on with that run, give `ge2ae train` its own {result.CONFIG_NAME}."
            )
        if not resume:
            raise UserError(f"{self.path} holds this run already. Add --resume, or use another --work-dir.")


def folder_of_run(source: str) -> Path | None:
    """Return the folder of the finished run that an encoder's source string names, by itself or by its encoder file."""
    path = Path(split_options(split_name(source)[1])[0]).expanduser()
    folder = path.parent if path.name == ENCODER_NAME else path
    return folder if is_file(folder / result.RECORD_NAME) else None


def decoding_options(record: result.Record) -> dict[str, object]:
    """Return the data options that decode any image as a run has decoded its own."""
    data = record.dataset
    background = NO_BACKGROUND if data.background is None else data.background
    options = {
        "bits": data.bits or data.options.get("bits"),
        "background": background,
        "bands": data.options.get("bands"),
    }
    return drop_none(options)


@dataclass(frozen=True)
class _Settings:
    settings: dict[str, object]
