"""mmpretrain's own MAE as a pre-training method. It needs only a config."""

from pathlib import Path

from ge2ae.tasks.methods import Method

METHOD = Method("mmpretrain-mae", Path(__file__).parent / "configs" / "mae.py", fits_learning_rate=True)
