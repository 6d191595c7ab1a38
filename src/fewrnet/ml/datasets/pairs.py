"""Datasets on disk: fewrnet's layout, the CLWD layout, and plain `marked` and `clean` directories."""

import json
import logging
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from fewrnet.errors import DamagedError, InputError, SetupError
from fewrnet.imageops import ImageArray, compute_channel_max, resize_image
from fewrnet.ml import image_files
from fewrnet.ml.synthesis.layers import AffineLayer, Viewport, create_scaling
from fewrnet.ml.synthesis.scene import Rendering
from fewrnet.paths import translate_read_errors

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST_NAME = "dataset.json"
PARTS = "marked", "clean", "mask", "opacity", "watermark"
CLWD_PARTS = "Watermarked_image", "Watermark_free_image", "Mask", "Alpha", "Watermark"
MIN_MARK_DIFFERENCE = 4  # In 8-bit levels between the marked and clean images, for a pair without a mask.


@dataclass(frozen=True)
class Pair:
    """The uint8 images of one example. `mask` and `opacity` are (height, width), and the rest are RGB."""

    marked: ImageArray
    clean: ImageArray
    mask: ImageArray
    opacity: ImageArray | None = None
    watermark: ImageArray | None = None

    def resize_to_square(self, size: int) -> Pair:
        """Resize every image to `size` x `size` pixels, as the paper does."""
        return Pair(**{name: resize_image(part, size, size) for name, part in vars(self).items() if part is not None})


@dataclass(frozen=True)
class Record:
    """The file paths of one pair."""

    paths: tuple[Path | None, ...]  # In the order of PARTS.

    @property
    def path(self) -> Path:
        """The path of the marked image."""
        assert self.paths[0]
        return self.paths[0]

    def check_sizes(self) -> None:
        """Raise `DamagedError` if an image's size differs from that of the marked image."""
        sizes = {path: image_files.read_image_size(path) for path in self.paths if path}
        for path, size in sizes.items():
            if size != sizes[self.path]:
                raise DamagedError(
                    "is {} x {} pixels, but {} is {} x {}".format(*size, self.path, *sizes[self.path]), path
                )


@lru_cache(maxsize=10)
def load_pair(record: Record) -> Pair:
    """Read the images of `record`. A missing mask is computed from the difference between marked and clean."""
    parts = {name: image_files.read_image(path) for name, path in zip(PARTS, record.paths, strict=True) if path}
    parts |= {name: compute_channel_max(parts[name]) for name in ("mask", "opacity") if name in parts}
    if "mask" not in parts:
        difference_mask = (
            cv2.blur(compute_channel_max(cv2.absdiff(parts["marked"], parts["clean"])), (3, 3)) >= MIN_MARK_DIFFERENCE
        )
        parts["mask"] = cv2.morphologyEx(difference_mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    # A mask's foreground value can be 1 or 255.
    return Pair(**parts | {"mask": (parts["mask"] > parts["mask"].max() / 2).astype(np.uint8) * 255})


def list_records(root: Path, split: str) -> list[Record]:
    """List and validate the records of a split, so that a bad file is reported before any work starts.

    Args:
        root: The dataset directory. One without `train` and `test` subdirectories serves as either split.
        split: `train` or `test`.

    Raises:
        InputError: A directory or a matching file is missing, or two files have the same stem.
        DamagedError: A file is corrupt, or the images of a pair differ in size.
        SetupError: The dataset has a newer format version.
    """
    _check_version(root / MANIFEST_NAME)
    directory = root / split if any((root / name).is_dir() for name in ("train", "test")) else root
    with translate_read_errors(directory):
        subdirectory_names = {path.name for path in directory.iterdir() if path.is_dir()}
    names = CLWD_PARTS if subdirectory_names & set(CLWD_PARTS[:2]) else PARTS
    if missing_names := [name for name in names[:2] if name not in subdirectory_names]:
        raise InputError(
            f"has no `{missing_names[0]}` directory; expected `marked` and `clean`, or the CLWD layout", directory
        )
    parts = [_index_by_stem(directory / name) if name in subdirectory_names else {} for name in names]
    for name, part in zip(names, parts, strict=True):
        for other_part in parts if part else ():
            if unmatched_stems := other_part.keys() - part.keys():
                raise InputError(f"has no matching file in {directory / name}", other_part[min(unmatched_stems)])
    records = [Record(tuple(part.get(stem) for part in parts)) for stem in parts[0]]
    for record in records:
        record.check_sizes()
    logger.info("%s: %d pairs in directories %s", directory, len(records), sorted(subdirectory_names & set(names)))
    return records


def _check_version(manifest_path: Path) -> None:
    if not manifest_path.exists():
        return
    try:
        format_version = json.loads(manifest_path.read_bytes()).get("fewrnet_dataset", FORMAT_VERSION)
        is_newer = format_version > FORMAT_VERSION
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise DamagedError(f"is not a readable manifest ({error})", manifest_path) from error
    if is_newer:
        raise SetupError(
            f"dataset format {format_version} requires a newer fewrnet; expected at most {FORMAT_VERSION}",
            manifest_path,
        )


def _index_by_stem(directory: Path) -> dict[str, Path]:
    paths_by_stem: dict[str, Path] = {}
    for path in image_files.list_image_files(directory):
        if paths_by_stem.setdefault(path.stem, path) != path:
            raise InputError(f"has the same name as {paths_by_stem[path.stem].name}, so the pair is ambiguous", path)
    return paths_by_stem


class PairScene:
    """A stored pair with the rendering interface of `Scene`. `scale` is in scene units per image pixel."""

    def __init__(self, pair: Pair, scale: float, resolution_scale: float = 1, is_marked: bool = True) -> None:
        pair = pair if is_marked else Pair(pair.clean, pair.clean, 0 * pair.mask)
        self.size, self.resolution_scale = (pair.mask.shape[1] * scale, pair.mask.shape[0] * scale), resolution_scale
        background_color = tuple(np.median(pair.clean[::16, ::16], (0, 1)))
        self._parts = {
            name: AffineLayer(
                part, create_scaling(scale), border_color=background_color if name in PARTS[:2] else (0, 0, 0)
            )
            for name, part in vars(pair).items()
            if part is not None
        }

    def render(self, viewport: Viewport, is_native: bool) -> Rendering:
        """Render `viewport`. If `is_native` is set, remove the faint fringe that interpolation adds to the mask."""
        rendered_parts = {name: part.render(viewport) for name, part in self._parts.items()}
        zeros = np.zeros_like(rendered_parts["marked"])
        opacity = zeros + rendered_parts.get("opacity", 0)
        return Rendering(
            rendered_parts["marked"],
            rendered_parts["clean"],
            gain=1 - opacity,
            offset=opacity * rendered_parts.get("watermark", 0),
            coverage=rendered_parts["mask"] * (rendered_parts["mask"] > 0.3 if is_native else 1),
            stamp=zeros[:1],
            opaque=zeros[:1],
            is_blend_known={"opacity", "watermark"} <= rendered_parts.keys(),
        )
