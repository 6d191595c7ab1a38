"""Layers shared by the networks. Feature maps have shape (batch, channels, height, width)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewrnet.ml.models.wavelet import compute_inverse_swt, compute_swt


def create_conv(in_channels: int, out_channels: int, kernel_size: int = 1) -> nn.Conv2d:
    """Create a convolution that preserves height and width."""
    return nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)


def create_separable_conv(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Sequential:
    """Create a depthwise separable convolution, which the paper calls DSConv."""
    depthwise = nn.Conv2d(in_channels, in_channels, kernel_size, padding=kernel_size // 2, groups=in_channels)
    return nn.Sequential(depthwise, create_conv(in_channels, out_channels))


def scale_initial_weights(layer: nn.Conv2d, factor: float = 0.1) -> nn.Conv2d:
    """Scale `layer` in place, so that a deep network without normalization starts near the identity."""
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(factor)
    return layer


def encode_input(image: Tensor) -> Tensor:
    """Concatenate the inverted image and a copy with more contrast near white, where faint marks are."""
    inverted = 1 - image
    return torch.cat([2 * inverted, torch.tanh(8 * inverted)], 1)


def run_in_float32(head: nn.Module, features: Tensor) -> Tensor:
    """Apply `head` without autocast, because bfloat16 cannot represent adjacent 8-bit gray levels."""
    with torch.autocast("cuda" if features.is_cuda else "cpu", enabled=False):
        output: Tensor = head(features.float())
        return output.contiguous()


class ResidualBlock(nn.Module):
    """Two 3 x 3 convolutions with a skip connection."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = create_conv(channels, channels, 3)
        self.conv2 = scale_initial_weights(create_conv(channels, channels, 3), 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return x.add(self.conv2(F.relu(self.conv1(x), inplace=True)))


class FWCM(nn.Module):
    """The paper's mixer: spatial convolutions, then one convolution per wavelet band (equations 2 to 7).

    With `use_wavelet` false it is Table 2's "only space" ablation: the band convolutions get the spatial features.
    """

    def __init__(self, channels: int, use_wavelet: bool = True) -> None:
        super().__init__()
        self.use_wavelet = use_wavelet
        self.conv_3x3 = create_separable_conv(channels // 2, channels // 2, 3)
        self.conv_5x5 = create_separable_conv(channels // 2, channels // 2, 5)
        self.low_frequency_conv = create_separable_conv(channels, channels)
        self.high_frequency_conv = create_separable_conv(3 * channels, 3 * channels)

    def forward(self, x: Tensor) -> Tensor:
        first_half, second_half = x.chunk(2, 1)
        spatial = torch.cat([self.conv_3x3(first_half), self.conv_5x5(second_half)], 1)  # Equation 2.
        if not self.use_wavelet:
            low = self.low_frequency_conv(spatial)
            high = self.high_frequency_conv(spatial.repeat(1, 3, 1, 1))
            return spatial.add(low + high.unflatten(1, (3, -1)).mean(1))
        low, high = compute_swt(spatial)  # Equation 3, and then 4 to 7.
        return spatial + compute_inverse_swt(self.low_frequency_conv(low), self.high_frequency_conv(high))


class WaveletBlock(nn.Module):
    """An FWCM, which is linear, followed by an activation and a projection, with a skip connection."""

    def __init__(self, channels: int, use_wavelet: bool = True) -> None:
        super().__init__()
        self.fwcm = FWCM(channels, use_wavelet)
        self.projection = create_conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x.add(self.projection(F.relu(self.fwcm(x))))


class SelfAttention(nn.Module):
    """Multi-head attention over all positions, with a depthwise convolution as the position encoding."""

    def __init__(self, channels: int, head_count: int = 8) -> None:
        super().__init__()
        self.head_count = head_count
        self.position_encoding = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.query_key_value = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, 3 * channels))
        self.projection = nn.Linear(channels, channels)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(channels), nn.Linear(channels, 2 * channels), nn.ReLU(), nn.Linear(2 * channels, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        tokens = (x + self.position_encoding(x)).flatten(2).transpose(1, 2)
        query, key, value = self.query_key_value(tokens).unflatten(2, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.projection(attended.transpose(1, 2).flatten(2))
        tokens = tokens + self.feed_forward(tokens)
        return tokens.transpose(1, 2).reshape(x.shape)  # type: ignore[no-any-return]


class PoolingEncoder(nn.ModuleList):
    """Encoder stages separated by 2 x 2 max pooling. It returns the output of every stage."""

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs: list[Tensor] = []
        for stage in self:
            outputs.append(stage(F.max_pool2d(outputs[-1], 2) if outputs else x))
        return outputs


class UpsampleBlock(nn.Module):
    """Doubles height and width by pixel shuffle, and adds or concatenates the encoder's skip features."""

    def __init__(self, in_channels: int, out_channels: int, concatenates_skip: bool) -> None:
        super().__init__()
        self.upsample = create_conv(in_channels, 4 * out_channels)
        self.fusion = create_conv(2 * out_channels, out_channels) if concatenates_skip else None

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = F.pixel_shuffle(self.upsample(x), 2)
        merged: Tensor = x + skip if self.fusion is None else self.fusion(torch.cat([skip, x], 1))
        return merged
