"""The start of `ge2ae pretrain`: refuse what is plainly wrong, and only then import OpenMMLab and train."""

from collections.abc import Mapping
from pathlib import Path

from ge2ae.encoders.spec import ENCODER_NAME
from ge2ae.tasks.methods import find_method
from ge2ae.utils.imports import import_openmmlab, importing
from ge2ae.utils.launcher import Launcher

#: The config key of `--reduced-decoding`.
REDUCED_DECODING = "train_dataloader.dataset.pipeline.0.reduced_decoding"


def start_pretraining(
    method_name: str, flags: Mapping[str, object], overrides: Mapping[str, object], folder: Path, launcher: Launcher
) -> Path:
    """Pre-train in `folder`, or resume there, and return the path of the encoder file.

    Args:
        method_name: The pre-training method, ours or a plug-in's.
        flags: The config keys that the command's own flags set.
        overrides: The user's further config keys, which win.
        folder: The run's folder.
        launcher: What started this process.
    """
    with importing():
        from ge2ae.config import preflight

    method = find_method(method_name)
    given = {**flags, **overrides}
    preflight.check_run(method.config, given)

    import_openmmlab()
    from ge2ae.compat.distributed import dist_timeout, join_process_group

    from ge2ae.engine.runner import preserve_process_state
    from ge2ae.runs import run
    from ge2ae.runs.folder import RunFolder
    from ge2ae.runs.pretrain import load_method, plan_pretraining
    from ge2ae.runs.resume import stored_pins

    recipe = load_method(method, given)
    join_process_group(launcher, dist_timeout(recipe))
    with preserve_process_state():
        plan = plan_pretraining(flags, overrides, method, stored_pins(recipe, RunFolder(folder)))
        run.train(plan, folder, resume=True, launcher=launcher)
    return folder / ENCODER_NAME
