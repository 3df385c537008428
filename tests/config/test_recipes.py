"""Every shipped config builds, and those of the paper hold the numbers of its tables."""

from functools import cache

import pytest
import torch
import yaml
from mmengine.registry import DATASETS, MODELS, DefaultScope

from ge2ae.benchmark.suite import read_suite
from ge2ae.config.keys import check_keys
from ge2ae.config.loading import load_config
from ge2ae.config.placeholders import leaves
from ge2ae.encoders import backbone
from ge2ae.encoders.stored import Provenance, StoredEncoder, new_encoder
from ge2ae.models.architecture import Normalization, named_architecture
from ge2ae.runs.planning import plan_run
from ge2ae.tasks import find_task
from tests.helpers.support import ROOT

CONFIGS = ROOT / "mm_configs"
RECIPES = sorted(str(path.relative_to(CONFIGS)) for path in CONFIGS.rglob("*.py") if path.parent.name != "_base_")
PAPER_PRETRAINING = [name for name in RECIPES if name.endswith("_800e_in1k.py")]


class Weightless(StoredEncoder):
    """An encoder on the meta device, since a ViT-H takes a minute to initialise."""

    content_hash = "none"

    def build(self, drop_path=0.0, checkpointing=False):
        return new_encoder(self.architecture, self.normalization, drop_path, checkpointing)


@pytest.fixture(scope="module")
def built(shapes):
    @cache
    def build(name, arch="base"):
        recipe = load_config(name)
        encoder = Weightless(named_architecture(arch), Normalization(), {}, Provenance(""))
        recipe.data_root = str(shapes[find_task(recipe.task).labels])
        recipe.encoder = None if recipe.task == "pretrain" else f"random:{arch}"
        cfg = plan_run(recipe, recipe.encoder and encoder).config
        check_keys(cfg)
        with pytest.MonkeyPatch.context() as patch, DefaultScope.overwrite_default_scope(cfg.default_scope):
            patch.setattr(backbone, "as_stored_encoder", lambda source: encoder)
            for loader in filter(None, (cfg.get("train_dataloader"), cfg.get("val_dataloader"))):
                assert DATASETS.build(loader.dataset)[0]["inputs"] is not None
            with torch.device("meta"):
                return cfg, MODELS.build(cfg.model)

    return build


def schedule(cfg):
    """As the appendix lists it: optimiser, peak rate, weight decay, betas, batch, decay, warm-up and length."""
    optimizer, length = cfg.optim_wrapper.optimizer, cfg.train_cfg.get("max_epochs") or cfg.train_cfg.max_iters
    peak = optimizer.lr * cfg.effective_batch_size / cfg.auto_scale_lr.base_batch_size
    momentum, warmup = optimizer.get("betas") or optimizer.momentum, round(cfg.param_scheduler.warmup * length, 6)
    rest = (cfg.effective_batch_size, cfg.param_scheduler.decay, warmup, length)
    return optimizer.type, round(peak, 10), optimizer.weight_decay, momentum, *rest


def steps(cfg):
    return {step.type: step for step in cfg.train_dataloader.dataset.pipeline}


def last_drop_path(model):
    return pytest.approx(model.backbone.encoder.blocks[-1].drop_path1.drop_prob)


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_it_builds_and_loads_a_sample(name, built):
    cfg, model = built(name)
    assert type(model).__name__ == cfg.model.type


def test_the_model_index_lists_every_recipe():
    listed = [model["Config"] for model in yaml.safe_load((ROOT / "model-index.yml").read_text())["Models"]]
    assert sorted(listed) == [f"mm_configs/{name}" for name in RECIPES if not name.startswith("demo/")]


@pytest.mark.slow
@pytest.mark.parametrize("name", PAPER_PRETRAINING)
def test_table_b1_and_what_each_variant_changes(name, built):
    cfg, model = built(name)
    assert schedule(cfg) == ("AdamW", 2.4e-3, 0.05, (0.9, 0.95), 4096, "cosine", 40, 800)
    assert steps(cfg)["Ge2AELoadRandomCrop"].scale == 224
    expected = {"width": 768, "patch": 16, "depths": {8}, "lambda": 0.5, "mask": 0.75, "terms": "1111"}
    expected |= {
        "ge2ae_vit-small": {"width": 384},
        "ge2ae_vit-base": {},
        "ge2ae_vit-large": {"width": 1024},
        "ge2ae_vit-huge": {"width": 1280, "patch": 14},
        "mae_vit-base": {"terms": "1000"},
        "mae_vit-base_norm-pix": {"terms": "1000"},
        "no-frequency-decoder_vit-base": {"terms": "1100"},
        "frequency-only_vit-base": {"terms": "0010"},
        "no-pixel-decoder_vit-base": {"terms": "0011"},
        "no-constraints_vit-base": {"terms": "1010"},
        **{f"depth-{depth}_vit-base": {"depths": {depth}} for depth in (1, 4, 12)},
        **{f"lambda-{str(weight).replace('.', 'p')}_vit-base": {"lambda": weight} for weight in (0.2, 1.0, 2.0)},
        **{f"mask-{ratio}_vit-base": {"mask": ratio / 100} for ratio in (50, 60, 70, 80, 90)},
    }[name.rpartition("/")[2].removesuffix("_800e_in1k.py")]
    assert expected == {
        "width": model.backbone.architecture.width,
        "patch": model.backbone.architecture.patch_size,
        "depths": {len(decoder.blocks) for decoder in (model.pixel_decoder, model.frequency_decoder) if decoder},
        "lambda": model.frequency_weight,
        "mask": cfg.model.mask_ratio,
        "terms": "".join(str(int(term in model.terms)) for term in ("pix-re", "freq-con", "freq-re", "pix-con")),
    }
    assert model.norm_pix == ("norm-pix" in name)


@pytest.mark.parametrize(
    ("name", "arch", "epochs", "drop_path"),
    [
        ("vit-base_100e_in1k", "base", 100, 0.1),
        ("vit-large_50e_in1k", "large", 50, 0.1),
        ("vit-huge_50e_in1k", "huge", 50, 0.2),
        ("paper", "small", 100, 0.1),
        ("paper", "large", 50, 0.1),
        ("paper", "huge", 50, 0.2),
        ("100e_fine-grained", "base", 100, 0.1),
    ],
)
def test_tables_b2_and_b6(name, arch, epochs, drop_path, built):
    cfg, model = built(f"classification/finetune_{name}.py", arch)
    assert schedule(cfg) == ("AdamW", 4e-3, 0.05, (0.9, 0.999), 1024, "cosine", 5, epochs)
    assert cfg.optim_wrapper.paramwise_cfg.layer_decay == 0.75
    assert last_drop_path(model) == drop_path
    assert (steps(cfg)["RandAugment"].magnitude_level, steps(cfg)["RandAugment"].magnitude_std) == (9, 0.5)
    assert {augment.type: augment.alpha for augment in cfg.model.train_cfg.augments} == {"Mixup": 0.8, "CutMix": 1.0}
    assert model.head.loss_module.label_smooth_val == 0.1


def test_table_b3(built):
    cfg, model = built("classification/linear_vit-base_90e_in1k.py")
    assert schedule(cfg) == ("LARS", 6.4, 0, 0.9, 16384, "cosine", 10, 90)
    assert [name for name, p in model.named_parameters() if p.requires_grad] == ["head.fc.weight", "head.fc.bias"]


@pytest.mark.parametrize(
    ("name", "arch", "blocks", "drop_path"),
    [
        ("vit-base_lsj-100e_coco", "base", [2, 5, 8, 11], 0.1),
        ("vit-large_lsj-100e_coco", "large", [5, 11, 17, 23], 0.3),
        ("paper", "large", [5, 11, 17, 23], 0.3),
        ("vit-base_simple-pyramid_lsj-100e_coco", "base", [2, 5, 8, 11], 0.1),
    ],
)
def test_table_b4(name, arch, blocks, drop_path, built):
    cfg, model = built(f"detection/mask-rcnn_{name}.py", arch)
    readout, jitter = model.backbone.readout, steps(cfg)["RandomResize"]
    assert schedule(cfg) == ("AdamW", 1.6e-4, 0.1, (0.9, 0.999), 64, "cosine", 0.25, 100)
    assert jitter.scale == (1024, 1024)
    assert jitter.ratio_range == (0.1, 2.0)
    assert last_drop_path(model) == drop_path
    assert readout.windows == [None if index in blocks else 14 for index in range(blocks[-1] + 1)]
    assert readout.taps == ([11] * 4 if "simple" in name else blocks)
    assert {name: bias.table.shape[1] for name, bias in readout.biases.items()} == {"windowed": 27, "global": 127}
    if "simple" in name:
        assert cfg.model.neck.in_channels == [192, 384, 768, 768]


@pytest.mark.parametrize("preset", ["smoke", "quick", "paper"])
def test_faster_rcnn_is_mask_rcnn_without_its_masks(preset):
    faster, mask = (
        dict(leaves(load_config(f"detection/{kind}-rcnn_{preset}.py").to_dict())) for kind in ("faster", "mask")
    )
    differing = {key for key in faster.keys() | mask.keys() if faster.get(key) != mask.get(key) and "mask" not in key}
    assert differing == {"task", "model.type", "val_evaluator.metric"}
    assert faster["model.type"] == "FasterRCNN"


@pytest.mark.parametrize(
    ("name", "arch", "taps", "layer_decay", "rate"),
    [
        ("vit-base_160k_ade20k", "base", [3, 5, 7, 11], 0.65, 1e-4),
        ("multi-scale_160k_ade20k", "base", [3, 5, 7, 11], 0.65, 1e-4),
        ("vit-large_160k_ade20k", "large", [7, 11, 15, 23], 0.95, 2e-5),
        ("paper", "large", [7, 11, 15, 23], 0.95, 2e-5),
    ],
)
def test_table_b5(name, arch, taps, layer_decay, rate, built):
    cfg, model = built(f"segmentation/upernet_{name}.py", arch)
    assert schedule(cfg) == ("AdamW", rate, 0.05, (0.9, 0.999), 16, "linear", 1500, 160_000)
    assert (model.backbone.readout.taps, len(model.backbone.readout.biases)) == (taps, taps[-1] + 1)
    assert cfg.optim_wrapper.paramwise_cfg.layer_decay == layer_decay
    assert model.decode_head.channels == cfg.model.decode_head.in_channels[0]
    assert (model.test_cfg.crop_size, model.test_cfg.stride) == ((512, 512), (341, 341))


def test_the_small_recipes_edits_to_inherited_pipelines_take_effect():
    assert steps(load_config("detection/mask-rcnn_quick.py"))["RandomResize"].ratio_range == (0.8, 1.25)
    assert "PhotoMetricDistortion" not in steps(load_config("demo/upernet.py"))


@pytest.mark.parametrize(("arch", "millions"), [("gfnet-h-ti", 26.6), ("gfnet-h-s", 47.5), ("gfnet-h-b", 74.7)])
def test_gfnets_table_3(arch, millions, built):
    """The supplement counts the ImageNet classifier, which the segmenter does not use, and 150 classes."""
    cfg, model = built("segmentation/semantic-fpn_80k_ade20k.py", arch)
    assert schedule(cfg) == ("AdamW", 1e-4, 1e-4, (0.9, 0.999), 16, "poly", 0, 80_000)
    unbuilt = (model.backbone.encoder.architecture.width + 1) * 1000 + 129 * (150 - model.decode_head.num_classes)
    assert round((sum(parameter.numel() for parameter in model.parameters()) + unbuilt) / 1e6, 1) == millions


def test_gfnet_at_384_pixels_is_cropped_from_438(built):
    _, resize, crop, _ = built("classification/gfnet/finetune_384px_30e_in1k.py")[0].val_dataloader.dataset.pipeline
    assert (resize.scale, crop.crop_size) == (438, 384)


@pytest.mark.parametrize("number", range(1, 7))
def test_the_papers_tables_have_the_published_mae_as_their_baseline(number):
    suite = read_suite(f"table{number}")
    model = load_config(next(step.config for step in suite.pretrain if step.name == suite.baseline)).model
    assert (model.terms, model.norm_pix) == (("pix-re",), True)
