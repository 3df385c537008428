"""`--log-to wandb`. mmengine's own back end drops the step, and uploads every Python file in the working directory."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config
from mmengine.visualization import BaseVisBackend
from mmengine.visualization.vis_backend import force_init_env


class Ge2AEWandbBackend(BaseVisBackend):
    """A visualiser knows its back ends by the names of their classes."""

    def _init_env(self) -> None:
        import wandb

        (folder := Path(self._save_dir).absolute()).mkdir(parents=True, exist_ok=True)
        run_name = folder.parents[1].name  # Of RUN/LAUNCH/vis_data.
        name, group = (os.environ.get(variable, run_name) for variable in ("WANDB_NAME", "WANDB_RUN_GROUP"))
        # The probes of one encoder run one after another in one process.
        self._run = wandb.init(dir=folder, name=name, group=group, reinit="finish_previous")
        self._run.define_metric("*", step_metric="step")

    @property
    @force_init_env
    def experiment(self) -> Any:
        return self._run

    def add_config(self, config: Config, **options: object) -> None:
        self.experiment.config.update(config.to_dict())

    def add_image(self, name: str, image: np.ndarray, step: int = 0, **options: object) -> None:
        import wandb

        self.add_scalar(name, wandb.Image(image), step)

    def add_scalar(self, name: str, value: object, step: int = 0, **options: object) -> None:
        self.add_scalars({name: value}, step)

    def add_scalars(
        self, scalar_dict: dict[str, Any], step: int = 0, file_path: str | None = None, **options: object
    ) -> None:
        self.experiment.log({**scalar_dict, "step": step})

    def close(self) -> None:
        if self._env_initialized:
            self._run.finish()
