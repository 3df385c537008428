"""`GFNet` as a backbone in mmpretrain's own style, for a config that trains one from scratch."""

from mmengine.model import BaseModule
from torch import Tensor

from ge2ae.models.architecture import GFNetArchitecture, Grid
from ge2ae.models.gfnet import GFNet


class GFNetBackbone(BaseModule):
    """Gives one vector for each image, so it needs no neck. For maps, or trained weights, use `Ge2AEBackbone`."""

    def __init__(
        self, arch: str = "xs", img_size: int | Grid | None = None, drop_path_rate: float = 0.0, with_cp: bool = False
    ) -> None:
        super().__init__()
        architecture = GFNetArchitecture.named(f"gfnet-{arch.lower().removeprefix('gfnet-')}", img_size)
        self.encoder = GFNet(architecture, None, drop_path_rate, with_cp)

    def layers_above(self, parameter: str) -> int:
        return self.encoder.layers_above(parameter.removeprefix("encoder."))

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.encoder(images),)
