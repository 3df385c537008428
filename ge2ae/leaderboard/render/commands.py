"""The command that repeats a run. A file or folder that is no longer in place is left for the reader to fill in."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ge2ae.config.paths import shipped_configs
from ge2ae.data.options import with_splits_as_given
from ge2ae.encoders.spec import RANDOM, EncoderSpec, check_exists, split_options
from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.packing import ELIDED
from ge2ae.records.result import CONFIG_NAME, EncoderEntry, Record, parse_config_inputs
from ge2ae.tasks import Task, all_tasks
from ge2ae.utils.errors import UserError

_tasks = cache(all_tasks)


@dataclass(frozen=True)
class MissingArgument:
    """An argument that the page asks for. It is `flag`, and the reader's answer between `before` and `after`."""

    question: str
    flag: str
    before: str = ""
    after: str = ""


@dataclass(frozen=True)
class RerunCommand:
    """A `ge2ae train` command, with the arguments that it still lacks."""

    #: Empty if none can be given.
    command: str
    remark: str = ""
    blanks: list[MissingArgument] = field(default_factory=list)


def rerun_command(run: Run, config: str, lists: Mapping[str, str] | None = None) -> RerunCommand:
    """Return the command that repeats a run.

    Args:
        run: The run.
        config: The text of its `config.py`, which is empty if it has none.
        lists: The data options that list its family's splits or shots, so that the command repeats those too.
    """
    lists = lists or {}
    record = run.record
    if record.tested:
        return _of_test(record, record.tested.weights, parse_config_inputs(config).get("data_root"))
    if not config:
        return _from_record(record, lists)
    inputs = parse_config_inputs(config)
    blanks = []
    if "encoder" in inputs and not _encoder_exists(inputs["encoder"]):
        blanks.append(_encoder_blank(record, inputs["encoder"]))
    arguments = [str(run.folder.absolute() / CONFIG_NAME)]
    if "data_root" in inputs and not Path(inputs["data_root"]).is_dir():
        _add_data(record, arguments, blanks)
    arguments += [f"--data-option={key}={value}" for key, value in lists.items()]
    remark = ""
    if record.hardware.devices > 1:
        remark = (
            f"It ran on {record.hardware.devices} devices. tools/dist_train.sh takes the same config for any number."
        )
    return RerunCommand(_command(record, arguments), remark, blanks)


def _of_test(record: Record, weights: str, root: str | None) -> RerunCommand:
    if root is None:
        return RerunCommand("", f"It is a test of {weights}.")
    options = [f"--data-option={key}={value}" for key, value in record.dataset.options.items()]
    return RerunCommand(shlex.join(["ge2ae", "test", weights, "--data-root", root, *options]))


def _from_record(record: Record, lists: Mapping[str, str]) -> RerunCommand:
    """Rebuild the command from a record's preset and changes. A record that is too old or was tuned gives none."""
    task = _tasks().get(record.task)
    protocol = record.protocol
    is_complete = protocol.is_plain_preset and record.dataset.digest and not record.removes_keys
    config = _shipped_config(task, protocol.preset) if task else None
    if config is None or not is_complete:
        remark = f"The record came without its {CONFIG_NAME}, and does not say enough to repeat the run."
        return RerunCommand("", remark)

    arguments = [config]
    blanks = []
    if ELIDED not in record.encoder.source and _encoder_exists(record.encoder.source):
        arguments.append(f"--encoder={record.encoder.name}={_as_recorded(record.encoder)}")
    else:
        blanks.append(_encoder_blank(record, record.encoder.source))
    _add_data(record, arguments, blanks)
    if record.transfer_seed:
        arguments.append(f"--seed={record.transfer_seed}")
    options = with_splits_as_given(record.dataset.options)
    if protocol.shots:
        options["shots"] = str(protocol.shots)
    arguments += [f"--data-option={key}={value}" for key, value in {**options, **lists}.items()]
    arguments += [f"--cfg-options={change}" for change in record.protocol_changes]
    remark = (
        f"The record came without its {CONFIG_NAME}, so this is rebuilt from it. "
        "It has repeated the run if the new result lands in this table."
    )
    return RerunCommand(_command(record, arguments), remark, blanks)


def _shipped_config(task: Task, name: str) -> str | None:
    """Return the config of a protocol's name. A preset may have moved on to a recipe of another name."""
    if name in task.presets and _declared_name(shipped_configs() / task.preset(name)) in (name, None):
        return task.preset(name)
    paths = [path for path in shipped_configs().glob(f"*/{task.kind}_*.py") if _declared_name(path) == name]
    return paths[0].relative_to(shipped_configs()).as_posix() if len(paths) == 1 else None


@cache
def _declared_name(config: Path) -> str | None:
    """Find `protocol_name` in the text of a config, without running it."""
    text = config.read_text(encoding="utf-8") if config.is_file() else ""
    match = re.search(r'^protocol_name = "(.*)"$', text, re.MULTILINE)
    return match[1] if match else None


def _command(record: Record, arguments: list[str]) -> str:
    """Write the command line. Each run has a folder of its own, where the same command resumes."""
    digest = record.dataset.digest or ""
    name = re.sub(r"[^\w.-]", "_", f"{record.task}_{record.run_key}_{digest[:8]}").rstrip("_")
    return shlex.join(["ge2ae", "train", *arguments, "--resume", "--work-dir", f"work_dirs/repeat/{name}"])


def _as_recorded(encoder: EncoderEntry) -> str:
    """Return an encoder's source, at the commits of the Hub that the run read."""
    if not (encoder.revision or encoder.base):
        return encoder.source
    return str(EncoderSpec.parse(encoder.source).pinned(encoder.revision, encoder.base))


def _encoder_exists(source: str) -> bool:
    try:
        check_exists(source)
    except (UserError, OSError, ValueError):
        return False
    return True


def _encoder_blank(record: Record, source: str) -> MissingArgument:
    """Ask for the encoder's path, and keep the `random:` before it and the options after it."""
    twin = RANDOM if source.startswith(RANDOM) else ""
    options = source.removeprefix(split_options(source)[0]) if record.encoder.options else ""
    return MissingArgument(
        question=f"Where is the encoder file of {record.encoder.name}?",
        flag="--encoder",
        before=f"{record.encoder.name}={twin}",
        after=options,
    )


def _add_data(record: Record, arguments: list[str], blanks: list[MissingArgument]) -> None:
    """Name the dataset by its pinned source, or else ask for its folder."""
    if record.dataset.source:
        arguments.append(f"--data-root={record.dataset.source}")
    else:
        blanks.append(MissingArgument(f"Where is the folder of {record.dataset.name}?", "--data-root"))
