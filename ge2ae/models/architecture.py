"""How an encoder describes itself, in plain values that an encoder file stores."""

import json
import math
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from ge2ae.utils.errors import ConfigError
from ge2ae.utils.limits import MAX_DIMENSION, MAX_MLP_RATIO, MAX_STAGES

Grid = tuple[int, int]

PICKLE_SUFFIX = ".pkl"

#: What dense heads get from every encoder.
STRIDES = (4, 8, 16, 32)

#: The input size of an encoder that states none.
DEFAULT_SIZE = 224
#: DINOv2's positions are for its last, short stage of training. Its authors evaluate at 224 pixels.
DINOV2_SIZE = 518

#: Marks a field that is left out of files and fingerprints while it has its default, so that older ones stay the same.
OPTIONAL = {"optional": True}

VIT_SIZES = {  # width, depth, heads, patch size
    "micro": (128, 4, 4, 16),
    "tiny": (192, 12, 3, 16),
    "small": (384, 12, 6, 16),
    "base": (768, 12, 12, 16),
    "large": (1024, 24, 16, 16),
    "huge": (1280, 32, 16, 14),
}


@dataclass(frozen=True)
class Normalization:
    """Mean and standard deviation of RGB values in [0, 1]. The default is ImageNet's."""

    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        if (
            len(self.mean) != 3
            or len(self.std) != 3
            or not all(map(math.isfinite, (*self.mean, *self.std)))
            or min(self.std) <= 0
        ):
            raise ConfigError(f"{self} needs three means and three positive deviations.")


class BaseArchitecture:
    """What each family of encoders can do. The defaults are those of a model that another library runs.

    A family's dataclass fields are stored in encoder files and enter content hashes. Nothing here does.
    """

    #: The name under which an encoder file states the family.
    family: ClassVar[str]
    #: Those of the encoder options `heads`, `pooling`, `antialias` and `eps` that it takes.
    options: ClassVar[tuple[str, ...]] = ()
    #: Whether its module can be built on the meta device, to learn its shapes.
    builds_on_meta: ClassVar[bool] = False
    #: Whether the stored tensors are all of its state. Other libraries' models compute buffers that no file holds.
    stores_all_tensors: ClassVar[bool] = False
    #: Whether its module may hold parameters that its embedding does not use.
    may_have_unused_parameters: ClassVar[bool] = False
    #: Whether it has learned frequency filters, which are made for one input size.
    has_fourier_filters: ClassVar[bool] = False

    @property
    def display_name(self) -> str:
        """Its name in a message."""
        return str(self)

    @property
    def user_function(self) -> str | None:
        """What follows `py:`, if the user's own code builds the encoder."""
        return None

    @property
    def has_fixed_size(self) -> bool:
        """Whether it takes only its own `image_size`."""
        return False

    @property
    def aliases_positions(self) -> bool:
        """Whether it resamples its positions without antialiasing, and could do so with it."""
        return False

    def with_antialias(self, antialias: bool) -> Self:
        """Return a copy that resamples its positions in that way, if it offers the choice."""
        return self

    def without_code(self) -> Self:
        """Return a copy without the fingerprints of a user's code, as older files and runs describe it."""
        return self

    def describe_source(self, source: object) -> str:
        """Name the source of its tensors, in a message that they do not fit."""
        return str(source)


@dataclass(frozen=True)
class ViTArchitecture(BaseArchitecture):
    """A plain ViT. `width` is timm's `embed_dim`, and `heads` its `num_heads`."""

    family = "vit"
    options = ("heads", "pooling", "antialias", "eps")
    builds_on_meta = True
    stores_all_tensors = True

    width: int
    depth: int
    heads: int
    patch_size: int
    image_size: Grid
    mlp_ratio: float = 4.0
    norm_eps: float = 1e-6
    layer_scale: bool = False
    #: Prefix tokens that follow the class token, and get no position.
    registers: int = 0
    #: The image's embedding: `cls`, or the `mean` of the patch tokens.
    pooling: str = "mean"
    #: Positions are resampled bicubically for another input size: with antialiasing as timm does, or without.
    antialias_positions: bool = True
    #: The final norm acts on the embedding and not on the tokens, as in a fine-tuned MAE.
    norm_after_pooling: bool = False
    #: I-JEPA has none.
    class_token: bool = field(default=True, metadata=OPTIONAL)
    #: The MLP is gated, as in DINOv2's ViT-g. `mlp_ratio` then counts the gates and the values together.
    swiglu: bool = field(default=False, metadata=OPTIONAL)
    #: The side at which its publisher runs it, or that the user asks for, where `image_size` does not tell that.
    input_size: int | None = field(default=None, compare=False, metadata=OPTIONAL)

    def __post_init__(self) -> None:
        check_sizes(self, self.width, self.depth, self.heads, self.patch_size, self.registers + 1)
        if not (0 < self.mlp_ratio <= MAX_MLP_RATIO and 0 < self.norm_eps < 1):
            raise ConfigError(f"The MLP ratio or the norm's epsilon is out of range in {self}.")
        if self.width % self.heads or self.width % 4:
            raise ConfigError(f"The width {self.width} must be a multiple of 4 and of the {self.heads} heads.")
        if any(side % self.patch_size for side in self.image_size):
            raise ConfigError(
                f"The image size {self.image_size} is no multiple of the patch size {self.patch_size}. "
                "Change one of them."
            )
        if self.pooling not in ("cls", "mean"):
            raise ConfigError(f"Unknown pooling {self.pooling!r}. Use 'cls' or 'mean'.")
        if self.pooling == "cls" and not self.class_token:
            raise ConfigError("This ViT has no class token, so its pooling cannot be 'cls'. Use 'mean'.")

    @classmethod
    def named(cls, arch: str, image_size: int | Grid = 224, **changes: object) -> "ViTArchitecture":
        """Return the ViT of a size in `VIT_SIZES`, with `changes` to its fields."""
        if arch not in VIT_SIZES:
            raise ConfigError(f"Unknown architecture {arch!r}. Choose from: {', '.join(VIT_SIZES)}.")
        sizes: dict[str, Any] = dict(zip(("width", "depth", "heads", "patch_size"), VIT_SIZES[arch], strict=True))
        sizes.update(changes)
        return cls(image_size=as_grid(image_size), **sizes)

    @property
    def grid(self) -> Grid:
        """The rows and columns of patches at `image_size`."""
        return self.image_size[0] // self.patch_size, self.image_size[1] // self.patch_size

    @property
    def prefix_tokens(self) -> int:
        """The number of tokens before the patches."""
        return self.class_token + self.registers

    @property
    def map_strides(self) -> tuple[int, ...]:
        return (self.patch_size,) * self.depth

    @property
    def map_widths(self) -> tuple[int, ...]:
        return (self.width,) * self.depth

    @property
    def aliases_positions(self) -> bool:
        return not self.antialias_positions

    def with_antialias(self, antialias: bool) -> Self:
        return replace(self, antialias_positions=antialias)


GFNET_SIZES = {  # widths, depths, patch size, LayerScale's first value, image size
    "gfnet-micro": ((128,), (4,), 4, None, 32),
    "gfnet-ti": ((256,), (12,), 16, None, 224),
    "gfnet-xs": ((384,), (12,), 16, None, 224),
    "gfnet-s": ((384,), (19,), 16, None, 224),
    "gfnet-b": ((512,), (19,), 16, None, 224),
    "gfnet-h-ti": ((64, 128, 256, 512), (3, 3, 10, 3), 4, 1e-3, 224),
    "gfnet-h-s": ((96, 192, 384, 768), (3, 3, 10, 3), 4, 1e-5, 224),
    "gfnet-h-b": ((96, 192, 384, 768), (3, 3, 27, 3), 4, 1e-6, 224),
}


@dataclass(frozen=True)
class GFNetArchitecture(BaseArchitecture):
    """A GFNet of one or more stages. Each stage after the first halves the grid."""

    family = "gfnet"
    builds_on_meta = True
    stores_all_tensors = True
    has_fourier_filters = True

    widths: tuple[int, ...]
    depths: tuple[int, ...]
    patch_size: int
    image_size: Grid
    #: LayerScale's first value, or `None` for no LayerScale.
    layer_scale: float | None = None
    input_size: int | None = field(default=None, compare=False, metadata=OPTIONAL)

    def __post_init__(self) -> None:
        if not 0 < len(self.widths) == len(self.depths) <= MAX_STAGES:
            raise ConfigError(f"{self} needs a width and a depth for each of 1 to {MAX_STAGES} stages.")
        check_sizes(self, *self.widths, *self.depths, self.patch_size)

    @classmethod
    def named(cls, arch: str, image_size: int | Grid | None = None) -> "GFNetArchitecture":
        """Return the GFNet of a size in `GFNET_SIZES`."""
        if arch not in GFNET_SIZES:
            raise ConfigError(f"Unknown architecture {arch!r}. Choose from: {', '.join(GFNET_SIZES)}.")
        widths, depths, patch_size, layer_scale, own_size = GFNET_SIZES[arch]
        return cls(widths, depths, patch_size, as_grid(image_size or own_size), layer_scale)

    @property
    def width(self) -> int:
        return self.widths[-1]

    @property
    def depth(self) -> int:
        return sum(self.depths)

    @property
    def grids(self) -> list[Grid]:
        """The grid of tokens in each stage, at `image_size`."""
        return [padded_grid(self.image_size, self.patch_size << stage) for stage in range(len(self.depths))]

    @property
    def map_strides(self) -> tuple[int, ...]:
        return tuple(self.patch_size << stage for stage, depth in enumerate(self.depths) for _ in range(depth))

    @property
    def map_widths(self) -> tuple[int, ...]:
        return tuple(width for width, depth in zip(self.widths, self.depths, strict=True) for _ in range(depth))


#: The arguments with which a timm model takes any input size. A `fixed` one takes only its own.
RESIZING: dict[str, dict[str, Any]] = {
    "native": {},
    "unchecked": {"strict_img_size": False},
    "dynamic": {"dynamic_img_size": True, "dynamic_img_pad": True},
    "fixed": {},
}


@dataclass(frozen=True)
class TimmArchitecture(BaseArchitecture):
    """A timm model by name, and what trial passes showed of it."""

    family = "timm"

    name: str
    image_size: Grid
    width: int
    #: A key of `RESIZING`.
    resizing: str
    has_drop_path: bool
    map_strides: tuple[int, ...]
    map_widths: tuple[int, ...]
    #: Its positions or windows were made for `image_size`, and not for the size that goes with its name.
    is_resized: bool = field(default=False, metadata=OPTIONAL)
    #: The arguments in which it differs from the model of that name, such as its activation or pooling, as JSON.
    settings: str = field(default="{}", metadata=OPTIONAL)
    input_size: int | None = field(default=None, compare=False, metadata=OPTIONAL)

    def __post_init__(self) -> None:
        check_sizes(self, self.width, *self.map_strides, *self.map_widths)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that `timm.create_model` needs beside the name."""
        size = {"img_size": self.image_size} if self.is_resized else {}
        return json.loads(self.settings) | RESIZING[self.resizing] | size

    @property
    def display_name(self) -> str:
        return self.name

    @property
    def has_fixed_size(self) -> bool:
        return self.resizing == "fixed"


@dataclass(frozen=True)
class TransformersArchitecture(BaseArchitecture):
    """A vision model of `transformers` by its type and settings, and what trial passes showed of it."""

    family = "transformers"
    options = ("pooling", "antialias")
    builds_on_meta = True
    may_have_unused_parameters = True

    name: str
    #: The settings of its config, as JSON.
    settings: str = field(repr=False)
    image_size: Grid
    width: int
    has_pooler: bool
    prefix_tokens: int
    antialias_positions: bool
    #: The version of `transformers` that read it.
    version: str = field(compare=False)
    #: The image's embedding: `cls`, the `mean` of the patches, or what the model's own `pooler` layers give.
    pooling: str = "mean"
    #: `native` if it takes any input size, and else `fixed`.
    resizing: str = "native"
    map_strides: tuple[int, ...] = ()
    map_widths: tuple[int, ...] = ()
    input_size: int | None = field(default=None, compare=False, metadata=OPTIONAL)

    def __post_init__(self) -> None:
        check_sizes(self, self.width, self.prefix_tokens + 1, *self.map_strides, *self.map_widths)
        poolings = ("mean", "pooler", "cls") if self.prefix_tokens else ("mean", "pooler")
        if self.pooling not in poolings:
            raise ConfigError(f"transformers' {self.name} has no class token or pooling {self.pooling!r}. Use 'mean'.")

    @property
    def depth(self) -> int:
        settings = json.loads(self.settings)
        return sum(settings.get("depths") or [settings.get("num_hidden_layers") or 0])

    @property
    def display_name(self) -> str:
        return self.name

    @property
    def has_fixed_size(self) -> bool:
        return self.resizing == "fixed"

    @property
    def aliases_positions(self) -> bool:
        return not self.antialias_positions

    def with_antialias(self, antialias: bool) -> Self:
        return replace(self, antialias_positions=antialias)

    def describe_source(self, source: object) -> str:
        # Its releases rename tensors now and then.
        return f"{source} (for transformers {self.version})"


@dataclass(frozen=True)
class ModuleArchitecture(BaseArchitecture):
    """A user's own module, and what trial passes showed of it."""

    family = "module"
    may_have_unused_parameters = True

    #: What follows `py:`. It says where the code is, and so is no part of the content hash.
    function: str = field(compare=False)
    image_size: Grid
    width: int
    #: Empty for a module that gives a vector.
    map_strides: tuple[int, ...]
    map_widths: tuple[int, ...]
    #: A fingerprint of the operations in a forward pass, since its code may change while its weights do not.
    operations: str
    #: Whether `train()` and `eval()` change its tensors, as with LoRA layers that merge themselves.
    merges_weights: bool = False
    #: A fingerprint of the operations on images that are not blank. An older file has none.
    responses: str | None = field(default=None, metadata=OPTIONAL)
    #: A fingerprint of the user's code, and of what the module holds beside its weights. An older file has none.
    code: str | None = field(default=None, metadata=OPTIONAL)
    input_size: int | None = field(default=None, compare=False, metadata=OPTIONAL)

    def __post_init__(self) -> None:
        check_sizes(self, self.width, *self.map_strides, *self.map_widths)

    @property
    def display_name(self) -> str:
        return f"py:{self.function}"

    @property
    def user_function(self) -> str:
        return self.function

    def without_code(self) -> Self:
        return replace(self, responses=None, code=None)


Architecture = ViTArchitecture | GFNetArchitecture | TimmArchitecture | TransformersArchitecture | ModuleArchitecture
NAMED_ARCHITECTURES = (*VIT_SIZES, *GFNET_SIZES)


def named_architecture(name: str) -> Architecture:
    """Return the architecture of a name in `NAMED_ARCHITECTURES`."""
    return GFNetArchitecture.named(name) if name in GFNET_SIZES else ViTArchitecture.named(name)


def stated_fields(architecture: Architecture) -> list[Field[Any]]:
    """List the fields that files and fingerprints hold: all but the `OPTIONAL` ones that have their default."""
    return [f for f in fields(architecture) if f.metadata != OPTIONAL or getattr(architecture, f.name) != f.default]


def check_sizes(architecture: Architecture, *sizes: int) -> None:
    """Refuse an architecture whose input size, or any of `sizes`, is no positive whole number within the limit."""
    sizes = (*sizes, *architecture.image_size, architecture.input_size or 1)
    are_valid = all(type(size) is int and 0 < size <= MAX_DIMENSION for size in sizes)
    if len(architecture.image_size) != 2 or not are_valid:
        raise ConfigError(f"Every size must be a whole number from 1 to {MAX_DIMENSION} in {architecture}.")


def native_size(architecture: Architecture) -> int:
    """Return the side at which the encoder is meant to run."""
    side = min(architecture.image_size)
    is_measured = architecture.user_function is not None or architecture.has_fixed_size
    return architecture.input_size or (side if is_measured else evaluated_size(side))


def native_grid(architecture: Architecture) -> Grid:
    """Return the height and width, in pixels, at which the encoder is meant to run."""
    side = native_size(architecture)
    return architecture.image_size if side == min(architecture.image_size) else (side, side)


def evaluated_size(stated: int) -> int:
    """Return the side at which an encoder is evaluated, given the side that its positions are for."""
    return DEFAULT_SIZE if stated == DINOV2_SIZE else stated


def padded_grid(image_size: Grid, stride: int) -> Grid:
    """Return the rows and columns of an image that is padded to whole patches of the side `stride`."""
    return -(-image_size[0] // stride), -(-image_size[1] // stride)


def as_grid(size: int | Grid) -> Grid:
    """Return a side, or a pair of sides, as (height, width)."""
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def is_pickle(function: str) -> bool:
    """Tell whether what follows `py:` is the path of a pickled module, and not `MODULE:FUNCTION`."""
    return function.endswith(PICKLE_SUFFIX) and "/" in function
