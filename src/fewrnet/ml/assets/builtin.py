"""Assets that are generated without a download, for fine-tuning and for quantization at export."""

import io
import math
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageFont

from fewrnet.ml.assets.library import AssetLibrary
from fewrnet.ml.assets.preparation import generate_asset
from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.assets.typesetting import TEXT_AND_TABLES, typeset_page
from fewrnet.ml.random_source import RandomSource

ASSET_COUNTS = {
    "typeset": 60, "lettering": 60, "paragraph": 15, "logo": 50, "seal": 25, "stamp": 20, "pen": 20, "picture": 30,
    "cutout": 15, "photo": 20, "address": 15, "label": 8, "figures": 8, "distorted lettering": 15,
    "registry stamp": 8, "ornate seal": 8, "signature": 12,
}  # fmt: skip
SHAPE_COUNT = 80
TEXTURE_COUNT = 16


def add_builtin_assets(store: AssetStore, max_count: int = 1000) -> None:
    """Generate at most `max_count` assets of each category in `store`."""
    library = _create_library(store.root / "supplies" / store.split)
    for category, count in ASSET_COUNTS.items():
        for index in range(min(count, max_count)):
            generate_asset(store, library, category, index)
    store.write_asset(
        "document", "stand-in", typeset_page(RandomSource(f"{store.split} document"), library, TEXT_AND_TABLES)
    )


def _create_library(directory: Path) -> AssetLibrary:
    directory.mkdir(parents=True)
    rng, default_font = RandomSource("stand-ins"), ImageFont.load_default(10)
    assert isinstance(default_font, ImageFont.FreeTypeFont) and isinstance(default_font.path, io.BytesIO)
    (font_path := directory / "built-in.ttf").write_bytes(default_font.path.getvalue())
    shape_paths, texture_paths = (
        [directory / f"{index}{suffix}" for index in range(count)]
        for suffix, count in ((".svg", SHAPE_COUNT), (".png", TEXTURE_COUNT))
    )
    for path in shape_paths:
        path.write_text(_generate_svg(rng))
    for path in texture_paths:
        Image.fromarray(_generate_texture(rng)).save(path, compress_level=1)
    fonts = {role: [font_path] for role in ("text", "upright", "chinese", "hand", "display")}
    return AssetLibrary(
        fonts, photos=texture_paths, icons=shape_paths, emoji=shape_paths, clip_art=texture_paths, cutouts=texture_paths
    )


def _generate_svg(rng: RandomSource) -> str:
    """Generate an SVG drawing of a few filled or outlined polygons and curves."""
    elements = []
    for radius in sorted((rng.uniform(10, 30) for _ in range(rng.randint(1, 6))), reverse=True):
        corner_count, (x, y) = 2 * rng.randint(2, 7), (rng.uniform(radius + 15, 85 - radius) for _ in "xy")
        polar_points = [
            (math.tau * corner / corner_count, radius * rng.uniform(0.5, 1.4)) for corner in range(corner_count + 1)
        ]
        first_point, *other_points = (
            f"{x + length * math.cos(angle):.1f},{y + length * math.sin(angle):.1f}" for angle, length in polar_points
        )
        fill = "none" if rng.bernoulli(0.25) else f"rgb{rng.sample_color((0.1, 1))}"
        stroke = f'stroke="rgb{rng.sample_color()}" stroke-width="{rng.uniform(0.5, 4):.1f}"'
        elements.append(
            f'<path d="M{first_point} {rng.choice("LQ")}{" ".join(other_points)}Z" fill="{fill}" {stroke}/>'
        )
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 100">{"".join(elements)}</svg>'


def _generate_texture(rng: RandomSource) -> np.ndarray:
    """Generate multiscale RGB noise as a substitute for a photo."""
    numpy_rng = rng.create_numpy_rng()
    octaves = (
        cv2.resize(
            numpy_rng.normal(0, cell_count**-0.6, (cell_count, cell_count, 3)),
            (480, 480),
            interpolation=cv2.INTER_CUBIC,
        )
        for cell_count in (3, 6, 14, 40, 120)
    )
    field = np.sum(list(octaves), 0) @ (0.45 * np.eye(3) + 0.25)
    patches = np.round(field * 2) / 2
    return np.asarray(np.clip(128 + 60 * (field + patches), 0, 255), np.uint8)
