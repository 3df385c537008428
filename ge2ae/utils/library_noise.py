"""Turns the warnings of libraries into details, which `--verbose` shows and a run's log file keeps."""

import logging
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ge2ae.utils.logging import detail, logger, output, warn

#: The packages whose loggers write to the console by themselves.
LIBRARIES = (
    "huggingface_hub",
    "matplotlib",
    "mmengine",
    "onnx_ir",
    "onnxscript",
    "peft",
    "timm",
    "torch",
    "transformers",
)
#: These log through mmengine, and are often installed from a checkout.
OPENMMLAB = ("mmcv", "mmdet", "mmpretrain", "mmseg")
#: mmengine's only sign that a config's `init_cfg` has left weights untrained.
UNLOADED_WEIGHTS = "The model and loaded state dict do not match exactly"


def is_library(filename: str) -> bool:
    """Tell whether a source file is not the user's own. A library often names its caller, so ours count too."""
    path = Path(filename)
    if {"site-packages", "dist-packages"} & set(path.parts) or filename.startswith("<frozen"):
        return True
    sources = [getattr(sys.modules.get(name), "__file__", None) for name in ("ge2ae", *LIBRARIES, *OPENMMLAB)]
    folders = [Path(sysconfig.get_path("stdlib")), *(Path(source).parent for source in sources if source)]
    return any(map(path.is_relative_to, folders))


def divert_from_run(record: logging.LogRecord) -> bool:
    """Take a record from the console handler of a run's logger, as its filter. The run's log file has it already."""
    if _needs_attention(record):
        logger.warning(_describe(record))
    elif output.is_verbose or record.levelno >= logging.WARNING:
        logger.debug(_describe(record))
    return False


def _divert_library(record: logging.LogRecord) -> bool:
    """Take a library's record from a console handler, as its filter. Python's last resort handles the user's too."""
    if record.name.partition(".")[0] not in LIBRARIES:
        return True
    if _needs_attention(record):
        logger.warning(_describe(record))
    else:
        detail(_describe(record))
    return False


def _needs_attention(record: logging.LogRecord) -> bool:
    """Tell an error, a warning of the user's own hook or model, and the one of mmengine's that bears on a score."""
    if record.levelno != logging.WARNING:
        return record.levelno > logging.WARNING
    return UNLOADED_WEIGHTS in record.getMessage() or not is_library(record.pathname)


def _describe(record: logging.LogRecord) -> str:
    return f"{record.name} - {record.levelname} - {logging.Formatter().format(record)}"


def _show_warning(message: object, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any) -> None:
    say = detail if is_library(filename) else warn
    say(f"{filename}:{lineno}: {category.__name__}: {message}")


def _console_handlers(name: str) -> list[logging.Handler]:
    """List the handlers that write a library's records to the console. The root logger's are the user's own."""
    parts = name.split(".")
    loggers = [logging.getLogger(".".join(parts[:depth])) for depth in range(1, len(parts) + 1)]
    if name == "mmengine" and (mmengine := sys.modules.get("mmengine.logging")):
        loggers.append(mmengine.MMLogger.get_current_instance())  # It stands outside the tree of loggers.
    handlers = [handler for each in loggers for handler in each.handlers if isinstance(handler, logging.StreamHandler)]
    handlers = [handler for handler in handlers if not isinstance(handler, logging.FileHandler)]
    return [*handlers, *filter(None, [logging.lastResort])]


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Divert the libraries' warnings within the block. No filter of `warnings` and no logger's level changes."""
    show_warning = warnings.showwarning
    make_record = logging.getLogRecordFactory()
    diverted: set[logging.Handler] = set()

    # A library sets its handlers up when it is imported, which may be later, so each record looks for them.
    def make_diverted_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if (record.name or "").partition(".")[0] in LIBRARIES:
            for handler in _console_handlers(record.name):
                if divert_from_run not in handler.filters:
                    handler.addFilter(_divert_library)
                    diverted.add(handler)
        return record

    warnings.showwarning = _show_warning
    logging.setLogRecordFactory(make_diverted_record)
    try:
        yield
    finally:
        warnings.showwarning = show_warning
        logging.setLogRecordFactory(make_record)
        for handler in diverted:
            handler.removeFilter(_divert_library)
