"""FE-WRNet: localization, inverse blending, restoration and fusion (equations 8 to 11).

Images are RGB with the page background at 1. A preset with a page detector departs from the paper as the model card
explains; each departure is a branch on `has_detector`. Between the first layer and the last, each square of
`preset.patch` pixels is packed into the channels (pixel unshuffle).
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewrnet.ml.models.blocks import (
    ResidualBlock,
    SelfAttention,
    UpsampleBlock,
    WaveletBlock,
    create_conv,
    create_separable_conv,
    encode_input,
    run_in_float32,
    scale_initial_weights,
)
from fewrnet.ml.models.detector import CONTEXT_CHANNELS, resample_context
from fewrnet.ml.models.network import Localization, Network, Prediction, invert_blend
from fewrnet.ml.models.presets import Preset

MAX_OPACITY = 0.92  # Bounds the gain of equation 10, which divides by 1 - opacity.
BLOCK_TYPES: dict[str, Callable[[int], nn.Module]] = {
    "r": ResidualBlock,
    "w": WaveletBlock,
    "s": partial(WaveletBlock, use_wavelet=False),
    "a": SelfAttention,
}


def _create_blocks(block_codes: str, channels: int) -> nn.Sequential:
    return nn.Sequential(*(BLOCK_TYPES[code](channels) for code in block_codes))


class Localizer(nn.Module):
    """The U-Net of section 3.2.1, which predicts the mask, the opacity and the watermark."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.has_detector = preset.view is not None
        levels, channels, patch_area = preset.levels, preset.levels[0].width, preset.patch**2
        self.head_splits = [patch_area * count for count in ((1, 3, 3) if self.has_detector else (1, 1, 3))]
        self.stem = (
            create_conv(6 * patch_area, channels, 3)
            if self.has_detector
            else create_separable_conv(3 * patch_area, channels)
        )
        self.context_projection = create_conv(CONTEXT_CHANNELS, levels[1].width) if self.has_detector else nn.Identity()
        self.encoders = nn.ModuleList(_create_blocks(level.encoder, level.width) for level in levels)
        self.downsamplers = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(preset.widths))
        self.upsamplers = nn.ModuleList(
            UpsampleBlock(coarse, fine, preset.concatenates_skips) for fine, coarse in pairwise(preset.widths)
        )
        self.decoders = nn.ModuleList(_create_blocks(level.decoder, level.width) for level in levels[:-1])
        self.head = scale_initial_weights(create_conv(channels, sum(self.head_splits)))

    def forward(self, image: Tensor, context: Tensor | None) -> Localization:
        x = self.stem(encode_input(image) if self.has_detector else image)
        skips = [self.encoders[0](x)]
        for downsampler, encoder in zip(self.downsamplers, self.encoders[1:], strict=True):
            x = downsampler(skips[-1])
            if context is not None and len(skips) == 1:
                x = x + self.context_projection(context)
            skips.append(encoder(x))
        x = skips.pop()
        for upsampler, decoder in zip(self.upsamplers[::-1], self.decoders[::-1], strict=True):
            x = decoder(upsampler(x, skips.pop()))
        mask_logit, opacity, watermark = torch.split(run_in_float32(self.head, x), self.head_splits, 1)
        if self.has_detector:  # One opacity per channel can also represent a multiply blend.
            return Localization(4 * mask_logit, MAX_OPACITY * (opacity - 1).sigmoid(), watermark / 2, x)
        return Localization(mask_logit, opacity.sigmoid(), watermark.sigmoid(), x)


class Restorer(nn.Module):
    """Corrects the residual that inverse blending leaves."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.has_detector = preset.view is not None
        channels, patch_area = preset.levels[0].width, preset.patch**2
        self.image_projection = create_conv(6 * patch_area, channels)
        self.body = nn.Sequential(
            create_conv(channels, channels, 3), nn.ReLU(inplace=True), *_create_blocks(preset.restoration, channels)
        )
        self.head = scale_initial_weights(create_conv(channels, (4 if self.has_detector else 3) * patch_area))

    def forward(self, features: Tensor, unblended: Tensor, image: Tensor) -> Tensor:
        x = features + self.image_projection(2 - 2 * torch.cat([unblended, image], 1))
        output = run_in_float32(self.head, x + self.body(x))
        if self.has_detector:
            # Most pixels under a mark are background, and a closed gate yields the background color exactly.
            correction, gate = torch.split(output, image.shape[1], 1)
            return 1 - (1 - unblended) * torch.cat([(4 * gate + 1).sigmoid()] * 3, 1) + correction / 4
        return unblended + output


class FEWRNet(Network):
    """The paper's network, optionally conditioned on a page detector."""

    def __init__(self, preset: Preset) -> None:
        super().__init__(preset)
        self.unshuffle: nn.Module = nn.PixelUnshuffle(preset.patch)
        self.localizer = Localizer(preset)
        self.restorer = Restorer(preset)
        if preset.stamp_preset:
            self.stamp_localizer = Localizer(preset.stamp_preset)
            self.stamp_restorer = Restorer(preset.stamp_preset)

    def forward(
        self, image: Tensor, context: Tensor | None = None, boxes: Tensor | None = None, is_stamp: bool = False
    ) -> Prediction:
        """Remove the marks from a batch of crops.

        Args:
            image: Shape (batch, 3, height, width). Height and width are multiples of `preset.size_multiple`.
            context: With a detector, its context features for each crop's page.
            boxes: With a detector, shape (batch, 4): each crop's box in fractions of its page.
            is_stamp: Whether to run the layers of `preset.stamp_preset`, which has its own size multiple.
        """
        localizer, restorer = (
            (self.stamp_localizer, self.stamp_restorer) if is_stamp else (self.localizer, self.restorer)
        )
        patch_size = self.preset.patch
        if context is not None and boxes is not None:
            context = resample_context(context, boxes, *(size // (2 * patch_size) for size in image.shape[2:]))
        packed = self.unshuffle(image)
        localization = localizer(packed, context)
        if self.detector:
            unblended = invert_blend(packed, localization.opacity, localization.opacity - localization.watermark)
        else:
            mask = localization.mask_logit.sigmoid()
            opacity, watermark = localization.opacity * mask, localization.watermark * mask  # Equation 9.
            unblended = invert_blend(packed, opacity, opacity * watermark).clamp(0, 1)
        restored = restorer(localization.features, unblended, packed)
        *maps, unblended, restored = (
            F.pixel_shuffle(tensor, patch_size) for tensor in (*localization[:3], unblended, restored)
        )
        return Prediction.from_stages(image, Localization._make([*maps, localization.features]), unblended, restored)
