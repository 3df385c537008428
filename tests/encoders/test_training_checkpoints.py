"""Checkpoints with all that a training puts beside the weights: objects, settings and averages."""

import copy
import dataclasses
import enum
import os
import pickle
import subprocess
import sys
import types
from argparse import Namespace
from collections import defaultdict, deque
from functools import partial
from pathlib import Path
from unittest import mock

import lightning
import numpy as np
import pytest
import timm
import torch
from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint
from mmengine.hooks import EMAHook
from mmengine.model import ExponentialMovingAverage
from omegaconf import OmegaConf
from timm.data import IMAGENET_INCEPTION_MEAN
from timm.utils import CheckpointSaver, ModelEmaV3
from torch import nn
from torch.optim.swa_utils import AveragedModel

from ge2ae import load_encoder
from ge2ae.encoders.factory import open_encoder
from ge2ae.models.architecture import Normalization
from ge2ae.utils.errors import UserError
from ge2ae.utils.torch_files import load_foreign_checkpoint
from tests.helpers.advice import Advice
from tests.helpers.checkpoints import IMAGES, assert_embeds_like, under, vit
from tests.helpers.support import scrambled

SEVERAL = Advice("holds several encoders, which would score differently")


class Learner(lightning.LightningModule):
    def __init__(self, cfg, backbone, loss, folder):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.backbone = backbone

    def training_step(self, batch, index):
        return self.backbone(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def trained_by_lightning(folder, cfg, backbone, *callbacks):
    learner = Learner(OmegaConf.create(cfg), backbone, nn.CrossEntropyLoss(torch.ones(3)), folder)
    saver = ModelCheckpoint(folder, save_last=True)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_steps=3, callbacks=[*callbacks, saver], **quiet)
    trainer.fit(learner.train(), torch.utils.data.DataLoader(IMAGES.repeat(3, 1, 1, 1), batch_size=2))
    learner.eval()
    return folder / "last.ckpt"


@pytest.mark.filterwarnings("ignore")
def test_lightning_with_omegaconf_and_what_its_config_states(tmp_path):
    theirs = vit(heads=8, global_pool="avg", fc_norm=False, norm_layer=partial(nn.LayerNorm, eps=0.01))
    encoder = {"embed_dim": 128, "num_heads": 8, "global_pool": "avg", "norm_eps": 0.01}
    data = {"transforms": [{"size": 32}, {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}]}
    cfg = {"model": {"encoder": encoder, "decoder": {"num_heads": 2}}, "data": data, "name": "${model.encoder}"}
    path = trained_by_lightning(tmp_path, cfg, theirs)
    with mock.patch.dict(sys.modules, {name: None for name in sys.modules if name.startswith(("omegaconf", "lightn"))}):
        stored = open_encoder(path)
    assert_embeds_like(stored.build().eval(), theirs)
    assert stored.normalization == Normalization((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))
    assert stored.guesses == {}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("first_step", [0, 100])
def test_lightnings_average_is_taken_once_it_has_begun(first_step, tmp_path):
    theirs = scrambled(timm.create_model("test_convnext", num_classes=0))
    averaging = EMAWeightAveraging(decay=0.5, update_starting_at_step=first_step)
    with mock.patch.object(averaging, "on_train_end"):  # It would overwrite the plain weights.
        path = trained_by_lightning(tmp_path, {"model": {"name": "test_convnext"}, "img_size": 32}, theirs, averaging)
    expected = theirs if first_step else averaging._average_model.module.backbone.eval()
    assert_embeds_like(load_encoder(path), expected)
    assert_embeds_like(load_encoder(path, key="current_model_state"), theirs)


class Mode(enum.Enum):
    TRAIN = 1


class Node(dict):
    """As yacs' and EasyDict's configs are: a dictionary with attributes."""

    def __init__(self, **items):
        super().__init__(items)
        self.frozen = True


@dataclasses.dataclass(slots=True)
class Settings:
    class Nested:
        pass

    mean: object
    std: object
    rest: object


class Fields:
    """As ml_collections' `ConfigDict` is."""

    def __init__(self, **fields):
        self._fields = fields


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}])
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_any_objects_are_passed_over_and_their_values_are_read(options, saved):
    theirs = vit(heads=2)
    loop = types.SimpleNamespace()
    loop.parent = loop
    rest = [Path("out"), {Mode.TRAIN: {Mode.TRAIN}}, deque([1]), defaultdict(list), partial(max, 1), Settings.Nested()]
    rest += [loop, np.array(["a"]), np.array([{}]), np.ones((2, 2)), np.random.get_state(), torch.float16, range(3)]
    settings = Settings(np.float32([0.5, 0.25, 0.75]), torch.full((3,), 0.5), rest)
    config = Node(DATA=settings, MODEL=Fields(NUM_HEADS=np.int64(2)))
    tensors = Node(**dict(theirs.named_parameters(prefix="net")))
    ours = load_encoder(saved({"weights": tensors, "config": config, "meta": Path("a"), "ema": None}, **options))
    assert_embeds_like(ours, theirs)
    assert ours.normalization == Normalization((0.5, 0.25, 0.75), (0.5, 0.5, 0.5))


def test_no_code_of_a_file_is_run(saved, tmp_path):
    mark = tmp_path / "ran"

    class Call:
        def __init__(self, *reduced):
            self.reduced = reduced

        def __reduce__(self):
            return self.reduced

    calls = [
        Call(os.mkdir, (str(mark),)),
        Call(subprocess.call, (["mkdir", str(mark)],)),
        Call(exec, (f"open({str(mark)!r}, 'w')",)),
        Call(Path.touch, (mark,)),
        Call(torch._tensor._rebuild_from_type_v2, (os.mkdir, torch.Tensor, (str(mark),), {})),
    ]
    theirs = vit()
    assert_embeds_like(load_encoder(saved({"state_dict": theirs.state_dict(), "hyper_parameters": calls})), theirs)
    assert not mark.exists()


@pytest.mark.parametrize("name", [b"builtins\ngetattr", b"nets\nModel"])
def test_a_file_cannot_make_pytorch_write_a_patch(name, tmp_path):
    """PyTorch's older format stores a class's source, and writes its changes to `NAME.patch` if the class asks."""

    def pushed(*values):
        return b"".join(pickle.dumps(value, 2)[2:-1] for value in values)

    attributes = {"dump_patches": True}, {"__name__": str(tmp_path / "ran")}
    container = pickle.GLOBAL + name + b"\n" + pushed(attributes) + pickle.BUILD
    fields = pushed("module") + container + pushed("nets.py", "old source")
    body = pickle.MARK + fields + pickle.TUPLE + pickle.BINPERSID + pickle.STOP
    header = (torch.serialization.MAGIC_NUMBER, torch.serialization.PROTOCOL_VERSION, {})
    path = tmp_path / "model.pth"
    path.write_bytes(b"".join(pickle.dumps(each, 2) for each in header) + body + pickle.dumps([], 2))
    with pytest.raises(UserError):
        load_encoder(path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_damaged_file_with_objects_is_refused(saved):
    path = saved({"mode": Mode.TRAIN, "weight": torch.ones(2)}, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UserError, match="is damaged"):
        load_foreign_checkpoint(path)


def test_a_pickled_model_is_refused_and_its_state_dict_is_read(saved):
    theirs = vit()
    with pytest.raises(UserError, match=r"save that model's state_dict\(\)"):
        load_encoder(saved({"model": theirs}))
    assert_embeds_like(load_encoder(saved({"state_dict": theirs.state_dict()})), theirs)


@pytest.mark.parametrize(
    ("name", "rest", "taken"),
    [
        ("checkpoint-best-ema.pth", {"epoch": "best-ema"}, "model_ema"),
        ("renamed.pth", {"epoch": "best-ema"}, "model_ema"),
        ("checkpoint-best.pth", {"epoch": "best"}, "model"),
        ("best_checkpoint.pth", {"epoch": 3, "optimizer": {}, "lr_scheduler": {}}, "model"),
    ],
)
def test_the_scripts_of_convnext_beit_and_deit_say_which_is_best(name, rest, taken, saved):
    models = {"model": vit(classes=3), "model_ema": vit(classes=3)}
    weights = {key: model.state_dict() for key, model in models.items()}
    path = saved({**weights, **rest, "args": Namespace(model="deit_tiny", model_ema=True)}, name)
    assert_embeds_like(load_encoder(path), models[taken])
    for key, model in models.items():
        assert_embeds_like(load_encoder(path, key=key), model)


@pytest.mark.parametrize("on_cpu", [False, True])
def test_timms_metric_is_that_of_the_average_unless_that_was_not_validated(on_cpu, tmp_path):
    model = scrambled(timm.create_model("test_vit", img_size=32)).eval()
    average = ModelEmaV3(scrambled(copy.deepcopy(model)))
    arguments = Namespace(model="test_vit", model_ema_force_cpu=on_cpu)
    optimizer = torch.optim.SGD(model.parameters())
    saver = CheckpointSaver(model, optimizer, arguments, average, checkpoint_dir=tmp_path, recovery_dir=tmp_path)
    saver.save_checkpoint(0, metric=50.0)
    assert_embeds_like(load_encoder(tmp_path / "model_best.pth.tar"), model if on_cpu else average.module)
    saver.save_recovery(1)
    (path,) = tmp_path.glob("recovery*")
    assert_embeds_like(load_encoder(path, key=SEVERAL.refusing(load_encoder, path)["key"]), model)


def test_mmengines_hook_puts_the_average_in_the_state_dict(saved):
    model = vit()
    average = vit()
    hook = EMAHook()
    hook.ema_model = ExponentialMovingAverage(nn.ModuleDict({"backbone": average}))
    config = "data_preprocessor = dict(mean=[51, 51, 51], std=[102, 102, 102], to_rgb=True)"
    checkpoint = {"meta": {"mmengine_version": "0.10.7", "cfg": config}, "state_dict": under("backbone.", model)}
    hook.before_save_checkpoint(None, checkpoint)
    ours = load_encoder(saved(checkpoint))
    assert_embeds_like(ours, average)
    assert ours.normalization == Normalization((0.2,) * 3, (0.4,) * 3)
    assert_embeds_like(load_encoder(saved(checkpoint), key="ema_state_dict"), model)


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize(
    ("key", "wrap"),
    [
        ("model_ema", lambda model: {"model_ema": model.state_dict()}),
        ("model_ema", lambda model: {"model_ema": AveragedModel(model).state_dict()}),  # torchvision's references.
        ("ema.EMA_decay_0.9_", lambda model: {"ema": {"EMA{'decay': 0.9}": model.state_dict()}}),
    ],
)
def test_a_file_that_does_not_say_is_refused_and_each_key_works(key, wrap, classes, saved):
    model = vit(classes=classes)
    average = vit(classes=classes)
    path = saved({"model": model.state_dict(), **wrap(average), "epoch": 7})
    with pytest.raises(UserError, match=f"key={key} "):
        load_encoder(path)
    assert_embeds_like(load_encoder(path, key=SEVERAL.refusing(load_encoder, path)["key"]), model)
    assert_embeds_like(load_encoder(path, key=key), average)
    assert_embeds_like(load_encoder(saved({"model": model.state_dict(), **wrap(model)})), model)
    with pytest.raises(UserError, match=r"no entry 'best'\. Its entries are: model, "):
        load_encoder(path, key="best")


def test_a_gfnets_average_is_not_passed_over(saved):
    model = load_encoder("random:gfnet-micro")
    average = scrambled(copy.deepcopy(model))
    path = saved({"model": model.state_dict(), "model_ema": average.state_dict()})
    assert torch.equal(load_encoder(path, key=SEVERAL.refusing(load_encoder, path)["key"])(IMAGES), model(IMAGES))
    assert torch.equal(load_encoder(path, key="model_ema")(IMAGES), average(IMAGES))


def test_an_average_beside_tensors_at_the_top(saved):
    model = vit()
    path = saved({**model.state_dict(), "ema": vit().state_dict()})
    with pytest.raises(UserError, match=r"--encoder-option prefix=\.$"):
        load_encoder(path)
    assert_embeds_like(load_encoder(path, prefix=""), model)


@pytest.mark.parametrize("wrap", [ModelEmaV3, lambda model: {"shadow_params": list(model.parameters())}])
def test_an_average_that_is_no_state_dict_is_not_passed_over(wrap, saved):
    model = vit()
    path = saved({"net": model.state_dict(), "ema": wrap(vit())})
    options = Advice("which are no state dict").refusing(load_encoder, path)
    assert_embeds_like(load_encoder(path, **options), model)


def test_only_a_teacher_like_its_student_is_taken_unasked(saved):
    teacher = scrambled(timm.create_model("test_convnext", num_classes=0)).eval()
    student = scrambled(copy.deepcopy(teacher))
    path = saved({"student": under("module.backbone.", student), "teacher": under("backbone.", teacher)})
    stored = open_encoder(f"{path}?timm=test_convnext&size=32")
    assert_embeds_like(stored.build().eval(), teacher)
    assert stored.guesses["key"] == "teacher"
    path = saved({"student": student.state_dict(), "teacher": vit().state_dict()})
    options = Advice("a teacher and the network that it taught").refusing(load_encoder, path)
    assert_embeds_like(load_encoder(path, timm="test_convnext", size=32, **options), student)


def test_settings_that_disagree_are_refused_with_their_values(saved):
    theirs = vit(heads=8)
    settings = {"num_heads": 8, "tokenizer": {"n_heads": 2}}
    path = saved({"state_dict": under("net.", theirs), "hyper_parameters": settings})
    options = Advice("Add the right one with").refusing(load_encoder, path)
    assert_embeds_like(load_encoder(path, **options), theirs)


def test_the_settings_of_a_transformer_on_top_are_not_taken_for_the_encoders(saved):
    theirs = vit(192, 3)
    tensors = under("backbone.", theirs) | under("over_frames.", nn.TransformerEncoderLayer(192, 8, 16))
    path = saved({"state_dict": tensors, "hyper_parameters": {"num_heads": 8, "pooling": "mean"}})
    with pytest.raises(UserError, match="heads=8 or heads=3"):
        load_encoder(path)
    assert_embeds_like(load_encoder(path, heads=3), theirs)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"target": {"mean": [0.3], "std": [0.1]}}, Normalization()),
        ({"pixel_mean": [0, 0, 0], "pixel_std": [255, 255, 255]}, Normalization((0.0,) * 3, (1.0,) * 3)),
    ],
)
def test_only_the_statistics_of_pixels_are_read_and_at_their_scale(settings, expected, saved):
    assert load_encoder(saved({"state_dict": vit(192, 3).state_dict(), "config": settings})).normalization == expected


def test_beits_flag_and_a_models_name_are_read(saved):
    theirs = vit(256, 4, classes=3)
    arguments = Namespace(model="vit_xsmall_patch16_clip_224", imagenet_default_mean_and_std=False)
    stored = open_encoder(saved({"state_dict": theirs.state_dict(), "args": arguments}))
    assert_embeds_like(stored.build().eval(), theirs)
    assert stored.normalization.mean == IMAGENET_INCEPTION_MEAN
    assert list(stored.guesses) == ["heads", "pooling"]


def test_a_resnet_variant_with_a_plain_ones_tensors_is_read_as_its_settings_say(saved):
    theirs = scrambled(timm.create_model("resnet18", num_classes=0, act_layer="silu", global_pool="max")).eval()
    arguments = Namespace(gp="max", img_size=32, model_kwargs={"act_layer": "silu", "drop_path_rate": 0.1})
    path = saved({"arch": "resnet18", "state_dict": theirs.state_dict(), "args": arguments})
    assert_embeds_like(load_encoder(path), theirs)
