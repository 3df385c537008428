"""Writes and checks the graphs of `--with-preprocessing`, which take one raw image of any size."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import ge2ae.plugin  # noqa: F401

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from PIL import Image
from torch import nn

from ge2ae.data.images import DEFAULT_DECODING
from ge2ae.data.pipeline.resize import with_bounded_resize
from ge2ae.encoders.exporters import to_onnx
from ge2ae.encoders.stored import CLASSIFIER
from ge2ae.graphs.builder import Builder
from ge2ae.graphs.pipeline import prepare
from ge2ae.inference.export_check import Check
from ge2ae.inference.model import LoadedRun
from ge2ae.inference.scored_encoder import ScoredEncoder
from ge2ae.tasks import find_task
from ge2ae.tasks.behaviours.base import Agreement
from ge2ae.tasks.behaviours.classification import label_agreement

#: How far an exported embedding may be off, as a share of its length.
MAX_EMBEDDING_ERROR = 0.01

Pairs = Iterable[tuple[Mapping[str, np.ndarray], np.ndarray]]


def write_run(run: LoadedRun, model: BaseModel, check: Check, path: Path) -> str:
    """Write the graph from a raw image to the answer of a run, whose `model` is on the CPU."""
    config = run.config
    behaviour = find_task(config.task).load_behaviour()
    graph = Builder()
    image = prepare(graph, config.val_dataloader.dataset.pipeline, config.model.get("data_preprocessor") or {})
    outputs = behaviour.raw_graph(image, model, config)
    usage = to_onnx.save(graph.model(outputs), {"task": config.task, "classes": list(run.classes)}, path)
    check.run(path, run.predict, behaviour.agreement)
    return usage


def write_embedder(scored: ScoredEncoder, check: Check, path: Path) -> str:
    """Write the graph from a raw image to its `embedding`."""

    def judge(pairs: Pairs) -> Agreement:
        errors = ((np.linalg.norm(outputs["embedding"] - own), np.linalg.norm(own)) for outputs, own in pairs)
        return Agreement.of("embeddings", (error <= MAX_EMBEDDING_ERROR * length for error, length in errors))

    module = to_onnx.embedding_module(scored.encoder)
    usage = _write_module(module, "embedding", scored, {}, path)
    check.run(path, _on_raw_images(module, scored), judge)
    return usage


def write_classifier(scored: ScoredEncoder, check: Check, path: Path) -> str:
    """Write the graph from a raw image to the `scores` of the classifier that came with an encoder."""

    def judge(pairs: Pairs) -> Agreement:
        return label_agreement((outputs["scores"], own) for outputs, own in pairs)

    module = to_onnx.classifier_module(scored.encoder)
    facts = {"classes": scored.encoder.parts[CLASSIFIER].settings["classes"]}
    usage = _write_module(module, "scores", scored, facts, path)
    check.run(path, _on_raw_images(module, scored), judge)
    return usage


def _write_module(
    module: nn.Module, output: str, scored: ScoredEncoder, facts: Mapping[str, object], path: Path
) -> str:
    normalization = scored.encoder.normalization
    mean, std = ([255 * value for value in values] for values in (normalization.mean, normalization.std))
    graph = Builder()
    image = prepare(graph, scored.pipeline, {"mean": mean, "std": std, "to_rgb": True})
    return to_onnx.save(graph.model(image.through(module, [output])), facts, path)


def _on_raw_images(module: nn.Module, scored: ScoredEncoder) -> Callable[[Image.Image], np.ndarray]:
    """Return the module behind the very transforms that evaluation runs."""
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        pipeline = Compose(with_bounded_resize(scored.pipeline))
    normalization = scored.encoder.normalization
    mean, std = (torch.tensor(values)[:, None, None] for values in (normalization.mean, normalization.std))

    @torch.no_grad()
    def answer(image: Image.Image) -> np.ndarray:
        bgr = pipeline({"img_path": "", "rgb": np.asarray(image), "decoding": DEFAULT_DECODING})["inputs"]
        return module((bgr.flip(0)[None] / 255 - mean) / std)[0].numpy()

    return answer
