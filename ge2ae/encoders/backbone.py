"""`Ge2AEBackbone` puts any encoder in an OpenMMLab model, and `Ge2AEViT` is the one that pre-training starts from."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, Self, cast

from mmcv.cnn import build_norm_layer
from mmengine.model import BaseModule
from torch import Tensor, nn

from ge2ae.encoders.factory import as_stored_encoder
from ge2ae.encoders.stored import NO_LAYER_IS_CHOSEN, StoredEncoder
from ge2ae.models import readouts
from ge2ae.models.architecture import GFNET_SIZES, STRIDES, Grid, ViTArchitecture, as_grid
from ge2ae.models.encoder import Encoder
from ge2ae.models.gfnet import GFNet
from ge2ae.models.layers import BEST, layers_needed
from ge2ae.models.pyramid import FeaturePyramid
from ge2ae.models.shortened import ShortenedEncoder
from ge2ae.models.vit import ViT
from ge2ae.utils.errors import ConfigError
from ge2ae.utils.logging import warn

#: What the probes of a frozen encoder read.
FROZEN_READOUTS = {"tokens": readouts.EmbeddingAndTokens, "map": readouts.LastMap, "late_maps": readouts.LateMaps}
EMBEDDINGS = ("pooled", "cls", "mean")
OUTPUTS = ("pyramid", *EMBEDDINGS, "mean_norm", *FROZEN_READOUTS)
PYRAMID_OPTIONS = ("taps", "global_blocks", "window_size", "relative_bias", "narrowing", "norm_cfg")


class Ge2AEBackbone(BaseModule):
    """Any encoder as an OpenMMLab backbone, which gives a tuple of feature maps or vectors.

    Args:
        encoder: The encoder's source, such as a file or `"hf:facebook/vit-mae-base"`.
        output: What it gives. `"pyramid"` is four maps at strides 4, 8, 16 and 32. `"pooled"` is the encoder's own
            embedding, and `"cls"`, `"mean"` and `"mean_norm"` are a ViT's class token, the mean of its patches, and
            that mean after a fresh norm. A frozen encoder also offers `"tokens"`, `"map"` and `"late_maps"`.
        frozen: Whether the encoder stays in eval mode and is not trained.
        drop_path: The rate of stochastic depth (timm's `drop_path_rate`).
        checkpointing: Whether to use activation checkpointing.
        taps: The four blocks of a plain encoder that feed the pyramid, as fractions of the depth.
        global_blocks: The blocks of a ViT that have no windows, as fractions of the depth.
        window_size: The side of a ViT's attention windows, in patches. The default is global attention.
        relative_bias: A relative position bias for a ViT: `"per_block"`, or `"shared"` for one table for the
            windowed blocks and one for the global ones.
        image_size: The input size that the bias tables, or a GFNet's filters, are made for. The default is the
            encoder's own.
        narrowing: Whether each deconvolution of the pyramid halves the width, as in ViTDet.
        norm_cfg: The config of the norm between deconvolutions. The default is GroupNorm.
        pretrained: Ignored with a warning, since the weights come from `encoder`.
        init_cfg: Ignored with a warning too.
        antialias: Whether a ViT's positions are resampled with antialiasing. `None` follows its source library.
        projected: Whether a CLIP's embedding goes through its projection. It is for a frozen encoder's embedding.

    Attributes:
        encoder: The whole encoder.
        layer: The layer that is read, which the encoder option of that name gives. It is `None` for the last. A loop
            puts its choice in place of `BEST`.
    """

    def __init__(
        self,
        encoder: str | StoredEncoder,
        output: str = "pyramid",
        frozen: bool = False,
        drop_path: float = 0.0,
        checkpointing: bool = False,
        taps: Sequence[float] = (1 / 4, 2 / 4, 3 / 4, 1),
        global_blocks: Sequence[float] = (1 / 4, 2 / 4, 3 / 4, 1),
        window_size: int | None = None,
        relative_bias: Literal["shared", "per_block"] | None = None,
        image_size: int | Grid | None = None,
        narrowing: bool = False,
        norm_cfg: dict[str, Any] | None = None,
        pretrained: str | None = None,
        init_cfg: dict[str, Any] | None = None,
        antialias: bool | None = None,
        projected: bool = False,
    ) -> None:
        super().__init__()
        if pretrained or init_cfg:  # mmseg hands a stock config's ResNet weights to any backbone.
            warn(f"Ge2AEBackbone loads its encoder, not {pretrained or init_cfg}.")
        if output not in OUTPUTS:
            raise ConfigError(f"Unknown backbone output {output!r}. Choose from: {', '.join(OUTPUTS)}.")
        if output in FROZEN_READOUTS and not frozen:
            raise ConfigError(
                f"The backbone output {output!r} is for a frozen encoder. Set model.backbone.frozen=True."
            )
        if projected and not (frozen and output in EMBEDDINGS):
            raise ConfigError(
                "Only the embedding of a frozen encoder is projected. Set model.backbone.projected=False."
            )
        if len(taps) != len(STRIDES) or min(taps) <= 0 or max(taps) != 1:
            raise ConfigError(f"taps is {taps}. Give four fractions of the depth, the largest being 1.")
        self.source = encoder
        self.frozen = frozen
        self.image_size = image_size
        self.antialias = antialias

        stored = self._stored()
        check_can_read_layer(stored, output, frozen)
        model = stored.at_layer(None).build(drop_path, checkpointing)
        if frozen:
            model.requires_grad_(False)
        else:
            model.prepare_for_training()
        self.encoder = model
        self.layer = stored.layer
        self._layers_in_pass: Sequence[int] = ()
        self.left_out = stored.left_out
        self.output = output if _offers(model, output) else "pooled"
        readouts.check_can_give(output, model.architecture)

        def norm(width: int) -> nn.Module:
            return build_norm_layer(norm_cfg or {"type": "GN", "num_groups": math.gcd(32, width)}, width)[1]

        plain = readouts.plain_maps(model.architecture) if output == "pyramid" else None
        pyramid = FeaturePyramid(*plain, norm, narrowing) if plain else None
        self.readout: nn.Module
        if isinstance(model, ViT) and pyramid:
            size = as_grid(image_size or model.architecture.image_size)
            self.readout = readouts.ViTPyramid(
                model,
                pyramid,
                taps=taps,
                global_blocks=global_blocks,
                window_size=window_size,
                relative_bias=relative_bias,
                image_size=size,
            )
        elif isinstance(model, ViT) and output == "mean_norm":
            self.readout = readouts.MeanThenNorm(model)
        elif output in FROZEN_READOUTS:
            self.readout = FROZEN_READOUTS[output]()
        elif output == "pyramid":
            self.readout = readouts.MapPyramid(model, pyramid, taps)
        else:
            self.readout = readouts.Embedding(
                None if self.output == "pooled" else output, stored.projection if projected else None
            )
            if model.architecture.may_have_unused_parameters and not frozen:
                readouts.freeze_bypassed(model, lambda images: [model(images)])

    @staticmethod
    def heeds(option: str, settings: Mapping[str, object]) -> bool:
        """Tell whether a backbone with `settings` would act on `option` too. Its task fixes `output`."""
        if option in PYRAMID_OPTIONS:
            return settings.get("output", "pyramid") == "pyramid"
        return option != "output" and not (option == "drop_path" and settings.get("frozen"))

    def init_weights(self) -> None:
        """Load the encoder again, since a parent's `init_cfg` has just had the chance to overwrite it."""
        self.encoder.load_state_dict(self._stored().tensors)
        self.is_init = True

    def _stored(self) -> StoredEncoder:
        stored = as_stored_encoder(self.source).resampling(self.antialias)
        if self.image_size and stored.architecture.has_fourier_filters:
            # A GFNet that is told its input size gets filters of that size to train, as its authors do.
            architecture, tensors = cast(GFNet, stored.build()).state_at(as_grid(self.image_size))
            return replace(stored, architecture=architecture, tensors=tensors)
        return stored

    def load_report(self) -> dict[str, Any]:
        """Report the tensors that were loaded, that this task bypasses and adds, and that the import left out."""
        bypassed = [name for name, parameter in self.encoder.named_parameters() if not parameter.requires_grad]
        return {
            "loaded": len(self.encoder.state_dict()),
            "bypassed": [] if self.frozen else bypassed,
            "added": [name for name, _ in self.readout.named_parameters()],
            **({"left_out": list(self.left_out)} if self.left_out else {}),
            **self.encoder.report(),
        }

    def layers_above(self, parameter: str) -> int:
        """Count the layers above the named parameter, for the layer-wise decay.

        A block's own bias table decays with the block. All else that a task adds is at the top.
        """
        block = parameter.removeprefix("readout.biases.")
        if block[0].isdigit():
            return self.encoder.layers_above(f"blocks.{block}")
        owner, _, rest = parameter.partition(".")
        return self.encoder.layers_above(rest) if owner == "encoder" else 0

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        if self.output == "pyramid":  # A dense task has too few images on a device for batch statistics.
            for module in self.encoder.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module.eval()
        return self

    @property
    def read_encoder(self) -> Encoder:
        """The encoder as far as it is read. Its `architecture` has the width and the maps that a head gets."""
        return ShortenedEncoder(self.encoder, self.own_layer) if self.layer else self.encoder

    @property
    def layers(self) -> list[int]:
        """The numbers of the layers that a run needs: the one that is read, or all to choose from."""
        return layers_needed(self.encoder.architecture, self.layer)

    @property
    def own_layer(self) -> int:
        """The number of the layer that is read, once that is known."""
        if self.layer == BEST:
            raise ConfigError(NO_LAYER_IS_CHOSEN)
        return self.layers[0]

    @contextmanager
    def reading(self, layers: Sequence[int]) -> Iterator[None]:
        """Within the block, give an embedding for each of `layers`, which rise, in place of that of its own layer."""
        self._layers_in_pass = layers
        try:
            yield
        finally:
            self._layers_in_pass = ()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if not isinstance(self.readout, readouts.Embedding):
            return self.readout(self.read_encoder, images)
        return self.readout(self.encoder, images, self._layers_in_pass or ([self.own_layer] if self.layer else []))


def check_can_read_layer(encoder: StoredEncoder, output: str, frozen: bool) -> None:
    """Refuse an encoder whose layer a backbone with these settings would not heed."""
    if not frozen:
        encoder.check_is_whole("This task trains its encoder")
    if output not in (*EMBEDDINGS, *FROZEN_READOUTS):
        encoder.check_is_whole(f"The backbone output {output!r} chooses its own layers")


def _offers(encoder: Encoder, output: str) -> bool:
    """Tell whether an encoder can give `output`. Only our own ViT offers a choice of pooling."""
    if output == "pyramid" or output in FROZEN_READOUTS:
        return True
    return isinstance(encoder, ViT) and (output != "cls" or encoder.architecture.class_token)


def build_vit(
    arch: str = "base",
    image_size: int | Grid = 224,
    init: str | StoredEncoder | None = None,
    drop_path: float = 0.0,
    checkpointing: bool = False,
    antialias: bool | None = None,
    **changes: object,
) -> ViT:
    """Build the ViT that masked pre-training starts from. It is registered as `Ge2AEViT`.

    Args:
        arch: The size of a new ViT, from `"micro"` to `"huge"`.
        image_size: The size of the training crops.
        init: The source of a ViT to continue from, in place of `arch` and `changes`.
        drop_path: The rate of stochastic depth (timm's `drop_path_rate`).
        checkpointing: Whether to use activation checkpointing.
        antialias: Whether the positions of `init` are resampled with antialiasing. `None` follows its source library.
        **changes: Fields of `ViTArchitecture`, such as `patch_size`, `width`, `depth` and `heads`.
    """
    if init is None and arch not in GFNET_SIZES:
        architecture = ViTArchitecture.named(arch, image_size, **changes)
        return ViT(architecture, drop_path=drop_path, checkpointing=checkpointing)
    original = None
    if init is not None:
        stored = as_stored_encoder(init)
        stored.check_is_whole("This task trains its encoder")
        original = stored.resampling(antialias).build()
    if original is None or original.architecture.has_fourier_filters:
        raise ConfigError(
            f"{'The encoder' if init else arch} is a GFNet, whose FFT needs the whole grid, so it cannot "
            "leave the masked patches out. Train it with labels, by a config in classification/gfnet/."
        )
    if not isinstance(original, ViT):
        raise ConfigError("Masked pre-training needs a plain ViT, which can leave patches out. This encoder is none.")
    resized = replace(original.architecture, image_size=as_grid(image_size), norm_after_pooling=False)
    model = ViT(resized, original.normalization, drop_path, checkpointing)
    model.load_state_dict({**original.state_dict(), "pos_embed": original.positions(resized.grid)})
    return model
