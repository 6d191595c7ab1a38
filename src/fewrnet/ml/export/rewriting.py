"""Rewrites a network with a page detector into an equivalent one that ONNX Runtime runs faster.

ONNX Runtime computes 8-bit convolutions in channels-last layout, and converts a tensor to channels-first float32 around
most other operators. Those conversions would take longer than the convolutions, so the layers between them are
expressed by operators that keep the layout.
"""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewrnet.ml.models.blocks import UpsampleBlock
from fewrnet.ml.models.detector import PageDetector
from fewrnet.ml.models.fewrnet import FEWRNet, Localizer, Restorer


class ChannelsLastUpsampleBlock(nn.Module):
    """An `UpsampleBlock` that adds its skip, for a batch of one. Its pixel shuffle moves whole rows of channels."""

    def __init__(self, block: UpsampleBlock) -> None:
        super().__init__()
        self.upsample = block.upsample
        for parameter in self.upsample.parameters():  # Orders the output channels by subpixel.
            parameter.data = torch.unflatten(parameter.data, 0, (-1, 4)).transpose(0, 1).flatten(0, 1).contiguous()

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        _, channels, height, width = skip.shape
        subpixels: Tensor = self.upsample(x).permute(0, 2, 3, 1).reshape(height // 2, width // 2, 2, 2 * channels)
        return subpixels.transpose(1, 2).reshape(1, height, width, channels).permute(0, 3, 1, 2) + skip


class MatrixHead(nn.Conv2d):
    """A 1 x 1 convolution as a matrix product that reads channels last and writes them first, for a batch of one."""

    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        pixels = x.permute(0, 2, 3, 1).reshape(-1, self.in_channels)
        return (self.weight.flatten(1) @ pixels.T + self.bias[:, None]).reshape(1, -1, *x.shape[2:])


def _create_unshuffle_conv(patch_size: int) -> nn.Conv2d:
    """Create a convolution that packs squares of RGB pixels into channels. A 6-axis transposition is slower."""
    conv = nn.Conv2d(3, 3 * patch_size**2, patch_size, patch_size, bias=False)
    conv.weight.data = F.pixel_shuffle(torch.eye(conv.out_channels)[:, :, None, None], patch_size)
    return conv


def _fuse_batch_norms(module: nn.Module) -> None:
    """Fold each child of `module` that normalizes a convolution's output into that convolution."""
    for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            setattr(module, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
            setattr(module, norm_name, nn.Identity())


def rewrite_network(network: FEWRNet) -> FEWRNet:
    """Return a copy of `network` that has the same outputs in evaluation mode, for a batch of one."""
    network = copy.deepcopy(network).eval()
    network.unshuffle = _create_unshuffle_conv(network.preset.patch)
    for module in list(network.modules()):
        if not isinstance(module, PageDetector):  # Its stem pools between the convolution and the normalization.
            _fuse_batch_norms(module)
        if isinstance(module, Localizer):
            module.upsamplers = nn.ModuleList(
                ChannelsLastUpsampleBlock(block) if isinstance(block, UpsampleBlock) and not block.fusion else block
                for block in module.upsamplers
            )
        if isinstance(module, Localizer | Restorer):
            head = MatrixHead(module.head.in_channels, module.head.out_channels, 1)
            head.load_state_dict(module.head.state_dict())
            module.head = head
    return network
