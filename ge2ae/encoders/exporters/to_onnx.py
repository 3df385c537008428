"""An ONNX graph from normalised `images` of the encoder's own size to `features` and `embedding`."""

import json
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from ge2ae.encoders.stored import StoredEncoder
from ge2ae.errors import UserError
from ge2ae.models.encoder import Encoder


class _BothOutputs(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder.forward_features(images)
        return features, self.encoder.embedding(features)


def write(encoder: StoredEncoder, path: Path) -> str:
    if find_spec("onnxscript") is None:
        raise UserError("Exporting to ONNX needs two more packages: pip install onnx onnxscript")
    program = torch.onnx.export(
        _BothOutputs(encoder.build()).eval(),
        (torch.zeros(2, 3, *encoder.architecture.image_size),),  # A batch of one would become a constant.
        input_names=["images"],
        output_names=["features", "embedding"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    assert program is not None
    normalization = encoder.normalization
    program.model.metadata_props.update(mean=json.dumps(normalization.mean), std=json.dumps(normalization.std))
    program.save(path)
    return "onnxruntime.InferenceSession(PATH)"
