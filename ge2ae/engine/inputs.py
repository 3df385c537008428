"""Injects a run's loaded encoder and dataset into its config, so that neither is read twice."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ge2ae.data.dataset import Dataset, Labels
from ge2ae.data.factory import read_dataset
from ge2ae.data.options import DataOptions
from ge2ae.encoders.factory import open_encoder, pinned_source
from ge2ae.encoders.spec import EncoderSpec, is_pretrained
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.engine.dist import run_on_rank_zero

#: For each component that takes an open encoder, the key that names it.
ENCODER_KEYS = {"Ge2AEBackbone": "encoder", "Ge2AEViT": "init"}


@dataclass(frozen=True)
class OpenInputs:
    """The inputs of a run that have been read already.

    Attributes:
        source: How the config names the encoder.
        encoder: That encoder, open.
        labels: The kind of labels that the dataset was read for.
        dataset: The run's dataset.
    """

    source: str | None = None
    encoder: StoredEncoder | None = None
    labels: Labels | None = None
    dataset: Dataset | None = None

    def bound(self, config: Mapping[str, object]) -> dict[str, object]:
        """Copy part of a config, with the open inputs in place of their names.

        The original stays plain, since it is logged and saved.
        """
        node = {key: self._bound_value(value) for key, value in config.items()}
        type_name = str(node.get("type")).rpartition(".")[2]
        encoder_key = ENCODER_KEYS.get(type_name)
        if self.encoder and encoder_key and node.get(encoder_key) == self.source:
            node[encoder_key] = self.encoder
        if self.dataset and type_name == "Ge2AEDataset":
            node["read"] = lambda *request: self.read(*request)  # mmengine would copy a bound method's dataset.
        return node

    def _bound_value(self, value: object) -> object:
        if isinstance(value, Mapping):
            return type(value)(self.bound(value))  # type: ignore[call-arg]
        if isinstance(value, list | tuple):
            return type(value)(map(self._bound_value, value))
        return value

    def read(self, labels: Labels, root: str, options: Mapping[str, object] | None) -> Dataset:
        """Return the open dataset if it is the one that is asked for, and else read that one."""
        own = self.dataset
        is_there = own and labels == self.labels and Path(root) == Path(own.location)
        if own and is_there and DataOptions.parse(own.completed(options)) == own.options:
            return own
        return read_dataset(labels, root, options)


def open_on_all_ranks(source: str) -> StoredEncoder:
    """Open an encoder on every rank. Rank 0 resolves a name on the Hub, so that all read the same commit."""
    spec = EncoderSpec.parse(source)
    if not is_pretrained(spec.source):
        return open_encoder(spec)
    opened = []

    def pin() -> str:
        opened.append(open_encoder(spec))
        return pinned_source(str(spec), opened[0])

    pinned = run_on_rank_zero(pin)
    return opened[0] if opened else open_encoder(pinned)
