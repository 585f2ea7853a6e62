"""Layers that several networks share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rdfs.core.compute.layout import fast_layout


class PixelConv(nn.Conv2d):
    """A first layer that reads grey levels in float32, whatever the surrounding precision.

    The traces of a manipulation are a level or two, which bfloat16 would round away. Filters
    start with zero mean, so that training sees those traces and not the scene.
    """

    uses_fast_layout = True

    def __init__(
        self,
        filters: int,
        size: int,
        *,
        stride: int = 1,
        padding: int = 0,
        bias: bool = True,
        colours: int = 1,
    ) -> None:
        super().__init__(colours, filters, size, stride, padding, bias=bias)

    def reset_parameters(self) -> None:
        # Computing on the meta device imports torch's compiler, which takes a second.
        if self.weight.is_meta:
            return
        with torch.no_grad():
            self.weight.normal_(std=0.5 / self.kernel_size[0] / self.in_channels**0.5)
            self.weight -= self.weight.mean(dim=(2, 3), keepdim=True)
            if self.bias is not None:
                self.bias.zero_()

    def filters(self) -> Tensor:
        """The taps. Their mean is stored 32 times too large, so that it learns that much slower.

        Brightness is a hundred times the traces, and at full speed its noise would drown them.
        """
        return self.weight - self.weight.mean(dim=(2, 3), keepdim=True) * (1 - 1 / 32)

    def forward(self, images: Tensor) -> Tensor:
        kind = images.device.type
        layout = fast_layout(images.device) if self.uses_fast_layout else torch.contiguous_format
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else images.dtype
        with torch.autocast(kind, enabled=False):
            levels, filters, stride = images * 255 - 128, self.filters(), self.stride[0]
            # Torch does not unshuffle an empty batch.
            is_tiled = self.kernel_size[0] % stride == 0 and not any(self.padding) and len(images)
            if stride > 1 and is_tiled:
                # The same sums as a convolution of stride 1, whose gradient takes half the time.
                height, width = (side - side % stride for side in levels.shape[2:])
                levels = functional.pixel_unshuffle(levels[..., :height, :width], stride)
                filters, stride = functional.pixel_unshuffle(filters, stride), 1
            # With one channel, only explicit strides tell the backend which layout to produce.
            filters = filters.clone(memory_format=layout)
            responses = functional.conv2d(levels, filters, self.bias, stride, self.padding)
        return responses.to(dtype, memory_format=layout)


class ConstrainedConv(PixelConv):
    """Bayar and Stamm's prediction-error filters: the centre is −1 and the other taps sum to 1.

    The constraint is a shift of the stored taps. The usual division by their sum gives NaN when
    that sum nears zero.
    """

    def __init__(self, filters: int, size: int, colours: int = 1) -> None:
        super().__init__(filters, size, bias=False, colours=colours)

    def filters(self) -> Tensor:
        taps = self.weight.flatten(0, 1).flatten(1)  # Each colour has the constraint.
        centre = taps.shape[1] // 2
        around = torch.cat([taps[:, :centre], taps[:, centre + 1 :]], dim=1)
        around = around - around.mean(dim=1, keepdim=True) + 1 / around.shape[1]
        minus_one = torch.full_like(taps[:, :1], -1)
        taps = torch.cat([around[:, :centre], minus_one, around[:, centre:]], dim=1)
        return taps.view(self.weight.shape)


class Resample(nn.Module):
    """Shrinks an image and enlarges it again, which blurs an attack's finest changes."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def extra_repr(self) -> str:
        return str(self.scale)

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            small = functional.interpolate(images, scale_factor=self.scale, mode="bilinear")
            return functional.interpolate(small, images.shape[2:], mode="bilinear")


def conv_bn_relu(
    channels: int, width: int, size: int, stride: int = 1, padding: int = 0
) -> list[nn.Module]:
    convolution = nn.Conv2d(channels, width, size, stride, padding, bias=False)
    return [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]


def channel_means(maps: Tensor) -> Tensor:
    """N×C×H×W to N×C. Written so, the gradient comes back channels-last, as the maps are."""
    return maps.permute(0, 2, 3, 1).mean(dim=(1, 2))


def dense_head(
    features: int, hidden: Sequence[int], dropout: float = 0, classes: int = 2
) -> nn.Sequential:
    """Fully connected layers that end in a logit for each class."""
    layers: list[nn.Module] = []
    for width in hidden:
        layers += [nn.Linear(features, width), nn.ReLU(), nn.Dropout(dropout)]
        features = width
    return nn.Sequential(*layers, nn.Linear(features, classes))
