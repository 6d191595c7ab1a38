"""Selection of the frames on which to run the detector."""

from dataclasses import dataclass

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, resize_image

MAX_NOISE_DIFFERENCE = 9  # In 8-bit levels, between thumbnails. Compression noise stays below it.
MIN_CUT_FRACTION = 0.004  # Of the frame, that changes from one frame to the next at a cut.
MOTION_INTERVAL_SECONDS = 1.0  # The minimum time between samples during motion.
CUT_INTERVAL_SECONDS = 0.15  # The minimum time between samples at a cut.
FINGERPRINT_SIZE_PX = 32
MIN_FINGERPRINT_CORRELATION = 0.75


def compute_changed_fraction(thumbnail: np.ndarray, reference: np.ndarray | None) -> float:
    """Return the fraction of samples that differ by more than noise, or 1 if the thumbnails are not comparable."""
    if reference is None or thumbnail.shape != reference.shape:
        return 1
    return float(np.count_nonzero(cv2.absdiff(thumbnail, reference) > MAX_NOISE_DIFFERENCE) / thumbnail.size)


def compute_fingerprint(image: ImageArray) -> np.ndarray:
    """Return a small vector whose dot product with another image's is their correlation."""
    values = resize_image(image, FINGERPRINT_SIZE_PX, FINGERPRINT_SIZE_PX).mean(2, np.float32).ravel()
    values -= values.mean()
    return np.asarray(values / (np.linalg.norm(values) + 1))


def matches_any_fingerprint(image: ImageArray, fingerprints: list[np.ndarray]) -> bool:
    """Return whether an RGB image looks like one of the fingerprinted frames."""
    return bool((np.array(fingerprints) @ compute_fingerprint(image)).max() >= MIN_FINGERPRINT_CORRELATION)


@dataclass
class FrameSampler:
    """Samples a frame at each cut, periodically during motion, and never while the image is static."""

    _previous_thumbnail: np.ndarray | None = None
    _sampled_thumbnail: np.ndarray | None = None
    _sampled_time: float = -np.inf
    _was_changing: bool = False

    def should_sample_frame(self, thumbnail: np.ndarray, time: float) -> bool:
        """Return whether to run the detector on a frame. Call it for every frame in order, with `time` in seconds."""
        is_changing = compute_changed_fraction(thumbnail, self._previous_thumbnail) > MIN_CUT_FRACTION
        is_cut_boundary = is_changing != self._was_changing
        self._previous_thumbnail, self._was_changing = thumbnail, is_changing
        if abs(time - self._sampled_time) < (CUT_INTERVAL_SECONDS if is_cut_boundary else MOTION_INTERVAL_SECONDS):
            return False
        if not compute_changed_fraction(thumbnail, self._sampled_thumbnail):
            return False
        self._sampled_thumbnail, self._sampled_time = thumbnail, time
        return True
