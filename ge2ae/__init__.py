"""Ge²-AE pre-training and transfer benchmarks. Importing this package does not import torch."""

from typing import TYPE_CHECKING

from ge2ae import old_names
from ge2ae.api import embed, evaluate, load_encoder, load_model, pretrain
from ge2ae.utils.errors import UserError
from ge2ae.utils.version import VERSION

__version__ = VERSION
__all__ = ["UserError", "__version__", "embed", "evaluate", "load_encoder", "load_model", "pretrain"]

old_names.install()
if not TYPE_CHECKING:  # A type checker would take any name for an old one.
    __getattr__ = old_names.moved_from(__name__)
