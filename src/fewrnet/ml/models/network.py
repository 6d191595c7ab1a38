"""The base class and output types of every network, so that all are trained, evaluated and exported alike."""

from typing import NamedTuple

from torch import Tensor, nn

from fewrnet.ml.models.detector import PageDetector
from fewrnet.ml.models.presets import Preset

EPSILON = 1e-6


class Localization(NamedTuple):
    """The estimated blend. Each tensor has shape (batch, channels, height, width)."""

    mask_logit: Tensor
    opacity: Tensor
    watermark: Tensor  # With a page detector, this is opacity * (1 - color) instead of the color.
    features: Tensor


class Prediction(NamedTuple):
    """The output of each stage. Images have shape (batch, 3, height, width)."""

    localization: Localization
    unblended: Tensor  # The first stage's image.
    restored: Tensor  # The second stage's image.
    fused: Tensor  # `restored` inside the mask, and the input outside it.

    @classmethod
    def from_stages(cls, image: Tensor, localization: Localization, unblended: Tensor, restored: Tensor) -> Prediction:
        """Fuse `restored` with the input `image` by the predicted mask (equation 11)."""
        mask = localization.mask_logit.sigmoid()
        return cls(localization, unblended, restored, mask * restored + (1 - mask) * image)


class Network(nn.Module):
    """A watermark removal network. It has a page detector if its preset has a `view` size."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.preset = preset
        self.detector = None if preset.view is None else PageDetector()


def invert_blend(image: Tensor, opacity: Tensor, premultiplied_color: Tensor) -> Tensor:
    """Recover the image under a mark of known opacity and color (equation 10)."""
    return (image - premultiplied_color) / (1 - opacity + EPSILON)
