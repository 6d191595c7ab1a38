"""The on-disk store of the pages and artwork that samples are composed from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageOps

from fewrnet.errors import SetupError
from fewrnet.ml.random_source import RandomSource

FORMAT_VERSION = 1
MIN_ARTWORK_SIZE_PX = 16
ARTWORK_MARGIN_PX = 4
# What replaces an optional category: the user may have supplied no pages, and older material lacks the others.
FALLBACK_CATEGORIES = {
    "scan": "document",
    "full photo": "typeset",
    "address": "paragraph",
    "figures": "paragraph",
    "label": "cutout",
    "distorted lettering": "lettering",
    "registry stamp": "stamp",
    "ornate seal": "seal",
    "triangular stamp": "stamp",
    "signature": "pen",
}


@dataclass(frozen=True)
class AssetStore:
    """One split of the material, stored as `root/v1/SPLIT/CATEGORY/NAME.tif`.

    An instance lists the files once, at its first read. Create a new instance to read assets that were written later.
    """

    root: Path
    split: str = "training"
    compression: str | None = "zstd"  # For writing. None needs no codec library.

    @property
    def directory(self) -> Path:
        """The directory of this split."""
        return self.root / f"v{FORMAT_VERSION}" / self.split

    @cached_property
    def _paths_by_category(self) -> dict[str, list[Path]]:
        return {category.name: sorted(category.glob("*.tif")) for category in self.directory.glob("*")}

    def resolve_category(self, category: str) -> str:
        """Return `category`, or its entry in `FALLBACK_CATEGORIES` if the store has no asset of it."""
        return category if self._paths_by_category.get(category) else FALLBACK_CATEGORIES.get(category, category)

    def sample_asset(self, category: str, rng: RandomSource) -> np.ndarray:
        """Read a random asset of `category`.

        Returns:
            A uint8 array. A page is gray (height, width) or RGB (height, width, 3). Artwork is coverage (height, width)
            or premultiplied RGBA (height, width, 4).

        Raises:
            SetupError: The store has no asset of `category`.
        """
        category = self.resolve_category(category)
        if not self._paths_by_category.get(category):
            raise SetupError(f"contains no material of category '{category}'; run `fewrnet material`", self.directory)
        return tifffile.imread(rng.choice(self._paths_by_category[category]), maxworkers=1)

    def read_category(self, category: str) -> list[np.ndarray]:
        """Read all assets of `category`, sorted by name."""
        return [tifffile.imread(path) for path in self._paths_by_category[category]]

    def iterate_assets(self, *categories: str) -> Iterator[np.ndarray]:
        """Read the assets of `categories` one at a time, skipping categories that the store lacks."""
        for category in categories:
            yield from map(tifffile.imread, self._paths_by_category.get(category, ()))

    def write_asset(self, category: str, name: str, image: Image.Image) -> None:
        """Write `image` atomically. RGBA is premultiplied, and RGB without color is stored as gray."""
        pixels = np.asarray(image.convert("RGBa") if image.mode == "RGBA" else image)
        if image.mode == "RGB" and np.array_equal(pixels[::2, ::2, 0], pixels[::2, ::2, 2]):
            pixels = pixels[..., 1]
        (self.directory / category).mkdir(parents=True, exist_ok=True)
        temp_path = self.directory / category / f"{name}.part"
        # Zstandard in one strip reads several times as fast as PNG, and reading is part of every sample.
        tifffile.imwrite(temp_path, pixels, compression=self.compression, rowsperstrip=len(pixels))
        temp_path.replace(temp_path.with_suffix(".tif"))

    def write_artwork(self, category: str, name: str, image: Image.Image) -> None:
        """Write `image` cropped to its content plus a margin. Skip it if it is under `MIN_ARTWORK_SIZE_PX`."""
        box = image.getbbox()
        if box and min(box[2] - box[0], box[3] - box[1]) >= MIN_ARTWORK_SIZE_PX:
            self.write_asset(category, name, ImageOps.expand(image.crop(box), ARTWORK_MARGIN_PX))

    def has_asset(self, category: str, name: str) -> bool:
        """Return whether the asset's file exists."""
        return (self.directory / category / f"{name}.tif").exists()
