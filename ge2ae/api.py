"""The Python functions, which the command line calls too. Each imports torch only when it is called."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ge2ae.utils.errors import UserError
from ge2ae.utils.imports import import_openmmlab, importing

if TYPE_CHECKING:
    import numpy as np

    from ge2ae.data.images import ImageInput
    from ge2ae.jobs.request import EncoderInput
    from ge2ae.leaderboard.result import Leaderboard
    from ge2ae.models.encoder import Encoder
    from ge2ae.prediction.trained_model import TrainedModel

PathLike = str | os.PathLike[str]
#: A dictionary, or `KEY=VALUE` texts as on the command line.
Options = Mapping[str, object] | Sequence[str]


def evaluate(
    encoders: Mapping[str, EncoderInput] | Iterable[EncoderInput] | EncoderInput,
    tasks: Sequence[str],
    *,
    out: PathLike,
    seeds: int | None = None,
    preset: str | None = None,
    baseline: str | None = None,
    sweep: int | None = None,
    suite: PathLike | None = None,
    data: Mapping[str, PathLike] | None = None,
    data_options: Options = (),
    encoder_options: Options = (),
    cfg_options: Mapping[str, object] | None = None,
    devices: int | None = None,
    jobs: int | None = None,
    slurm: Options | None = None,
    wait: bool = True,
    dry_run: bool = False,
    print_tables: bool = False,
) -> Leaderboard:
    """`ge2ae benchmark`: run what `out` lacks, each run in a process of its own, and return the leaderboard.

    `encoders` maps names to sources or live modules, and `tasks` are `"KIND:DATA_DIR"`. Unless a `suite` says
    otherwise, there is one seed and the preset is `quick`. `slurm` holds the options of the cluster, if there is one.
    If a run fails, the others go on and are published, and then a `UserError` names the cause.
    """
    from ge2ae.jobs.request import add_encoders, build_suite, check_request
    from ge2ae.jobs.worker_process import standing_by

    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise UserError("A benchmark starts its own processes. Run it once, with --devices N for each run.")
    if "GE2AE_JOB" in os.environ:
        raise UserError("A benchmark's job has imported a file that calls evaluate. Give py: functions their own file.")
    settings = {"seeds": seeds, "preset": preset, "sweep": sweep, "baseline": baseline}
    tasks = [tasks] if isinstance(tasks, str) else tasks
    planned = build_suite(suite, tasks, data or {}, _texts(data_options), devices, **settings)
    if isinstance(encoders, str | os.PathLike) or callable(encoders):
        encoders = [cast("EncoderInput", encoders)]
    elif not isinstance(encoders, Mapping):
        encoders = list(cast("Iterable[EncoderInput]", encoders))
    if not encoders:
        planned.check()
    add_encoders(planned, encoders, _texts(encoder_options), folder := Path(out).expanduser())
    with importing():
        check_request(planned, cfg_options or {})
        from ge2ae.jobs.slurm import Cluster
    cluster = None if slurm is None else Cluster.parse(_texts(slurm))

    with standing_by(not (cluster or dry_run) and (devices or 1) == (jobs or 1) == 1) as standby:
        import_openmmlab()
        from ge2ae.jobs.benchmark import Launch, run_benchmark

        launch = Launch(devices or 1, jobs, cluster, wait, dry_run, cfg_options or {}, print_tables, standby)
        return run_benchmark(planned, folder, launch)


def pretrain(
    images: PathLike,
    *,
    out: PathLike,
    method: str = "ge2ae",
    arch: str | None = None,
    image_size: int | None = None,
    patch_size: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    init: PathLike | None = None,
    data_options: Options = (),
    cfg_options: Mapping[str, object] | None = None,
    launcher: str | None = None,
    watch: PathLike | None = None,
    watch_every: int | None = None,
) -> Path:
    """`ge2ae pretrain`: train in this process, or on each rank under torchrun, and return the encoder file's path.

    The same call again resumes. `watch` is a labelled folder, for a kNN score every `watch_every` epochs.
    `docs/pretraining.md` has the defaults.
    """
    from ge2ae.data.options import check_dataset_names, options_for
    from ge2ae.tasks.methods import find_method

    with importing():
        from ge2ae.recipes import preflight

    check_dataset_names([Path(each) for each in (images, watch) if each], _texts(data_options))
    flags = {
        "data_root": os.fspath(images),
        "data_options": options_for(Path(images), _texts(data_options)),
        "encoder": init and os.fspath(init),
        "model.backbone.arch": arch,
        "model.backbone.patch_size": patch_size,
        "image_size": image_size,
        "train_cfg.max_epochs": epochs,
        "effective_batch_size": batch_size,
        "randomness.seed": seed,
        "watch.data": watch and os.fspath(watch),
        "watch.data_options": watch and options_for(Path(watch), _texts(data_options)),
        "watch.every": watch_every,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    preflight.check_run(find_method(method).config, {**given, **(cfg_options or {})})

    import_openmmlab()
    from ge2ae.compat.distributed import join_process_group, patience_of

    from ge2ae.encoders.file import FILE_NAME
    from ge2ae.engine.process_state import process_state_kept
    from ge2ae.recipes.pretraining import load_method, plan_pretraining
    from ge2ae.runs import run

    launcher = launcher or ("pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none")
    join_process_group(launcher, patience_of(load_method(find_method(method), {**given, **(cfg_options or {})})))
    with process_state_kept():
        plan = plan_pretraining(given, cfg_options or {}, method=find_method(method))
        run.train(plan, folder := Path(out).expanduser(), resume=True, launcher=launcher)
    return folder / FILE_NAME


def load_encoder(source: PathLike, **options: object) -> Encoder:
    """Load a file, `hf:ORG/NAME`, `timm:NAME`, `py:...` or `random:...`, in eval mode and without a classifier.

    `options` are those of `--encoder-option`, such as `heads`, `pooling`, `mean` and `std`.
    """
    from ge2ae.encoders.options import with_options
    from ge2ae.encoders.sources import open_encoder

    return open_encoder(with_options(os.fspath(source), options)).build().eval()


def embed(encoder: EncoderInput, images: ImageInput | Iterable[ImageInput], **options: object) -> np.ndarray:
    """A row for each path or Pillow image: the features that the quick `knn` and `linear` tasks score, in fp32.

    `options` are those of `load_encoder`, and the data options `bits` and `background`.
    """
    from ge2ae.data.images import as_image_list
    from ge2ae.encoders.options import with_options
    from ge2ae.jobs.request import live_source
    from ge2ae.prediction import embedding
    from ge2ae.prediction.decoding import decoding_for

    listed = as_image_list(images)
    decoding = decoding_for(listed, {key: options.pop(key) for key in options.keys() & {"bits", "background"}})
    with tempfile.TemporaryDirectory() as folder:
        if not isinstance(encoder, str | os.PathLike):
            encoder = live_source(encoder, Path(folder, f"{type(encoder).__name__}.pkl"))
        return embedding.embed(with_options(os.fspath(encoder), options), listed, decoding)


def load_model(run: PathLike) -> TrainedModel:
    """A finished run's model. Called on paths or Pillow images, it gives a dictionary for each.

    It needs neither the training data nor `config.py`. It builds what the run names, so load only runs that you trust.
    """
    import_openmmlab()
    from ge2ae.prediction.trained_model import TrainedModel

    return TrainedModel(Path(run).expanduser())


def _texts(options: Options) -> list[str]:
    if not isinstance(options, Mapping):
        return [options] if isinstance(options, str) else list(options)
    lists = {key: value if isinstance(value, list | tuple) else [value] for key, value in options.items()}
    return [f"{key}={','.join(map(str, values))}" for key, values in lists.items()]
