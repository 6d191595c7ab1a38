"""Tells a scanned sheet of paper from the other large images of a born-digital document."""

import numpy as np

from fewrnet.imageops import ImageArray
from fewrnet.removal.background import PageBackground
from fewrnet.removal.detection import create_detector_input

THUMBNAIL_SIZE_PX = 128
MIN_PAPER_LEVEL = 0.55  # Of the darkest channel, on a scale of 0 to 1.
MAX_PAPER_DEVIATION = 0.15
MIN_PAPER_FRACTION = 0.6


def has_paper_background(image: ImageArray) -> bool:
    """Return whether most of `image` has one light color, unlike a photo or a cover."""
    thumbnail = create_detector_input(image, THUMBNAIL_SIZE_PX)
    color = PageBackground.from_image(thumbnail).color
    paper_fraction = (np.abs(thumbnail - color).max(0) < MAX_PAPER_DEVIATION).mean()
    return bool(color.min() > MIN_PAPER_LEVEL and paper_fraction > MIN_PAPER_FRACTION)
