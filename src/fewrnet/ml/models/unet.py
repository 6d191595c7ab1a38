"""The UNet (Ronneberger et al., 2015) and WDNet (Liu et al., 2021) baselines."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewrnet.ml.models.blocks import PoolingEncoder, create_conv, run_in_float32, scale_initial_weights
from fewrnet.ml.models.network import Localization, Network, Prediction, invert_blend
from fewrnet.ml.models.presets import Preset


def _create_conv_stack(*widths: int) -> nn.Sequential:
    layers = (
        (create_conv(in_channels, out_channels, 3), nn.BatchNorm2d(out_channels), nn.ReLU())
        for in_channels, out_channels in pairwise(widths)
    )
    return nn.Sequential(*(layer for group in layers for layer in group))


def _create_norm_activation(channels: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.LeakyReLU(0.2))


def _create_encoder(widths: list[int]) -> PoolingEncoder:
    return PoolingEncoder(
        _create_conv_stack(in_channels, out_channels, out_channels)
        for in_channels, out_channels in pairwise([3, *widths])
    )


class UNet(Network):
    """Predicts a mask and an image. It upsamples by resizing and convolving, which matches the paper's FLOPs."""

    def __init__(self, preset: Preset) -> None:
        super().__init__(preset)
        channel_pairs = list(pairwise(preset.widths[::-1]))
        self.encoder = _create_encoder(preset.widths)
        self.upsamplers = nn.ModuleList(
            nn.Sequential(nn.Upsample(scale_factor=2), _create_conv_stack(*pair)) for pair in channel_pairs
        )
        self.decoders = nn.ModuleList(
            _create_conv_stack(2 * channels, channels, channels) for _, channels in channel_pairs
        )
        self.head = scale_initial_weights(create_conv(preset.widths[0], 4))

    def forward(self, image: Tensor) -> Prediction:
        *skips, x = self.encoder(image)
        for upsampler, decoder in zip(self.upsamplers, self.decoders, strict=True):
            x = decoder(torch.cat([skips.pop(), upsampler(x)], 1))
        mask_logit, correction = torch.split(run_in_float32(self.head, x), [1, 3], 1)
        return Prediction.from_stages(
            image, Localization(mask_logit, 0 * mask_logit, 0 * image, x), image, image + correction
        )


class WDNet(Network):
    """Decomposes the image into mask, opacity and watermark, inverts the blend, and refines the result."""

    def __init__(self, preset: Preset) -> None:
        super().__init__(preset)
        widths = preset.widths
        base_channels, bottleneck_channels, refiner_channels = widths[0], widths[-1], 2 * widths[0]
        self.encoder = _create_encoder(widths)
        self.dilated = nn.Sequential(
            *(
                nn.Sequential(
                    nn.Conv2d(bottleneck_channels, bottleneck_channels, 3, 1, dilation, dilation),
                    _create_norm_activation(bottleneck_channels),
                )
                for dilation in (2, 4, 6)
            )
        )
        decoder_widths = [*widths[-3::-1], base_channels]
        self.decoders = nn.ModuleList(
            _create_conv_stack(deep_channels + skip_channels, channels, channels)
            for deep_channels, skip_channels, channels in zip(
                [bottleneck_channels, *decoder_widths], widths[-2::-1], decoder_widths, strict=False
            )
        )
        self.head, self.feature_projection = create_conv(base_channels, 5), create_conv(base_channels, base_channels)
        self.image_projection = nn.Sequential(
            create_conv(base_channels + 6, base_channels, 3),
            _create_norm_activation(base_channels),
            create_conv(base_channels, refiner_channels, 3),
        )
        self.refiners = nn.ModuleList(
            nn.Sequential(_create_norm_activation(refiner_channels), create_conv(refiner_channels, refiner_channels, 3))
            for _ in range(3)
        )
        self.output_activation, self.image_head = (
            _create_norm_activation(refiner_channels),
            create_conv(refiner_channels, 3, 3),
        )

    def forward(self, image: Tensor) -> Prediction:
        *skips, x = self.encoder(image)
        x = self.dilated(x)
        for decoder in self.decoders:
            x = decoder(torch.cat([skips.pop(), F.interpolate(x, scale_factor=2.0, mode="bilinear")], 1))
        mask_logit, opacity, watermark = torch.split(run_in_float32(self.head, x), [1, 1, 3], 1)
        localization = Localization(
            mask_logit, opacity.sigmoid() * mask_logit.sigmoid(), watermark.sigmoid(), self.feature_projection(x)
        )
        unblended = invert_blend(image, localization.opacity, localization.opacity * localization.watermark).clamp(0, 1)
        x = previous = self.image_projection(torch.cat([localization.features.sigmoid(), unblended, image], 1))
        for refiner in self.refiners:  # Each layer's input is the sum of the previous two outputs.
            current = refiner(x)
            x, previous = current + previous, current
        return Prediction.from_stages(
            image, localization, unblended, run_in_float32(self.image_head, self.output_activation(x)).sigmoid()
        )
