"""An encoder that is read at a layer before its last."""

from torch import Tensor

from ge2ae.models.encoder import Encoder, LayerOutput
from ge2ae.models.layers import ending_at


class ShortenedEncoder(Encoder):
    """Gives what `whole` has after an earlier layer, as an encoder that ends there.

    Args:
        whole: The encoder, whose parameters it shares.
        layer: The layer's number, from 1.
    """

    def __init__(self, whole: Encoder, layer: int) -> None:
        super().__init__()
        self.whole = whole
        self.layer = layer
        self.architecture = ending_at(whole.architecture, layer)
        self.normalization = whole.normalization

    def forward_features(self, images: Tensor) -> Tensor:
        """Return the layer's tokens, (B, N, C). Those of a stage are the cells of its map."""
        return self._read(images).features

    def forward_maps(self, images: Tensor) -> list[Tensor]:
        return self.whole.forward_maps(images)[: len(self.architecture.map_strides)]

    def embedding(self, features: Tensor, **options: str) -> Tensor:
        return self.whole.layer_embedding(features, **options)

    def last_map(self, images: Tensor) -> Tensor:
        return self._read(images).as_map()

    def layers_above(self, parameter: str) -> int:
        return self.whole.layers_above(parameter.removeprefix("whole."))

    def _read(self, images: Tensor) -> LayerOutput:
        (output,) = self.whole.forward_layers(images, [self.layer])
        return output
