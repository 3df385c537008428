import copy
import subprocess
import sys

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from torch import nn

from ge2ae.encoders.backbone import Ge2AEBackbone
from ge2ae.engine import compiling
from ge2ae.evaluation.frozen_pass import EXACT_CONVOLUTIONS, FrozenPass


class Model(nn.Module):
    """Gives the outputs of `forward`, as an OpenMMLab model's `extract_feat` does."""

    def __init__(self, backbone, forward=lambda backbone, images: (backbone(images),)):
        super().__init__()
        self.backbone, self.call = backbone, forward
        for norm in backbone.modules():
            if isinstance(norm, nn.BatchNorm2d) and norm.track_running_stats and norm.affine:
                for tensor in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
                    tensor.uniform_(0.5, 1.5)
        self.eval()

    def extract_feat(self, images):
        return self.call(self.backbone, images)


@torch.no_grad()
def check_against_the_plain_model(model):
    before = copy.deepcopy(model.state_dict())
    frozen = FrozenPass(model, "fp32")
    for count in (3, 2):
        images = torch.randn(count, 3, 32, 32)
        for found, expected in zip(frozen(images.clone()), model.extract_feat(images), strict=True):
            assert (found - expected).norm() <= 1e-5 * expected.norm()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0, check_stride=True)
    return frozen


@pytest.mark.parametrize(
    "name",
    ["test_resnet", "test_efficientnet", "test_byobnet", "test_convnext", "mobilenetv3_small_050", "resnetv2_18"],
)
def test_timms_models_are_fused_and_give_their_own_features(name):
    frozen = check_against_the_plain_model(Model(timm.create_model(name, num_classes=0)))
    assert frozen.tunes_convolutions
    assert frozen.convolutions.packed


def test_every_batch_norm_of_transformers_resnet_is_folded():
    resnet = transformers.ResNetModel(transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]))
    frozen = check_against_the_plain_model(
        Model(resnet, lambda resnet, images: resnet(images, output_hidden_states=True).hidden_states)
    )
    folded = [layer for layer in frozen.convolutions.packed if layer.norm]
    assert len(folded) == sum(isinstance(module, nn.BatchNorm2d) for module in resnet.modules())


def reads_the_map_before_its_norm(layers, images):
    maps = layers[0](images)
    return F.relu(layers[1](maps), inplace=True) + maps, maps


def activates_in_place_without_assigning(layers, images):
    maps = layers[0](images)
    F.relu(maps, inplace=True)
    return (layers[1](maps),)


def overwrites_the_input(layers, images):
    maps = layers[0](images)
    return (images.mul_(2) + maps[:, :3],)


def takes_a_view(layers, images):
    return (layers(images).view(len(images), -1),)


def leaves_python(layers, images):
    maps = layers[0](images)
    with torch._C.DisableTorchFunction():  # As TorchScript and extensions in C++ do.
        return (maps + 1,)


def leaves_python_for_some_batches(layers, images):
    return leaves_python(layers, images) if len(images) == 2 else (layers(images),)


@pytest.mark.parametrize(
    ("forward", "is_fused"),
    [
        (reads_the_map_before_its_norm, True),
        (activates_in_place_without_assigning, True),
        (lambda layers, images: (torch.cat([layers(images), layers[2](layers[0](images))]),), True),
        (lambda layers, images: (layers[3](layers[2](layers[0](images))),), True),
        (lambda layers, images: (F.conv2d(images, 2 * layers[0].weight, padding="same"),), True),
        (overwrites_the_input, False),
        (takes_a_view, False),
        (leaves_python, False),
        (leaves_python_for_some_batches, False),
    ],
)
def test_a_users_module_gives_its_own_features_fused_or_not(forward, is_fused):
    layers = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.Conv2d(4, 4, (3, 1), stride=(2, 1), dilation=2, groups=2),
        nn.BatchNorm2d(4, track_running_stats=False),
    )
    assert check_against_the_plain_model(Model(layers, forward)).tunes_convolutions == is_fused


@pytest.mark.slow
def test_bf16_runs_on_a_cpu_without_it(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    code = (
        "import torch; from torch import nn; from ge2ae.evaluation.frozen_pass import FrozenPass\n"
        "model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Linear(8, 8))\n"
        "model.extract_feat = lambda images: (model(images),)\n"
        "print(FrozenPass(model, 'bf16')(torch.randn(1, 3, 8, 8))[0].dtype)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "torch.bfloat16"


def test_a_models_own_error_reaches_the_caller():
    with pytest.raises(RuntimeError, match="to have 5 channels"):
        FrozenPass(Model(nn.Sequential(nn.Conv2d(5, 4, 1), nn.Conv2d(4, 4, 1))), "fp32")(torch.randn(1, 3, 8, 8))


@torch.no_grad()
def test_bf16_keeps_faint_differences_on_a_bright_background():
    convolutions = [nn.Conv2d(3, 3, 1) for _ in range(EXACT_CONVOLUTIONS + 2)]
    norm = nn.BatchNorm2d(3, momentum=1, eps=1e-12)
    model = Model(nn.Sequential(*convolutions[:-2], norm, *convolutions[-2:]))
    images = 2 + 0.02 * torch.randn(4, 3, 8, 8)
    model.train().extract_feat(images)  # The norm now takes the background off.
    (exact,) = model.eval().extract_feat(images)
    with torch.autocast("cpu"):
        (plain,) = model.extract_feat(images)
    frozen = FrozenPass(model, "bf16")
    for _ in range(2):
        (ours,) = frozen(images)
        assert ours.dtype == torch.bfloat16
        assert (ours - exact).norm() < 0.02 * exact.norm() < (plain - exact).norm() / 5


@torch.no_grad()
def test_the_last_block_computes_the_class_token_alone_in_fp32_too(encoder_file):
    model = Model(Ge2AEBackbone(str(encoder_file), "cls", frozen=True), lambda backbone, images: backbone(images))
    shapes = []
    model.backbone.encoder.blocks[-1].mlp.register_forward_hook(lambda _, inputs, __: shapes.append(inputs[0].ndim))
    check_against_the_plain_model(model)
    assert shapes == [2, 3, 2, 3]


def test_a_pass_is_without_tf32_whoever_calls_it(request):
    torch.set_float32_matmul_precision("high")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    seen = []

    def forward(layer, images):
        seen.append((torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision))
        return (layer(images),)

    FrozenPass(Model(nn.Conv2d(3, 4, 1), forward), "fp32")(torch.randn(1, 3, 8, 8))
    assert seen == [("ieee", "ieee")]


class Clocked:
    """An encoder that takes a second for each batch, behind a loader and with a compiler that are made up too."""

    def __init__(self, monkeypatch, compiled=lambda images: (images + 1,)):
        self.now, self.compilations, self.compiled_batches = 0.0, 0, []

        def counted(images):
            self.compiled_batches.append(len(images))
            return compiled(images)

        def compile_(function, dynamic):
            self.compilations += 1
            return counted

        monkeypatch.setattr(compiling, "synchronized_time", lambda _: self.now)
        monkeypatch.setattr(torch, "compile", compile_)

    def encode(self, images):
        self.now += 1
        return (images + 1,)

    def run(self, count, seconds_to_load=0):
        function = compiling.CompiledIfRepaid(self.encode)
        function.expect(count)
        for batch in torch.arange(float(count)).split(10):
            self.now += seconds_to_load
            assert torch.equal(function(batch)[0], batch + 1)


@pytest.mark.parametrize(("count", "seconds_to_load", "compilations"), [(3103, 0, 1), (2903, 0, 0), (3103, 2, 0)])
def test_only_a_long_pass_that_does_not_wait_for_images_is_compiled(monkeypatch, count, seconds_to_load, compilations):
    clocked = Clocked(monkeypatch)
    clocked.run(count, seconds_to_load)
    assert clocked.compilations == compilations
    assert clocked.compiled_batches == [10] * 306 * compilations  # Not the first four, nor the short last one.


@pytest.mark.parametrize("compiled", [lambda images: (1.01 * (images + 1),), lambda images: 1 / 0])
def test_a_compiled_pass_that_fails_or_differs_is_dropped(monkeypatch, compiled):
    clocked = Clocked(monkeypatch, compiled)
    clocked.run(3103)
    assert clocked.compiled_batches == [10]


def test_without_a_compiler_the_pass_stays_eager(monkeypatch):
    monkeypatch.setenv("PATH", "")
    clocked = Clocked(monkeypatch)
    clocked.run(3103)
    assert not clocked.compilations


@pytest.mark.slow
def test_pytorch_compiles_the_pass_of_a_gpu_into_one_graph_with_its_exact_stem(monkeypatch):
    graphs = []
    real = torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr("ge2ae.evaluation.frozen_pass.has_onednn", lambda dtype: False)
    monkeypatch.setattr(compiling, "SECONDS_THAT_REPAY", 0)
    monkeypatch.setattr(torch, "compile", lambda function, **options: real(function, backend=backend, **options))
    model = Model(timm.create_model("test_resnet", num_classes=0))
    images = torch.randn(15, 3, 32, 32)
    eager, frozen = FrozenPass(model, "bf16"), FrozenPass(model, "bf16")
    frozen.extract.expect(len(images))
    found = [frozen(batch) for batch in images.split(2)]
    assert len(graphs) == len(frozen.extract.compiled) == 1
    torch.testing.assert_close(found, [eager(batch) for batch in images.split(2)], rtol=0, atol=0)
