"""The command that repeats a run. A file or folder that is no longer in place is left for the reader to fill in."""

import re
import shlex
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ge2ae.encoders.spec import RANDOM, EncoderSpec, check_exists, split_options
from ge2ae.leaderboard.load import Run
from ge2ae.records.result import CONFIG_NAME, EncoderEntry, Record, parse_config_inputs
from ge2ae.tasks import all_tasks
from ge2ae.utils.errors import UserError

_tasks = cache(all_tasks)
#: The recipes by protocol name, for a task whose names are not its presets.
RECIPES = {
    "few-shot": {
        "mieb": "classification/few-shot_quick.py",
        "224px": "classification/few-shot_224px.py",
        "smoke": "classification/few-shot_smoke.py",
    }
}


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


def rerun_command(run: Run, config: str) -> RerunCommand:
    """Return the command that repeats a run, given the text of its `config.py`, which is empty if it has none."""
    record = run.record
    if not config:
        return _from_record(record)
    inputs = parse_config_inputs(config)
    blanks = []
    if "encoder" in inputs and not _encoder_exists(inputs["encoder"]):
        blanks.append(_encoder_blank(record, inputs["encoder"]))
    if "data_root" in inputs and not Path(inputs["data_root"]).is_dir():
        blanks.append(_data_blank(record))
    remark = ""
    if record.hardware.devices > 1:
        remark = (
            f"It ran on {record.hardware.devices} devices. tools/dist_train.sh takes the same config for any number."
        )
    return RerunCommand(_command(record, [str(run.folder.absolute() / CONFIG_NAME)]), remark, blanks)


def _from_record(record: Record) -> RerunCommand:
    """Rebuild the command from a record's preset and changes. A record that is too old or was tuned gives none."""
    task = _tasks().get(record.task)
    protocol = record.protocol
    is_complete = protocol.is_plain_preset and record.dataset.digest and not record.removes_keys
    recipes = RECIPES.get(record.task) or (task.presets if task else {})
    if protocol.preset not in recipes or not is_complete:
        remark = f"The record came without its {CONFIG_NAME}, and does not say enough to repeat the run."
        return RerunCommand("", remark)

    arguments = [str(recipes[protocol.preset])]
    blanks = []
    if _encoder_exists(record.encoder.source):
        arguments.append(f"--encoder={record.encoder.name}={_as_recorded(record.encoder)}")
    else:
        blanks.append(_encoder_blank(record, record.encoder.source))
    blanks.append(_data_blank(record))
    if record.transfer_seed:
        arguments.append(f"--seed={record.transfer_seed}")
    options = dict(record.dataset.options)
    if protocol.shots:
        options["shots"] = str(protocol.shots)
    arguments += [f"--data-option={key}={value}" for key, value in options.items()]
    arguments += [f"--cfg-options={change}" for change in record.protocol_changes]
    remark = (
        f"The record came without its {CONFIG_NAME}, so this is rebuilt from it. "
        "It has repeated the run if the new result lands in this table."
    )
    return RerunCommand(_command(record, arguments), remark, blanks)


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


def _data_blank(record: Record) -> MissingArgument:
    return MissingArgument(f"Where is the folder of {record.dataset.name}?", "--data-root")
