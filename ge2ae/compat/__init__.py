"""Repairs that let the pinned OpenMMLab stack run on current PyTorch, one file for each defect.

Importing this package applies the few that must be patches; do so before importing an OpenMMLab
model or dataset. The rest are subclasses and helpers. `tests/compat/` shows that each is still needed.
"""

from ge2ae.compat import eager_imports, opencv

opencv.require()  # First, since every OpenMMLab package imports cv2.
eager_imports.install()

from ge2ae.compat import checkpoints, mmcv_ops, multimodal, spawn, strips  # noqa: E402

mmcv_ops.install()
multimodal.switch_off()
checkpoints.install()
spawn.install()
strips.install()
