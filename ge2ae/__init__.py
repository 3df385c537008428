"""Ge²-AE pre-training and transfer benchmarks. Importing this package does not import torch."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ge2ae.errors import UserError

if TYPE_CHECKING:
    from ge2ae.models.encoder import Encoder

__version__ = "0.1.0"
__all__ = ["UserError", "__version__", "load_encoder"]


def load_encoder(source: str | os.PathLike[str], **options: object) -> Encoder:
    """Load a file, `hf:ORG/NAME`, `timm:NAME` or `random:...`, in eval mode and without a classifier.

    `options` are those of `--encoder-option`: `heads`, `pooling`, `mean`, `std`, `antialias` and `key`.
    """
    from ge2ae.encoders.options import with_options
    from ge2ae.encoders.sources import open_encoder

    return open_encoder(with_options(os.fspath(source), options)).build().eval()
