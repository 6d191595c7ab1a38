"""Source fonts, words and images for typesetting pages and rendering artwork."""

import io
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import resvg_py
from faker import Faker
from PIL import Image, ImageFont

from fewrnet.ml.assets import packages
from fewrnet.ml.random_source import RandomSource

MIN_PHOTO_BYTES = 30_000
MIN_CUTOUT_BYTES = 40_000
EXCLUDED_FONT_PATTERN = re.compile(r"Symbol|D050000L|Math|Thin")
COMMON_HANZI = bytes(byte for row in range(0xB0, 0xD7) for cell in range(0xA1, 0xFF) for byte in (row, cell)).decode(
    "gb2312"
)


@dataclass(frozen=True)
class AssetLibrary:
    """The source files of one split.

    Attributes:
        fonts: Font files by role: text, upright, chinese, hand and display.
        photos: Opaque raster images.
        icons: Single-color SVG files.
        emoji: Multicolor SVG files.
        clip_art: PNG drawings with transparency.
        cutouts: PNG photos of objects with transparency.
    """

    fonts: dict[str, list[Path]]
    photos: list[Path]
    icons: list[Path]
    emoji: list[Path]
    clip_art: list[Path]
    cutouts: list[Path]

    @classmethod
    def from_packages(cls, package_directory: Path, split: str) -> AssetLibrary:
        """Index the files of `split` among the packages unpacked in `package_directory`."""

        def filter_split(paths: list[Path]) -> list[Path]:
            return [
                path
                for path in paths
                if packages.get_split(path.stem) == split and not packages.POSSIBLE_MARK_PATTERN.search(path.name)
            ]

        def find_fonts(names: tuple[str, ...]) -> list[Path]:
            font_paths = packages.find_files(package_directory, names, ".ttf", ".otf", ".ttc")
            return [path for path in font_paths if not EXCLUDED_FONT_PATTERN.search(path.name)]

        text_fonts = find_fonts(packages.TEXT_FONTS)
        photos = packages.find_files(package_directory, packages.PHOTOS + packages.DOCUMENTS, ".jpg")
        cutouts = packages.find_files(package_directory, packages.CUTOUTS, ".png")
        return cls(
            fonts={
                "text": text_fonts,
                "upright": [path for path in text_fonts if not re.search("Italic|Oblique|Light", path.name)],
                "chinese": find_fonts(packages.CHINESE_FONTS),
                "hand": find_fonts(packages.HAND_FONTS),
                "display": filter_split(find_fonts(packages.DISPLAY_FONTS)),
            },
            photos=filter_split([path for path in photos if path.stat().st_size > MIN_PHOTO_BYTES]),
            icons=filter_split(packages.find_files(package_directory, ["simple-icons", "tabler-icons"], ".svg")),
            emoji=filter_split(packages.find_files(package_directory, ["twemoji-svg"], ".svg")),
            clip_art=filter_split(
                [
                    path
                    for path in packages.find_files(package_directory, packages.CLIP_ART, ".png")
                    if _has_usable_size(path)
                ]
            ),
            cutouts=filter_split(
                [path for path in cutouts if path.stat().st_size > MIN_CUTOUT_BYTES and _has_usable_size(path)]
            ),
        )

    def sample_font_path(self, rng: RandomSource, is_chinese: bool, display_probability: float = 0) -> Path:
        """Sample a font, which is a display or handwriting font with `display_probability`."""
        if is_chinese:
            return rng.choice(self.fonts["chinese"])
        role = rng.choice(("display", "display", "hand")) if rng.bernoulli(display_probability) else None
        return rng.choice(self.fonts[role or rng.weighted_choice({"upright": 3, "text": 1})])

    def sample_photo(self, rng: RandomSource, size: tuple[int, int]) -> Image.Image:
        """Sample an RGB crop of a photo, resized to `size` (width, height)."""
        photo = _load_thumbnail(rng.choice(self.photos))
        scale = min(photo.width / size[0], photo.height / size[1]) * rng.uniform(0.5, 0.99)
        width, height = size[0] * scale, size[1] * scale
        x, y = rng.uniform(0, photo.width - width), rng.uniform(0, photo.height - height)
        return photo.resize(size, Image.Resampling.BILINEAR, (x, y, x + width, y + height))

    def sample_icon(self, rng: RandomSource, size: int) -> Image.Image:
        """Sample a single-color shape, as a coverage image that fits a square of `size` pixels."""
        return _rasterize_svg(rng.choice(self.icons), size).getchannel("A")

    def sample_drawing(self, rng: RandomSource, size: int, clip_art_probability: float = 0.6) -> Image.Image:
        """Sample RGBA clip art or an emoji that fits a square of `size` pixels."""
        if not rng.bernoulli(clip_art_probability):
            return _rasterize_svg(rng.choice(self.emoji), size)
        return _load_cropped_image(rng.choice(self.clip_art), size)

    def sample_cutout(self, rng: RandomSource, size: int) -> Image.Image:
        """Sample an RGBA image of an object that fits a square of `size` pixels."""
        return _load_cropped_image(rng.choice(self.cutouts), size)


def _load_cropped_image(path: Path, size: int) -> Image.Image:
    image = Image.open(path).convert("RGBA")
    return resize_to_fit(image.crop(image.getbbox()), size, size)


def resize_to_fit(image: Image.Image, width: float, height: float) -> Image.Image:
    """Resize `image` to the largest size within `width` and `height` that keeps its aspect ratio."""
    scale = min(width / image.width, height / image.height)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.BICUBIC)


def _has_usable_size(png_path: Path) -> bool:
    """Check the size in the PNG header, because Pillow rejects the largest clip art on opening."""
    with png_path.open("rb") as file:
        header = file.read(24)
    return 200 <= max(int.from_bytes(header[16:20], "big"), int.from_bytes(header[20:24], "big")) <= 1600


@lru_cache(maxsize=512)
def _load_thumbnail(path: Path) -> Image.Image:
    photo = Image.open(path)
    photo.thumbnail((1200, 1200))
    return photo.convert("RGB")


def _rasterize_svg(svg_path: Path, size: int) -> Image.Image:
    png_data = resvg_py.svg_to_bytes(svg_path=str(svg_path), width=size, height=size, skip_system_fonts=True)
    return Image.open(io.BytesIO(bytes(png_data))).convert("RGBA")


@lru_cache(maxsize=64)
def load_font(path: Path, size: int) -> ImageFont.FreeTypeFont:
    """Load a font at `size` pixels, with a minimum of 6."""
    return ImageFont.truetype(path, max(size, 6), layout_engine=ImageFont.Layout.BASIC)


@cache
def _get_faker(is_chinese: bool) -> Faker:
    return Faker("zh_CN" if is_chinese else "en_US", use_weighting=False)


def generate_fake_text(rng: RandomSource, is_chinese: bool, *providers: str) -> str:
    """Generate text with one of the Faker `providers`, such as `company` or `date`."""
    faker = _get_faker(is_chinese)
    faker.seed_instance(rng.getrandbits(32))
    provider = rng.choice(providers)
    # Faker's own dates end today, which would tie the data to the clock.
    if provider == "date":
        return f"{rng.randint(1950, 2030)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
    return str(faker.format(provider))


@cache
def _get_vocabulary() -> list[str]:
    return list(_get_faker(False).get_words_list())


def generate_words(rng: RandomSource, is_chinese: bool, count: int) -> str:
    """Generate `count` random English or Chinese words."""
    if is_chinese:
        return "".join(rng.choice(COMMON_HANZI) if rng.bernoulli(0.94) else "，" for _ in range(2 * count))
    return " ".join(rng.choices(_get_vocabulary(), k=count)).capitalize()
