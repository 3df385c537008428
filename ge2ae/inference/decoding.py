"""How loose images are decoded: as in the run that they are for, unless the user says otherwise."""

from collections.abc import Mapping
from pathlib import Path

from ge2ae.data.decoding import DECODING_OPTIONS, Decoding
from ge2ae.data.listing import is_file
from ge2ae.data.options import NO_BACKGROUND, DataOptions
from ge2ae.encoders.spec import ENCODER_NAME, split_name, split_options
from ge2ae.records.result import RECORD_NAME, Record, read_record
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.values import drop_none


def decoding_for(record: Record | None, options: Mapping[str, object]) -> Decoding:
    """Return the decoding that the data options give, over that of a run. No image has a say in it."""
    if others := sorted(options.keys() - set(DECODING_OPTIONS)):
        raise ConfigError(
            "Prediction reads no labels, so it takes only the data options bits, background and bands, "
            f"not {others[0]}."
        )
    of_run = _options_of_run(record) if record else {}
    return Decoding.of(DataOptions.parse({**of_run, **drop_none(options)}))


def record_of(source: str) -> Record | None:
    """Return the record of the run that an encoder's source string names, by its folder or by its encoder file."""
    path = Path(split_options(split_name(source)[1])[0]).expanduser()
    folder = path.parent if path.name == ENCODER_NAME else path
    return read_record(folder / RECORD_NAME) if is_file(folder / RECORD_NAME) else None


def _options_of_run(record: Record) -> dict[str, object]:
    data = record.dataset
    return {
        "bits": data.bits or data.options.get("bits"),
        "background": NO_BACKGROUND if data.background is None else data.background,
        "bands": data.options.get("bands"),
    }
