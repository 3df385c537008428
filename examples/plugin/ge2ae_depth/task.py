"""The depth task. Every command imports this module, so it imports no torch."""

from pathlib import Path

from ge2ae.tasks import Metric, Task

CONFIGS = Path(__file__).parent / "configs"

TASK = Task(
    "depth",
    labels="depth",
    rank=20,
    metrics={
        "rmse": Metric("depth/rmse", unit="m", higher_is_better=False),
        "delta1": Metric("depth/delta1", unit="%", higher_is_better=True),
    },
    presets={"smoke": CONFIGS / "depth_smoke.py", "quick": CONFIGS / "depth_quick.py"},
    behaviour="ge2ae_depth.behaviour:Depth",
    rescoring="ge2ae_depth.rescoring:rescore",
    grading="ge2ae_depth.grading:grade",
)
