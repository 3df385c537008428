"""The checkpoints that mmpretrain writes, each against its own model."""

import ge2ae.plugin  # noqa: F401

import pytest
import torch
from mmengine import Config
from mmengine.logging import HistoryBuffer
from mmpretrain.registry import MODELS

from ge2ae.encoders.factory import open_encoder
from ge2ae.models.architecture import Normalization
from tests.helpers.references import classify
from tests.helpers.support import scrambled


@pytest.mark.parametrize("kind", ["MAE", "cls_token", "avg_featmap", "featmap"])
def test_what_mmpretrain_saves(kind, tmp_path):
    arch = {"embed_dims": 48, "num_layers": 2, "num_heads": 3, "feedforward_channels": 96}
    backbone = {"type": "MAEViT", "arch": arch, "img_size": 32, "patch_size": 8}
    if kind == "MAE":
        neck = {"type": "MAEPretrainDecoder", "num_patches": 16, "patch_size": 8, "embed_dim": 48, "decoder_depth": 1}
        head = {
            "type": "MAEPretrainHead",
            "norm_pix": True,
            "loss": {"type": "PixelReconstructionLoss", "criterion": "L2"},
        }
        config = {"type": "MAE", "backbone": backbone, "neck": neck, "head": head}
    else:
        backbone |= {"type": "VisionTransformer", "out_type": kind, "final_norm": kind != "avg_featmap"}
        backbone["layer_scale_init_value"] = 0.5
        config = {"type": "ImageClassifier", "backbone": backbone}
        if kind == "featmap":
            config["neck"] = {"type": "GlobalAveragePooling"}
        config["head"] = {"type": "LinearClsHead", "in_channels": 48, "num_classes": 3}
    theirs = scrambled(MODELS.build({**config, "_scope_": "mmpretrain"})).eval()
    text = Config(
        {"model": config, "data_preprocessor": {"mean": [127.5] * 3, "std": [51.0] * 3, "to_rgb": True}}
    ).pretty_text
    meta = {"cfg": text + f"\nran = open({str(tmp_path / 'ran')!r}, 'w')"}
    history = {"log_scalars": {"loss": HistoryBuffer([1.0], [1])}}
    torch.save({"meta": meta, "state_dict": theirs.state_dict(), "message_hub": history}, tmp_path / "epoch_1.pth")

    stored = open_encoder(tmp_path / "epoch_1.pth")
    images = torch.randn(2, 3, 24, 24)
    assert stored.normalization == Normalization((0.5, 0.5, 0.5), (0.2, 0.2, 0.2))
    assert not (tmp_path / "ran").exists()
    if kind == "MAE":
        torch.testing.assert_close(stored.build().forward_features(images), theirs.extract_feat(images)[0])
        assert stored.parts["pixel_decoder"].settings["norm_pix"]
    else:
        torch.testing.assert_close(classify(stored, images), theirs(images))
