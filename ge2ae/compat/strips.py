"""Defect: mmcv rounds the short side of a long strip to no pixel at all, and OpenCV then refuses to resize it."""

import mmcv.image.geometric


def install() -> None:
    """Leave each side of a rescaled image or mask one pixel at least."""
    scale_size = mmcv.image.geometric._scale_size

    def at_least_a_pixel(size: tuple[int, int], scale: float | tuple[float, float]) -> tuple[int, int]:
        width, height = scale_size(size, scale)
        return max(width, 1), max(height, 1)

    mmcv.image.geometric._scale_size = at_least_a_pixel
