"""Convolutional encoders."""

from collections.abc import Sequence

from torch import Tensor, nn


class ConvEncoder(nn.Module):
    """Convolutions with LeakyReLU that keep a grid of features, one per entry of `strides`."""

    def __init__(
        self, channels: int, width: int, strides: Sequence[int] = (1, 1, 1, 1), kernel: int = 5
    ) -> None:
        super().__init__()
        self.width, self.layers = width, nn.Sequential()
        for i, stride in enumerate(strides):
            conv = nn.Conv2d(width if i else channels, width, kernel, stride, kernel // 2)
            self.layers.extend([conv, nn.LeakyReLU(inplace=True)])

    def forward(self, images: Tensor) -> Tensor:
        """From `(B, channels, H, W)` in 0..1 to `(B, width, h, w)`."""
        features: Tensor = self.layers(images * 2 - 1)
        return features
