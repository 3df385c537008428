"""The public functions, which the command line calls too.

Each converts its arguments and delegates. Imports that take time stand inside the functions.
"""

from __future__ import annotations

import importlib
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict, Union, Unpack

import ge2ae
from ge2ae.benchmark.options import LaunchOptions, Preset, SlurmOptions, TaskSpec
from ge2ae.config.flags import LogBackend, PrecisionFlag, with_run_flags
from ge2ae.utils.imports import import_openmmlab
from ge2ae.utils.launcher import Launcher, default_launcher
from ge2ae.utils.reporting import reporting
from ge2ae.utils.values import drop_none, to_plain


class _LazyModule:
    """Stands for a module in annotations, so that `typing.get_type_hints` imports it and `import ge2ae` does not."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> object:
        return getattr(importlib.import_module(self._name), attribute)


if TYPE_CHECKING:
    import numpy as np
    from PIL import Image
    from torch import nn
else:
    np = _LazyModule("numpy")
    Image = _LazyModule("PIL.Image")
    nn = _LazyModule("torch.nn")

PathLike = str | os.PathLike[str]
EncoderInput = Union[PathLike, "nn.Module"]
ImageInput = Union[PathLike, "Image.Image"]
#: A dictionary, or `KEY=VALUE` texts as on the command line.
Options = Mapping[str, object] | Sequence[str]


class EncoderKeywords(TypedDict, total=False):
    """The encoder options, as keywords. See `load_encoder`."""

    heads: int | None
    pooling: Literal["cls", "mean", "trained"] | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    antialias: bool | None
    eps: float | None
    key: str | None
    prefix: str | None
    timm: str | None
    size: int | None
    layer: int | None
    preprocessing: str | None
    py: str | None
    revision: str | None
    subfolder: str | None
    adapter: bool | None
    base: str | None
    lora_alpha: float | None
    allow_classifier: bool | None


def evaluate(
    encoders: Mapping[str, EncoderInput] | Iterable[EncoderInput] | EncoderInput,
    tasks: Sequence[str | tuple[str, PathLike]] = (),
    *,
    out: PathLike,
    seeds: int | None = None,
    preset: Preset | None = None,
    baseline: str | None = None,
    metric: str | None = None,
    sweep: int | None = None,
    suite: PathLike | None = None,
    only: str | Sequence[str] = (),
    data: Mapping[str, PathLike] | None = None,
    data_options: Options = (),
    encoder_options: Options = (),
    cfg_options: Mapping[str, object] | None = None,
    precision: PrecisionFlag | None = None,
    compile: bool = False,
    log_to: LogBackend | Sequence[LogBackend] | None = None,
    devices: int | None = None,
    jobs: int | None = None,
    slurm: Options | None = None,
    wait: bool = True,
    dry_run: bool = False,
    print_tables: bool | None = None,
    shipped: bool = True,
    verbose: bool = False,
) -> ge2ae.Leaderboard:
    """Score encoders on tasks and return the leaderboard, as `ge2ae benchmark` does.

    Only the runs that `out` lacks are started, each in a process of its own. Progress goes to the logger `ge2ae`.

    Args:
        encoders: Sources such as `"hf:facebook/dinov2-small"`, or live modules. A dictionary gives them names.
        tasks: Texts such as `"linear:photos/"`, `"knn:@cifar100"` and `"linear:hf:ORG/NAME"`, or pairs of a task's kind
            and its data.
        out: The folder for the runs and the leaderboard.
        seeds: How many times each task that trains or draws is run. The default is the suite's, or 1.
        preset: `"smoke"`, `"quick"` or `"paper"`. The default is the suite's, or `"quick"`.
        baseline: The name of the encoder over which gains are shown.
        metric: The metric that ranks each table that has it, such as `"macro_f1"`. The default is the table's first.
        sweep: How many learning rates each encoder first tries on held-out images.
        suite: A TOML file, or a shipped suite such as `"transfer"` or `"mieb@2"`. The other arguments add to it.
        only: The suite's datasets, tiers or tasks to keep, such as `["frozen", "flowers102"]`. Names of one sort add
            up, and different sorts intersect.
        data: A folder, `"@NAME"` or `"hf:ORG/NAME"` for each name of a dataset in the suite.
        data_options: What the data's files do not state, such as `{"ignore_index": 11}`. A key such as
            `"CamVid.ignore_index"` is for one dataset. `None` gives an option its default.
        encoder_options: What a checkpoint does not state, such as `{"moco.heads": 12}`.
        cfg_options: Overrides of the recipes' keys, such as `{"train_cfg.max_epochs": 5}`.
        precision: The precision of training and of frozen features. The default is `"auto"`.
        compile: Whether to train through `torch.compile`, which needs a compiler.
        log_to: The loggers that get the curves too: `"tensorboard"`, `"wandb"` or `"mlflow"`.
        devices: The GPUs of each run, or its processes where there are no GPUs. The default is 1.
        jobs: How many runs go side by side. The default is as many as fill the GPUs, or 1.
        slurm: Options such as `{"partition": "gpu", "exclusive": True}`. With any dictionary, even an empty one,
            each run is submitted to Slurm.
        wait: Whether to wait for the Slurm jobs to end.
        dry_run: Whether to check the inputs and list the runs, without starting any or downloading any data.
        print_tables: Whether to print the leaderboard too. The default is to do so on a terminal and in a notebook.
        shipped: Whether the known encoders that ship with ge2ae join the tables with their protocol and data.
        verbose: Whether to show every detail, with the logs and warnings of the libraries.

    Returns:
        The leaderboard of all runs in `out`. It is empty after a dry run, and when Slurm's jobs are not waited for.

    Raises:
        RunsFailed: A run did not finish. The others went on and are published, and the error holds their `board`.
        UserError: An argument, an encoder or a dataset does not fit. No run has started.
        Stopped: A signal stopped the runs, after they had saved. The same call resumes them.

    Examples:
        >>> board = ge2ae.evaluate(["timm:resnet18.a1_in1k", "hf:facebook/dinov2-small"], ["knn:photos/"], out="board")
        >>> print(board.verdict)
    """
    from ge2ae.benchmark.request import SuiteSettings, build_suite
    from ge2ae.benchmark.start import start_benchmark

    settings = SuiteSettings(seeds=seeds, preset=preset, sweep=sweep, baseline=baseline, metric=metric, devices=devices)
    specs = [TaskSpec.parse(task) for task in ([tasks] if isinstance(tasks, str) else tasks)]
    overrides = with_run_flags(cfg_options, precision=precision, compile=compile, log_to=log_to)
    launch = LaunchOptions(
        devices=to_plain(devices) or 1,
        at_once=to_plain(jobs),
        slurm=None if slurm is None else SlurmOptions.parse(slurm),
        wait=wait,
        dry_run=dry_run,
        overrides=overrides,
        print_tables=print_tables,
        shipped=shipped,
    )
    with reporting(verbose):
        requested = build_suite(suite, specs, data or {}, data_options or (), settings, only or (), overrides)
        return start_benchmark(requested, encoders, to_plain(encoder_options or ()), Path(out).expanduser(), launch)


def load_results(
    folder: PathLike, *, baseline: str | None = None, metric: str | None = None, shipped: bool = True
) -> ge2ae.Leaderboard:
    """Return the leaderboard of the finished runs in a folder, as `ge2ae leaderboard` shows it.

    It imports no torch, and writes nothing.

    Args:
        folder: The `out` of a benchmark, any folder with result records at any depth, or a pack.
        baseline: The name of the encoder over which gains are shown.
        metric: The metric that ranks each table that has it. The default is the table's first.
        shipped: Whether the known encoders that ship with ge2ae join the tables with their protocol and data.

    Returns:
        The leaderboard, with a row for each encoder, task, dataset and metric.

    Raises:
        UserError: The folder holds no scored run, or none with this `baseline` or `metric`.
    """
    from ge2ae.benchmark.results import load_board
    from ge2ae.leaderboard.leaderboard import Leaderboard

    return Leaderboard(load_board([Path(folder).expanduser()], baseline, metric, None if shipped else False))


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
    precision: PrecisionFlag | None = None,
    compile: bool = False,
    log_to: LogBackend | Sequence[LogBackend] | None = None,
    reduced_decoding: bool = False,
    launcher: Launcher | None = None,
    watch: PathLike | None = None,
    watch_every: int | None = None,
    verbose: bool = False,
) -> Path:
    """Pre-train an encoder and return the path of its file, as `ge2ae pretrain` does.

    It trains in this process, or on each rank under torchrun. The same call again resumes.

    Args:
        images: A folder of images at any depth, `"@NAME"` or `"hf:ORG/NAME[@REVISION]"`.
        out: The folder for the encoder file and the checkpoints.
        method: `"ge2ae"`, or the name of a plug-in's method.
        arch: The size of the ViT, from `"micro"` to `"huge"`. The default is `"base"`.
        image_size: The side of the crops in pixels. The default is 224.
        patch_size: The side of a patch in pixels. The default is 16, or 14 for `"huge"`.
        epochs: The passes over the images. The default is 100.
        batch_size: The images of one optimiser step, over all devices. The default is 256.
        seed: The seed of the weights, the order of the images and the masks. The default is 0.
        init: An encoder to continue from, together with its decoders. Its options follow a question mark, as in
            `"moco.pth?heads=12"`.
        data_options: What the data's files do not state, such as `{"train_split": "all"}`.
        cfg_options: Overrides of the recipe's keys, such as `{"model.mask_ratio": 0.6}`.
        precision: The precision of training. The default is `"auto"`.
        compile: Whether to train through `torch.compile`, which needs a compiler.
        log_to: The loggers that get the curves too: `"tensorboard"`, `"wandb"` or `"mlflow"`.
        reduced_decoding: Whether to decode large JPEGs at a smaller scale. It is faster, and changes the pixels.
        launcher: What started the processes. The default is `"pytorch"` under torchrun, and otherwise `"none"`.
        watch: A labelled dataset, for a kNN score during the training.
        watch_every: The epochs between two RankMe and kNN scores, or 0 for none. The default is 10.
        verbose: Whether to show every detail, with the logs and warnings of the libraries.

    Returns:
        The path of `encoder.safetensors` in `out`.

    Raises:
        UserError: An argument or the data does not fit, `out` holds another run, or the loss diverged.
        Stopped: A signal stopped the run, after it had saved.
        LostRank: Another rank has failed.

    Examples:
        >>> path = ge2ae.pretrain("photos/", out="work_dirs/mine", arch="small")
        >>> features = ge2ae.embed(path, ["a.jpg", "b.jpg"])
    """
    from ge2ae.data.options import check_dataset_names, options_for
    from ge2ae.runs.start import REDUCED_DECODING, start_pretraining

    data_options = data_options or ()
    check_dataset_names([os.fspath(each) for each in (images, watch) if each], data_options)
    flags = {
        "data_root": images,
        "data_options": drop_none(options_for(os.fspath(images), data_options)),
        "encoder": init,
        "model.backbone.arch": arch,
        "model.backbone.patch_size": patch_size,
        "image_size": image_size,
        "train_cfg.max_epochs": epochs,
        "effective_batch_size": batch_size,
        "randomness.seed": seed,
        "watch.data": watch,
        "watch.data_options": drop_none(options_for(os.fspath(watch), data_options)) if watch else None,
        "watch.every": watch_every,
    }
    overrides = with_run_flags(cfg_options, precision=precision, compile=compile, log_to=log_to)
    if reduced_decoding:
        overrides[REDUCED_DECODING] = True
    folder = Path(out).expanduser()
    with reporting(verbose):
        return start_pretraining(method, to_plain(drop_none(flags)), overrides, folder, launcher or default_launcher())


@reporting()
def load_encoder(source: PathLike, **options: Unpack[EncoderKeywords]) -> ge2ae.Encoder:
    """Load an encoder as a module, in eval mode and without a classifier.

    Args:
        source: A file, a run's folder, `hf:ORG/NAME`, `timm:NAME`, `py:MODULE:FUNCTION` or `random:ARCH`.
        **options: What a checkpoint does not state.

    Keyword Args:
        heads (int): The attention heads of a ViT.
        pooling (str): `"cls"`, `"mean"`, or `"trained"` for the embedding that the file's classifier reads.
        mean (float | Sequence[float]): The mean of the input's normalisation, for pixels from 0 to 1.
        std (float | Sequence[float]): The standard deviation of the input's normalisation.
        antialias (bool): Whether position embeddings are resampled with antialiasing.
        eps (float): The epsilon of a ViT's norms.
        key (str): The entry of the checkpoint that holds the encoder.
        prefix (str): The start of the names of the encoder's tensors.
        timm (str): The name of the timm model that the tensors are for.
        size (int): The side of the encoder's input, in pixels.
        layer (int): The block or stage that is read, counted from 1, or from -1 at the end.
        preprocessing (str): How `few-shot` resizes its images, as in `"squash"` or `"crop,0.875,bicubic"`.
        py (str): The `MODULE:FUNCTION` that builds the encoder which a file holds.
        revision (str): The branch, tag or commit of a model on the Hub.
        subfolder (str): The subfolder of an `hf:` source that holds the model or the adapter.
        adapter (bool): Whether the source's adapter is merged.
        base (str): The model that an adapter was trained on.
        lora_alpha (float): The `lora_alpha` of the unmerged LoRA layers in a checkpoint.
        allow_classifier (bool): Whether your own module may end in a layer that looks like a classifier.

    Returns:
        The encoder, on the CPU.

    Raises:
        UserError: The source does not exist or cannot be read, or an option does not fit it.
    """
    from ge2ae.encoders.factory import open_encoder
    from ge2ae.encoders.spec import EncoderSpec

    return open_encoder(EncoderSpec.parse(source, to_plain(options))).build().eval()


@reporting()
def embed(
    encoder: EncoderInput,
    images: ImageInput | Iterable[ImageInput],
    *,
    resize: Literal["squash", "pad", "crop"] | None = None,
    bits: int | None = None,
    background: int | Literal["none"] | None = None,
    bands: Sequence[int] | None = None,
    **options: Unpack[EncoderKeywords],
) -> np.ndarray:
    """Return a row of features for each image. They are what the quick `knn` and `linear` tasks score, in fp32.

    Args:
        encoder: A source, as for `load_encoder`, or a live module. The folder of a `few-shot` run gives the
            features that this run scored.
        images: Paths or Pillow images, or a single one.
        resize: How an image is made square. The default is `"squash"`.
        bits: The bits that 16-bit images use, from 8 to 16. The default is that of the run, if `encoder` is
            one that had such images. Otherwise each image gets the least depth that holds its own highest value.
        background: The grey behind transparent pixels, or `"none"` to ignore transparency.
        bands: Of images with further bands, those to read as grey, as RGB or as RGBA, counting from 1.
        **options: The encoder options, as for `load_encoder`.

    Returns:
        An array of shape (images, width).

    Raises:
        UserError: The encoder or an image cannot be read, or an option does not fit.
    """
    from ge2ae.benchmark.live_modules import live_source
    from ge2ae.data.images import as_image_list
    from ge2ae.encoders.spec import EncoderSpec
    from ge2ae.inference.decoding import decoding_for, record_of
    from ge2ae.utils.imports import importing

    with importing():
        from ge2ae.inference.embed import embed_images

    listed = as_image_list(images)
    with tempfile.TemporaryDirectory() as folder:
        if not isinstance(encoder, str | os.PathLike):
            encoder = live_source(encoder, Path(folder, f"{type(encoder).__name__}.pkl"))
        source = str(EncoderSpec.parse(encoder, to_plain(options)))
        decoding = decoding_for(record_of(source), {"bits": bits, "background": background, "bands": bands})
        return embed_images(source, listed, decoding, resize)


@reporting()
def load_model(run: PathLike) -> ge2ae.TrainedModel:
    """Load a finished run's whole model, for prediction.

    It needs neither the training data nor `config.py`. It builds what the run names, so load only runs that you trust.

    Args:
        run: The run's folder, as `Leaderboard.run_folder` gives it.

    Returns:
        The model. Call it with images to get a prediction for each.

    Raises:
        UserError: The folder holds no finished run that predicts, or its files cannot be read.
    """
    import_openmmlab()
    from ge2ae.inference.model import TrainedModel

    return TrainedModel(Path(run).expanduser())


@reporting()
def export(
    source: PathLike,
    out: PathLike,
    *,
    format: Literal["onnx", "timm", "hf", "ge2ae"] = "onnx",
    keep_head: bool = False,
    with_preprocessing: bool = False,
    check: ImageInput | Iterable[ImageInput] | None = None,
    **options: Unpack[EncoderKeywords],
) -> Path:
    """Write an encoder, or a finished run's whole model, in another library's format, as `ge2ae export` does.

    Args:
        source: A finished run's folder, or an encoder's source, as for `load_encoder`.
        out: A new folder for `timm` and `hf`, and otherwise a new file.
        format: The format. `"ge2ae"` is an encoder file.
        keep_head: Whether to keep the run's head, or the classifier that came with the encoder.
        with_preprocessing: Whether the ONNX graph takes one RGB image of any size, and resizes it as evaluation did.
        check: Images, or folders of them. That graph is written only if it agrees with the model on these.
        **options: The encoder options, as for `load_encoder`.

    Returns:
        The path of the export.

    Raises:
        UserError: `out` exists, the format cannot hold the model, or the graph does not agree with the model.
    """
    from ge2ae.data.images import as_image_list
    from ge2ae.encoders.spec import check_run_or_encoder_exists, with_options
    from ge2ae.utils.imports import importing

    with importing():
        from ge2ae.inference.export import export as write

    model = with_options(os.fspath(source), to_plain(options))
    check_run_or_encoder_exists(model)
    path = Path(out).expanduser()
    write(model, format, path, keep_head, with_preprocessing, None if check is None else as_image_list(check))
    return path
