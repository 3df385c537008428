"""Ge²-AE pre-training and transfer benchmarks.

`__all__` is the public API. Importing this package does not import torch: the types that need it load on first use.
"""

import importlib
from typing import TYPE_CHECKING

from ge2ae.api import embed, evaluate, export, load_encoder, load_model, load_results, pretrain
from ge2ae.benchmark.errors import RunsFailed
from ge2ae.utils.errors import CheckpointError, ConfigError, DataError, LostRank, Stopped, UserError
from ge2ae.utils.version import VERSION

__version__ = VERSION
__all__ = [
    "CheckpointError",
    "ConfigError",
    "DataError",
    "Encoder",
    "Layout",
    "Leaderboard",
    "LostRank",
    "Prediction",
    "RankRow",
    "RunsFailed",
    "ScoreRow",
    "Stopped",
    "Task",
    "TrainedModel",
    "UserError",
    "__version__",
    "embed",
    "evaluate",
    "export",
    "load_encoder",
    "load_model",
    "load_results",
    "pretrain",
]

if TYPE_CHECKING:
    from ge2ae.data.dataset import Layout
    from ge2ae.inference.model import TrainedModel
    from ge2ae.inference.types import Prediction
    from ge2ae.leaderboard.leaderboard import Leaderboard
    from ge2ae.leaderboard.render.data import RankRow, ScoreRow
    from ge2ae.models.encoder import Encoder
    from ge2ae.tasks import Task
else:
    _LAZY_TYPES = {
        "Encoder": "ge2ae.models.encoder",
        "Layout": "ge2ae.data.dataset",
        "Leaderboard": "ge2ae.leaderboard.leaderboard",
        "Prediction": "ge2ae.inference.types",
        "RankRow": "ge2ae.leaderboard.render.data",
        "ScoreRow": "ge2ae.leaderboard.render.data",
        "Task": "ge2ae.tasks",
        "TrainedModel": "ge2ae.inference.model",
    }

    def __getattr__(name: str) -> type:
        from ge2ae.utils.imports import importing

        if name not in _LAZY_TYPES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with importing():
            return getattr(importlib.import_module(_LAZY_TYPES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_TYPES})
