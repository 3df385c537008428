"""Answers a finished benchmark without planning it, and so without torch.

A benchmark that ends well leaves a receipt. The same call skips the planner only if each of the planner's inputs is
shown to be as it was. The data is read again by the planner's own reader, the Hub is asked again, and all else is
compared by its stamp. The leaderboard is always made anew from the records.

The user's own Python may read anything, so a benchmark that runs any gets no receipt.
"""

import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from ge2ae.benchmark.options import LaunchOptions
from ge2ae.benchmark.publishing import log_count, publish
from ge2ae.benchmark.replay import replay
from ge2ae.benchmark.stamps import Stamp, environment_stamp, file_stamps
from ge2ae.benchmark.suite import Suite
from ge2ae.config.paths import find_file, shipped_configs
from ge2ae.data.cache import CacheFile, hash_name
from ge2ae.data.image_cache import caching_images
from ge2ae.encoders.spec import EncoderSpec
from ge2ae.leaderboard.leaderboard import Leaderboard, check_can_publish
from ge2ae.records.job import JOBS, RUNS
from ge2ae.records.receipt import Receipt
from ge2ae.utils.errors import UserError
from ge2ae.utils.hub_answers import HubAnswer, noting_answers
from ge2ae.utils.imports import without_collections
from ge2ae.utils.logging import log, logger, output
from ge2ae.utils.plugins import plugins
from ge2ae.utils.storage import fingerprint
from ge2ae.utils.threads import ThreadPool

#: An adapter's base may lie anywhere.
ADAPTER_CONFIG = "adapter_config.json"


class Shortcut:
    """The receipt of one call of a benchmark. Make it before the planning, whose inputs may change meanwhile.

    Args:
        suite: The suite, with its encoders.
        out: The benchmark's folder.
        launch: The other arguments of the call.
        configs: The config files that the suite names.
    """

    def __init__(self, suite: Suite, out: Path, launch: LaunchOptions, configs: Sequence[str | Path]) -> None:
        self.suite = suite
        self.out = out
        self.launch = launch
        self._file = CacheFile("receipts-v1", hash_name(out.absolute()))
        self._key = None if launch.dry_run or plugins() else self._key_of_call(configs)
        self._receipt = None
        if self._key and not output.is_verbose and not _may_have_own_components():
            self._receipt = self._file.load_struct(Receipt, self._key)

    @property
    def is_promising(self) -> bool:
        """Whether this very call has finished before."""
        return self._receipt is not None

    def take(self) -> Leaderboard | None:
        """Publish and return the leaderboard if nothing has changed, and otherwise return `None`."""
        receipt = self._receipt
        if receipt is None:
            return None
        log(f"Looking for changes since the last benchmark in {self.out}.")
        with without_collections():
            if not self._holds(receipt):
                return None
        check_can_publish(self.out)
        replay(receipt.messages)
        log_count(receipt.runs, receipt.runs)
        return publish(self.out, self.suite, self.launch, receipt.names)

    def stamp(self, answers: Sequence[HubAnswer]) -> str:
        """Return a fingerprint of the files of the benchmark's jobs and runs, and of its models in the Hub's cache."""
        out = self.out.absolute()
        return fingerprint(file_stamps([out / JOBS, out / RUNS, *filter(None, (each.folder for each in answers))]))

    def leave(self, receipt: Receipt) -> None:
        """Keep the receipt for the next call, unless a change to one of the inputs could go unseen."""
        folders = [Path(each.folder) for each in receipt.answers if each.folder]
        if self._key and not _has_adapter(file_stamps(folders)) and _survives_storing(receipt):
            self._file.save_struct(receipt, self._key)

    def _key_of_call(self, configs: Sequence[str | Path]) -> bytes | None:
        """Return a fingerprint of the arguments and of all that they name but the data, or `None` if none would do."""
        suite = self.suite
        paths = [find_file(name) for name in configs]
        if not all(path and path.resolve().is_relative_to(shipped_configs().resolve()) for path in paths):
            return None
        specs = [spec.absolute() for spec in suite.encoder_specs() if not suite.is_twin(spec)]
        files = file_stamps(path for spec in specs for path in _files_of(spec))
        if _has_adapter(files) or not all(self._file.has_settled(each.ctime_ns) for each in files):
            return None
        arguments = repr((suite, replace(self.launch, print_tables=None), self.out))
        places = [*map(suite.root, suite.steps), *map(str, specs), *map(str, paths)]
        return fingerprint([arguments, places, files, environment_stamp(), logger.isEnabledFor(logging.INFO)]).encode()

    def _holds(self, receipt: Receipt) -> bool:
        if self.stamp(receipt.answers) != receipt.stamp:
            return False
        from ge2ae.benchmark.datasets import DatasetReader

        try:
            with ThreadPool() as pool, caching_images(self.out):
                answers = _ask_again(receipt.answers, pool)  # The data is read while the Hub answers.
                return all(map(DatasetReader().is_unchanged, receipt.readings)) and list(answers) == receipt.answers
        except (UserError, OSError):  # The planner meets it too, and explains it.
            return False


def _may_have_own_components() -> bool:
    """Tell whether this process has OpenMMLab's registries, in which a notebook can replace any component."""
    return "mmengine.registry" in sys.modules


def _files_of(spec: EncoderSpec) -> list[Path]:
    """List an encoder's own file or folder, with the files around it in which an importer looks for its settings."""
    path = spec.path
    if path is None:
        return []
    return [path, *sorted(path.parent.glob("*config.json")), path.parent.parent / "params.txt"]


def _has_adapter(files: Sequence[Stamp]) -> bool:
    return any(each.path.endswith(ADAPTER_CONFIG) for each in files)


def _survives_storing(receipt: Receipt) -> bool:
    try:
        msgspec.msgpack.encode(receipt)
    except (TypeError, ValueError, OverflowError):  # As for a path that is no UTF-8.
        return False
    return True


def _ask_again(answers: Sequence[HubAnswer], pool: ThreadPool) -> Iterator[HubAnswer]:
    if not answers:
        return iter(())
    from ge2ae.utils import hub

    def ask(earlier: HubAnswer) -> HubAnswer:
        with noting_answers() as noted:
            hub.resolve(earlier.name, earlier.files)
        return noted[0]

    return pool.map(ask, answers)
