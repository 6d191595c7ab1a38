"""Lay out the page types that software manuals lack: forms, magazines, ledgers, notes and slides."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from PIL import Image, ImageDraw

from fewrnet.ml.assets import artwork, page_blocks
from fewrnet.ml.assets.library import AssetLibrary
from fewrnet.ml.assets.page_blocks import WHITE, PageStyle
from fewrnet.ml.random_source import RandomSource, mix_colors

Box = tuple[int, int, int, int]
DEFAULT_GENRE_WEIGHTS = {"book": 4, "magazine": 4, "report": 3, "ledger": 3, "form": 2, "notes": 1.5, "slide": 3}
TEXT_AND_TABLES = {"text": 3, "ledger": 1, "form": 1}


def typeset_page(
    rng: RandomSource, library: AssetLibrary, genre_weights: Mapping[str, float] = DEFAULT_GENRE_WEIGHTS
) -> Image.Image:
    """Render an RGB page whose genre is sampled from `genre_weights`."""
    genre = rng.weighted_choice(genre_weights)
    style = _sample_style(rng, library, genre)
    is_landscape = genre == "slide" or rng.bernoulli(0.3 if genre == "ledger" else 0.05)
    page = Image.new(
        "RGB", (1700, rng.choice((956, 1200, 1276))) if is_landscape else (1240, 1754), style.background_color
    )
    if rng.bernoulli({"slide": 0.8, "magazine": 0.4, "report": 0.2, "form": 0.2}.get(genre, 0)):
        _draw_decoration(page, rng, style)
    margin = rng.randint(25, 130)
    top, right = margin, page.width - margin
    if rng.bernoulli(0.8):
        top += rng.randint(60, 230)
        _draw_block(page, (margin, margin, right, top), page_blocks.draw_heading, rng, style)
    depth = rng.randint(0, 2) if genre in ("book", "ledger", "notes", "slide") else rng.randint(2, 4)
    for box in _split_into_panels((margin, top + 20, right, page.height - margin), depth, rng):
        if rng.bernoulli(0.93):
            _draw_block(page, box, rng.weighted_choice(page_blocks.BLOCK_WEIGHTS_BY_GENRE[genre]), rng, style)
    return page


PAGE_RENDERERS: dict[str, Callable[[RandomSource, AssetLibrary], Image.Image]] = {
    "typeset": typeset_page,
    "text": partial(typeset_page, genre_weights=TEXT_AND_TABLES),
}


def _sample_style(rng: RandomSource, library: AssetLibrary, genre: str) -> PageStyle:
    is_chinese, background_color, color = rng.bernoulli(0.4), WHITE, rng.sample_gray(0, rng.choice((0, 0, 40, 80)))
    accents = [rng.sample_color(value=(0.4, 0.95)) for _ in range(3)]
    if rng.bernoulli(0.3):
        accents[0] = rng.sample_color((0.75, 1), (0.7, 1), (-0.02, 0.02))
    if rng.bernoulli(0.3 if genre == "slide" else 0.02):
        background_color, color = rng.sample_color((0, 0.9), (0.05, 0.45)), rng.sample_gray(210, 255)
        accents = [mix_colors(accent, WHITE, 0.35) for accent in accents]
    elif rng.bernoulli(0.25 if genre in ("slide", "magazine") else 0.05):
        background_color = rng.sample_color((0.03, 0.25), (0.9, 1))
    size = round(rng.log_uniform(26, 54) if genre == "slide" else rng.log_uniform(14, 34))
    return PageStyle(
        library,
        is_chinese,
        library.sample_font_path(rng, is_chinese),
        size,
        rng.uniform(1.05, 1.7),
        color,
        background_color,
        accents,
    )


def _split_into_panels(box: Box, depth: int, rng: RandomSource) -> Iterator[Box]:
    left, top, right, bottom = box
    width, height, fraction = right - left, bottom - top, rng.uniform(0.3, 0.7)
    if depth == 0 or max(width, height) < 500:
        yield box
    elif width >= 500 and (height < 500 or rng.bernoulli(width / (width + height))):
        split_position = left + round(width * fraction)
        yield from _split_into_panels((left, top, split_position - 14, bottom), depth - 1, rng)
        yield from _split_into_panels((split_position + 14, top, right, bottom), depth - 1, rng)
    else:
        split_position = top + round(height * fraction)
        yield from _split_into_panels((left, top, right, split_position - 12), depth - 1, rng)
        yield from _split_into_panels((left, split_position + 12, right, bottom), depth - 1, rng)


def _draw_block(
    page: Image.Image, box: Box, block: page_blocks.BlockRenderer, rng: RandomSource, style: PageStyle
) -> None:
    if rng.bernoulli(0.12):
        border_box = box[0] - 8, box[1] - 8, box[2] + 8, box[3] + 8
        fill, outline = rng.choice(
            ((style.sample_tint(rng), None), (style.sample_tint(rng), style.color), (None, style.accents[0]))
        )
        ImageDraw.Draw(page).rounded_rectangle(border_box, rng.choice((0, 0, 25)), fill, outline, 3)
    panel = page.crop(box)
    block(panel, rng, style)
    page.paste(panel, box)


def _draw_decoration(page: Image.Image, rng: RandomSource, style: PageStyle) -> None:
    """Draw template graphics: a gradient, and shapes that extend past the page edge."""
    if rng.bernoulli(0.35):
        page.paste(
            artwork.colorize_coverage(
                Image.new("L", page.size, 255), *rng.sample((style.background_color, style.sample_tint(rng)), 2)
            )
        )
    draw, (width, height) = ImageDraw.Draw(page, "RGBA"), page.size
    x, y = rng.choice((0, width)), rng.choice((0, height))
    shape = rng.choice(("discs", "rings", "wedges", "bands", "waves"))
    for _ in range(rng.randint(1, 4)):
        color, radius = (*rng.choice(style.accents), rng.choice((50, 120, 255, 255))), rng.uniform(60, 330)
        if shape in ("discs", "rings"):
            center = x + rng.gauss(0, 90), y + rng.gauss(0, 90)
            draw.circle(center, radius, color if shape == "discs" else None, color, rng.randint(3, 30))
        elif shape == "wedges":
            draw.polygon([(x, y), (abs(x - rng.uniform(100, 900)), y), (x, abs(y - radius))], color)
        elif shape == "waves":
            draw.ellipse((x - width * rng.uniform(0.5, 1.3), y - radius / 2, x + width, y + radius / 2), color)
        elif rng.bernoulli(0.5):
            draw.rectangle((0, y - radius / 3, width, y + radius / 3), color)
        else:
            draw.rectangle((x - radius / 3, 0, x + radius / 3, height), color)
