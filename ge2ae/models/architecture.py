"""How an encoder describes itself, in plain values that an encoder file stores."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ge2ae.errors import UserError

Grid = tuple[int, int]

#: What dense heads get from every encoder.
STRIDES = (4, 8, 16, 32)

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
        if len(self.mean) != 3 or len(self.std) != 3 or min(self.std) <= 0:
            raise UserError(f"{self} needs three means and three positive deviations.")


@dataclass(frozen=True)
class ViTArchitecture:
    family: ClassVar[str] = "vit"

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

    def __post_init__(self) -> None:
        sizes = (self.width, self.depth, self.heads, self.patch_size, *self.image_size)
        if len(self.image_size) != 2 or any(type(size) is not int or size < 1 for size in sizes):
            raise UserError(f"Every size must be a positive whole number in {self}.")
        if self.width % self.heads or self.width % 4:
            raise UserError(f"The width {self.width} must be a multiple of 4 and of the {self.heads} heads.")
        if any(side % self.patch_size for side in self.image_size):
            raise UserError(
                f"The image size {self.image_size} is no multiple of the patch size {self.patch_size}. "
                "Change one of them."
            )
        if self.pooling not in ("cls", "mean"):
            raise UserError(f"Unknown pooling {self.pooling!r}. Use 'cls' or 'mean'.")

    @classmethod
    def named(cls, arch: str, image_size: int | Grid = 224, **changes: Any) -> "ViTArchitecture":
        if arch not in VIT_SIZES:
            raise UserError(f"Unknown architecture {arch!r}. Choose from: {', '.join(VIT_SIZES)}.")
        sizes = dict(zip(("width", "depth", "heads", "patch_size"), VIT_SIZES[arch], strict=True))
        return cls(image_size=as_grid(image_size), **{**sizes, **changes})

    @property
    def grid(self) -> Grid:
        return self.image_size[0] // self.patch_size, self.image_size[1] // self.patch_size

    @property
    def prefix_tokens(self) -> int:
        return 1 + self.registers


#: The arguments with which a timm model takes any input size. A `fixed` one takes only its own.
RESIZING: dict[str, dict[str, Any]] = {
    "native": {},
    "unchecked": {"strict_img_size": False},
    "dynamic": {"dynamic_img_size": True, "dynamic_img_pad": True},
    "fixed": {},
}


@dataclass(frozen=True)
class TimmArchitecture:
    """A timm model by name, and what trial passes showed of it."""

    family: ClassVar[str] = "timm"

    name: str
    image_size: Grid
    width: int
    resizing: str
    has_drop_path: bool
    map_strides: tuple[int, ...]
    map_widths: tuple[int, ...]


Architecture = ViTArchitecture | TimmArchitecture


def as_grid(size: int | Grid) -> Grid:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
