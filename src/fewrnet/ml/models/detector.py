"""The page detector. It runs on the whole downscaled page, because in a crop a heading can look like a mark."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewrnet.ml.models.blocks import SelfAttention, WaveletBlock, create_conv, encode_input, scale_initial_weights

CONTEXT_CHANNELS = 24
SUPERVISED_CONTEXT_CHANNELS = 5  # The first ones: the mask, the color delta and the opacity.


class DetectorPrediction(NamedTuple):
    """Maps of shape (batch, channels, height, width): the mask at 1/2 of the input size, and the others at 1/4."""

    mask_logit: Tensor
    trait_logits: Tensor  # Two channels: the mark is a stamp, and the mark is opaque.
    color_delta: Tensor  # How much the mark darkens the background, per RGB channel.
    opacity: Tensor
    context: Tensor  # The features that condition the tile restorer.


def _create_conv_norm(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False)
    return [conv, nn.BatchNorm2d(out_channels)]


class ResNetBlock(nn.Module):
    """ResNet's basic block, with the attribute names of the pretrained ResNet-18."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = 1 if in_channels == out_channels else 2
        self.conv1, self.bn1 = _create_conv_norm(in_channels, out_channels, 3, stride)
        self.conv2, self.bn2 = _create_conv_norm(out_channels, out_channels, 3)
        self.downsample = nn.Sequential(*_create_conv_norm(in_channels, out_channels, 1, 2) if stride == 2 else [])

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)), inplace=True)))
        return F.relu(branch + self.downsample(x), inplace=True)


class MergeBlock(nn.Module):
    """A decoder step: upsamples its input by two and merges it with the encoder's skip features."""

    def __init__(self, in_channels: int, skip_channels: int, out_channels: int) -> None:
        super().__init__()
        self.input_projection = create_conv(in_channels, out_channels)
        self.skip_projection = create_conv(skip_channels, out_channels)
        self.fusion = nn.Sequential(
            nn.ReLU(inplace=True), *_create_conv_norm(out_channels, out_channels, 3), nn.ReLU(inplace=True)
        )

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        upsampled = F.interpolate(self.input_projection(x), scale_factor=2.0)
        merged: Tensor = self.fusion(upsampled + self.skip_projection(skip))
        return merged


class PageDetector(nn.Module):
    """A four-level U-Net with a self-attention bottleneck, whose encoder is initialized from ResNet-18."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = _create_conv_norm(6, 64, 7, 2)
        self.layer1 = nn.Sequential(ResNetBlock(64, 64))
        self.layer2 = nn.Sequential(ResNetBlock(64, 128), ResNetBlock(128, 128))
        self.layer3 = nn.Sequential(ResNetBlock(128, 256), ResNetBlock(256, 256))
        self.bottleneck = nn.Sequential(*_create_conv_norm(256, 256, 2, 2), SelfAttention(256), SelfAttention(256))
        self.merge3 = MergeBlock(256, 256, 128)
        self.wavelet = WaveletBlock(128)
        self.merge2 = MergeBlock(128, 128, 80)
        self.merge1 = MergeBlock(80, 64, 48)
        # 4 mask subpixels, 2 traits, and all context channels except the one derived from the mask.
        self.head = scale_initial_weights(create_conv(48, 4 + 2 + CONTEXT_CHANNELS - 1), 0.5)

    def load_resnet_weights(self, resnet_weights: dict[str, Tensor]) -> None:
        """Initialize the encoder from a ResNet-18 state dict."""
        # The stem was trained on brightness, and here receives two inverted copies from `encode_input`.
        stem = resnet_weights["conv1.weight"]
        self.load_state_dict(resnet_weights | {"conv1.weight": torch.cat([-1.5 * stem, -1.0 * stem], 1)}, strict=False)

    def forward(self, page: Tensor) -> DetectorPrediction:
        stem = F.max_pool2d(self.conv1(encode_input(page)), 3, 2, 1)  # Pooling first leaves 1/4 to normalize.
        level1 = self.layer1(F.relu(self.bn1(stem), inplace=True))
        level2 = self.layer2(level1)
        level3 = self.layer3(level2)
        x = self.wavelet(self.merge3(self.bottleneck(level3), level3))
        x = self.head(self.merge1(self.merge2(x, level2), level1)).float()
        mask_logit, trait_logits, features = 2 * x[:, :4] - 2, x[:, 4:6], x[:, 6:]
        context = torch.cat([mask_logit.sigmoid().mean(1, keepdim=True), features], 1)
        return DetectorPrediction(
            F.pixel_shuffle(mask_logit, 2), trait_logits, features[:, :3] / 4, features[:, 3:4] / 4, context
        )


def resample_context(context: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    """Resample each page's context features inside a box, bilinearly.

    Args:
        context: Shape (batch, channels, context height, context width).
        boxes: Shape (batch, 4): left, top, right and bottom, in fractions of the page.
        height: The output height.
        width: The output width.

    Returns:
        Shape (batch, channels, height, width).
    """
    left, top, right, bottom = boxes[:, :, None, None, None].unbind(1)
    row_weights = _build_interpolation_matrix(top, bottom, height, context.shape[2])
    column_weights = _build_interpolation_matrix(left, right, width, context.shape[3])
    return row_weights @ context @ column_weights.transpose(2, 3)


def _build_interpolation_matrix(start: Tensor, end: Tensor, output_size: int, input_size: int) -> Tensor:
    """Express linear interpolation as a matrix, which ONNX Runtime applies much faster than GridSample."""
    centers = (torch.arange(output_size, device=start.device)[:, None] + 0.5) / output_size
    positions = ((start + (end - start) * centers) * input_size - 0.5).clamp(0, input_size - 1)
    return F.relu(1 - (positions - torch.arange(input_size, device=start.device)).abs())
