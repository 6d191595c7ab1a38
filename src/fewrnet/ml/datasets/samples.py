"""Training batches. Each depends only on its seed, so a resumed run gets the same batches."""

from concurrent.futures import Executor
from dataclasses import dataclass

import cv2
import numpy as np

from fewrnet.ml.datasets.pairs import PairScene
from fewrnet.ml.datasets.sources import SampleSource
from fewrnet.ml.random_source import RandomSource
from fewrnet.ml.synthesis.degradation import blur_channels
from fewrnet.ml.synthesis.layers import Viewport
from fewrnet.ml.synthesis.scene import Rendering
from fewrnet.removal.background import WHITE_BACKGROUND, PageBackground

ArrayBatch = dict[str, np.ndarray]
Sample = dict[str, list[np.ndarray]]


@dataclass(frozen=True)
class BatchShape:
    """The counts and sizes of a batch.

    Attributes:
        marked_page_count: The number of pages with marks.
        clean_page_count: The number of pages without marks.
        crops_per_page: The number of native-resolution crops of each marked page.
        crop_size: The width and height of a crop in pixels.
        detector_size: The width and height of the detector input, or None for a network without a detector.
    """

    marked_page_count: int
    clean_page_count: int
    crops_per_page: int
    crop_size: int
    detector_size: int | None


def create_batch(source: SampleSource, seed: str, shape: BatchShape, executor: Executor) -> ArrayBatch:
    """Create the batch of `seed`, rendering its pages in `executor`.

    Returns:
        Stacked float32 arrays by name. Keys that start with `view` have one row per page, marked pages first. The other
        keys have `shape.crops_per_page` consecutive rows per marked page.
    """

    def create_sample(index: int) -> Sample:
        rng = RandomSource(f"{seed} {index}")
        if shape.detector_size is None:
            return _create_image_sample(source, rng, shape.crop_size)
        return create_page_sample(source, rng, shape, is_marked=index < shape.marked_page_count)

    samples = list(executor.map(create_sample, range(shape.marked_page_count + shape.clean_page_count)))
    return {key: np.stack([item for sample in samples for item in sample.get(key, [])]) for key in samples[0]}


def _create_image_sample(source: SampleSource, rng: RandomSource, size: int) -> Sample:
    rendering = PairScene(source.sample_pair(rng, size), scale=1).render(Viewport(0, 0, 1, size), is_native=True)
    return {key: [value] for key, value in _create_crop_arrays(rendering, WHITE_BACKGROUND).items()}


def create_page_sample(source: SampleSource, rng: RandomSource, shape: BatchShape, is_marked: bool) -> Sample:
    """Render one page's detector input and targets and, if `is_marked`, its crops."""
    assert shape.detector_size
    size = shape.detector_size
    scene = source.sample_scene(rng, (size * rng.uniform(1.05, 1.45)) ** 2, size, is_marked)
    left, top = (rng.uniform(0, extent - size) for extent in scene.size)
    viewport = Viewport(left, top, 1, size)
    overview = scene.render(viewport, is_native=False)
    # The detector input is soft when a small image is upscaled or a blurred image is downscaled.
    blur_sigma = rng.log_uniform(0.4, 1.3) / scene.resolution_scale
    overview.marked = blur_channels(overview.marked, blur_sigma)
    background = PageBackground.from_image(overview.marked)
    sample = {key: [value] for key, value in _create_detector_arrays(overview, background).items()}
    if not is_marked:
        return sample
    background = background.exclude_marks(overview.marked, sample["view_mask"][0][0] > 0)
    scale = max(scene.resolution_scale, shape.crop_size / size)
    crop_extent = shape.crop_size / scale
    for x, y in _sample_crop_centers(overview, background, shape.crops_per_page, rng):
        left, top = (min(max(value + rng.uniform(-0.8, -0.2) * crop_extent, 0), size - crop_extent) for value in (x, y))
        crop = scene.render(Viewport(viewport.left + left, viewport.top + top, scale, shape.crop_size), is_native=True)
        box = np.array([left, top, left + crop_extent, top + crop_extent], np.float32) / size
        for key, value in (_create_crop_arrays(crop, background) | {"box": box}).items():
            sample.setdefault(key, []).append(value)
    return sample


def _sample_crop_centers(
    overview: Rendering, background: PageBackground, count: int, rng: RandomSource
) -> list[tuple[float, float]]:
    """Sample points on the marks, favoring those where a mark overlaps the foreground."""
    foreground_density = cv2.blur(np.abs(overview.clean[1] - background.color[1]), (9, 9))
    cumulative_weights = np.cumsum(
        (overview.coverage[0] * (0.04 + np.minimum(foreground_density, 0.25)))[::4, ::4] + 1e-5
    )
    cells = np.searchsorted(cumulative_weights, [rng.random() * cumulative_weights[-1] for _ in range(count)])
    return [(4.0 * x, 4.0 * y) for y, x in zip(*np.divmod(cells, len(foreground_density) // 4), strict=True)]


def _compute_color_delta(rendering: Rendering, background: PageBackground) -> np.ndarray:
    """Compute how much the marks darken the normalized background."""
    return np.asarray(1 - background.normalize(rendering.gain * background.color + rendering.offset))


def _downsample_channels(planar_image: np.ndarray, factor: int) -> np.ndarray:
    return np.stack(
        [
            cv2.resize(channel, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
            for channel in planar_image
        ]
    )


def _create_detector_arrays(overview: Rendering, background: PageBackground) -> ArrayBatch:
    coverage = _downsample_channels(overview.coverage, 4) + 1e-4
    # Dilation lets the detector be as confident of thin text as of a solid shape.
    region = cv2.dilate(
        (_downsample_channels(overview.coverage, 2)[0] > 0.06).astype(np.float32), np.ones((3, 3), np.uint8)
    )
    return {
        "view": background.normalize(overview.marked),
        "view_mask": region[None],
        "view_coverage": _downsample_channels(
            (_downsample_channels(overview.coverage, 2) > 0.06).astype(np.float32), 2
        ),
        "view_known": np.full((1, 1, 1), overview.is_blend_known, np.float32),
        "view_shade": _downsample_channels(_compute_color_delta(overview, background), 4),
        "view_opacity": _downsample_channels(1 - overview.gain.mean(0, keepdims=True), 4),
        "view_traits": np.minimum(
            _downsample_channels(np.concatenate([overview.stamp, overview.opaque]), 4) / coverage, 1
        ),
    }


def _create_crop_arrays(crop: Rendering, background: PageBackground) -> ArrayBatch:
    mask = (crop.coverage[0] > 0.02).astype(np.float32)
    if crop.is_blurred:
        mask = cv2.dilate(mask, np.ones((3, 3), np.uint8))
    return {
        "marked": background.normalize(crop.marked),
        "clean": background.normalize(crop.clean),
        "mask": mask[None],
        "near_mask": cv2.dilate(mask, np.ones((7, 7), np.uint8))[None],
        "known": np.full((1, 1, 1), crop.is_blend_known, np.float32),
        "opacity": 1 - crop.gain,
        "shade": _compute_color_delta(crop, background),
        "ceiling": background.normalize(np.full((3, 1, 1), 0 if background.is_dark else 1, np.float32)),
    }
