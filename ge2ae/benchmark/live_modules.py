"""Encoders that are given as live modules, and are pickled so that a job's process can open them."""

import re
import uuid
from collections.abc import Mapping
from pathlib import Path

from ge2ae.encoders.spec import PY
from ge2ae.models.architecture import PICKLE_SUFFIX
from ge2ae.records.job import MODULES
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.storage import fingerprint


def live_source(module: object, path: Path) -> str:
    """Pickle a module into `path`, and return the source that opens it."""
    from torch import nn

    from ge2ae.encoders.importers.own_module import write_pickle

    if not isinstance(module, nn.Module):
        raise ConfigError(f"An encoder is given as {type(module).__name__}. Give a source, or an nn.Module.")
    write_pickle(module, path)
    return f"{PY}{path.absolute()}"


def stored_source(module: object, name: str, options: Mapping[str, str], out: Path) -> str:
    """Pickle a module into a benchmark's folder, and return its source.

    The file is named by its content hash, since queued jobs and finished runs go on reading it.
    """
    from ge2ae.encoders.importers.own_module import hash_of_pickle

    safe_name = re.sub(r"[^A-Za-z0-9.-]+", "_", name)[:40]
    stem = f"{safe_name}_{fingerprint(name)[:8]}"
    draft = (out / MODULES / f".{stem}_{uuid.uuid4().hex}{PICKLE_SUFFIX}").absolute()  # Other calls may share `out`.
    try:
        live_source(module, draft)
        content_hash = hash_of_pickle(draft, options, f"The module {name}")
        path = draft.replace(draft.with_name(f"{stem}_{content_hash[:16]}{PICKLE_SUFFIX}"))
    finally:
        draft.unlink(missing_ok=True)
    return f"{PY}{path}"
