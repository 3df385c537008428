"""How loose images are decoded: as in the run that they are for, unless the user says otherwise."""

from collections.abc import Mapping

from ge2ae.data.decoding import DECODING_OPTIONS, Decoding
from ge2ae.data.options import DataOptions
from ge2ae.records.result import RECORD_NAME, Record, read_record
from ge2ae.runs.folder import decoding_options, folder_of_run
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.values import drop_none


def decoding_for(record: Record | None, options: Mapping[str, object]) -> Decoding:
    """Return the decoding that the data options give, over that of a run. No image has a say in it."""
    if others := sorted(options.keys() - set(DECODING_OPTIONS)):
        raise ConfigError(
            "Prediction reads no labels, so it takes only the data options bits, background and bands, "
            f"not {others[0]}."
        )
    of_run = decoding_options(record) if record else {}
    return Decoding.of(DataOptions.parse({**of_run, **drop_none(options)}))


def record_of(source: str) -> Record | None:
    """Return the record of the run that an encoder's source string names, by its folder or by its encoder file."""
    folder = folder_of_run(source)
    return read_record(folder / RECORD_NAME) if folder else None
