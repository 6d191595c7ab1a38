"""The SplitNet baseline (Cun and Pun, 2021): a multi-task residual U-Net, and a second one that refines."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewrnet.ml.models.blocks import PoolingEncoder, create_conv, run_in_float32, scale_initial_weights
from fewrnet.ml.models.network import Localization, Network, Prediction
from fewrnet.ml.models.presets import Preset

NormFactory = Callable[[int], nn.Module]
TASK_CHANNELS = {"image": 3, "mask": 1, "watermark": 3}
SHARED_DECODER_LEVELS = 2


class ChannelGate(nn.Module):
    """Squeeze-and-excitation: scales each channel by a function of the global mean and maximum."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(2, channels // 16)
        self.excitation = nn.Sequential(
            create_conv(2 * channels, hidden_channels), nn.ReLU(), create_conv(hidden_channels, channels), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        return x.mul(self.excitation(torch.cat([x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)], 1)))


class ResidualStage(nn.Module):
    """An input convolution and three residual convolutions. An optional gate scales the last one."""

    def __init__(self, in_channels: int, channels: int, norm: NormFactory) -> None:
        super().__init__()
        self.input_block = nn.Sequential(create_conv(in_channels, channels, 3), norm(channels), nn.ReLU())
        self.layers = nn.ModuleList(nn.Sequential(create_conv(channels, channels, 3), norm(channels)) for _ in range(3))

    def forward(self, x: Tensor, gate: nn.Module | None = None) -> Tensor:
        x = self.input_block(x)
        for layer in self.layers:
            x = F.relu(x + (gate(layer(x)) if gate and layer is self.layers[-1] else layer(x)))
        return x


def _create_encoder(widths: list[int], norm: NormFactory) -> PoolingEncoder:
    return PoolingEncoder(
        ResidualStage(in_channels, out_channels, norm) for in_channels, out_channels in pairwise(widths)
    )


class DecoderBlock(nn.Module):
    """A transposed convolution, and a residual stage on its concatenation with the skip features."""

    def __init__(self, in_channels: int, channels: int, norm: NormFactory) -> None:
        super().__init__()
        self.upsample = nn.Sequential(nn.ConvTranspose2d(in_channels, channels, 2, 2), norm(channels), nn.ReLU())
        self.stage = ResidualStage(2 * channels, channels, norm)

    def forward(self, x: Tensor, skip: Tensor, gate: nn.Module | None = None) -> Tensor:
        merged: Tensor = self.stage(torch.cat([self.upsample(x), skip], 1), gate)
        return merged


class SeparatedAttention(nn.Module):
    """Applies separate channel attention inside and outside the mask."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.background_gate, self.identity_gate, self.transform_gate = (
            ChannelGate(channels),
            ChannelGate(channels),
            ChannelGate(channels),
        )
        self.transform = nn.Sequential(
            *(create_conv(channels, 2 * channels, 3), nn.BatchNorm2d(2 * channels), nn.ELU()),
            *(create_conv(2 * channels, channels, 3), nn.BatchNorm2d(channels), nn.ELU()),
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        soft_mask = F.avg_pool2d(mask, 3, 1, 1, count_include_pad=False)
        return soft_mask.mul(self.transform(self.transform_gate(x)) + self.identity_gate(x)).add(
            (1 - soft_mask) * self.background_gate(x)
        )


class Splitter(nn.Module):
    """The first U-Net. Its three tasks share the encoder and the first decoder levels, except for their gates."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        channel_pairs = list(pairwise(widths[::-1]))
        shared_pairs, task_pairs = channel_pairs[:SHARED_DECODER_LEVELS], channel_pairs[SHARED_DECODER_LEVELS:]
        self.encoder = _create_encoder([3, *widths], nn.BatchNorm2d)
        self.shared_decoder = nn.ModuleList(DecoderBlock(*pair, nn.BatchNorm2d) for pair in shared_pairs)
        self.gates = nn.ModuleList(
            nn.ModuleList(ChannelGate(channels) for _, channels in shared_pairs) for _ in TASK_CHANNELS
        )
        self.task_decoders = nn.ModuleList(
            nn.ModuleList(DecoderBlock(*pair, nn.InstanceNorm2d) for pair in task_pairs) for _ in TASK_CHANNELS
        )
        self.heads = nn.ModuleList(
            scale_initial_weights(create_conv(widths[0], channels)) for channels in TASK_CHANNELS.values()
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        levels, task_outputs = self.encoder(image), []
        for gates, decoder, head in zip(self.gates, self.task_decoders, self.heads, strict=True):
            *skips, x = levels
            for upsampler, gate in zip(self.shared_decoder, gates.children(), strict=True):
                x = upsampler(x, skips.pop(), gate)
            for upsampler in decoder.children():
                x = upsampler(x, skips.pop())
            task_outputs.append(run_in_float32(head, x))
        return task_outputs


class Refiner(nn.Module):
    """The second U-Net, which corrects the coarse image given the mask."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.encoder = _create_encoder([4, *widths], nn.InstanceNorm2d)
        self.upsamplers = nn.ModuleList(DecoderBlock(*pair, nn.InstanceNorm2d) for pair in pairwise(widths[::-1]))
        self.attentions = nn.ModuleList(SeparatedAttention(channels) for channels in widths[-3::-1])
        self.head = scale_initial_weights(create_conv(widths[0], 3))

    def forward(self, coarse: Tensor, mask: Tensor) -> Tensor:
        *skips, x = self.encoder(torch.cat([coarse, mask], 1))
        x = self.upsamplers[0](x, skips.pop())
        for upsampler, attention in zip(self.upsamplers[1:], self.attentions, strict=True):
            x = attention(upsampler(x, skips.pop()), F.avg_pool2d(mask, 2 ** len(skips)))
        return coarse + run_in_float32(self.head, x).tanh()


class SplitNet(Network):
    """Predicts a coarse image, a mask and a watermark, and then refines the image."""

    def __init__(self, preset: Preset) -> None:
        super().__init__(preset)
        self.splitter, self.refiner = Splitter(preset.widths), Refiner(preset.widths)

    def forward(self, image: Tensor) -> Prediction:
        correction, mask_logit, watermark = self.splitter(image)
        localization = Localization(mask_logit, 0 * mask_logit, image + watermark.tanh(), correction)
        coarse, mask = image + correction.tanh(), mask_logit.sigmoid()
        return Prediction.from_stages(
            image, localization, coarse, self.refiner(mask * coarse + (1 - mask) * image, mask)
        )
