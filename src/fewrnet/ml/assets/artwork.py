"""Render the artwork of marks: lettering, logos, seals and stamps.

Single-color artwork is a coverage image in mode `L`, which is colored during composition. The rest is `RGBA`.
"""

import math
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageChops, ImageDraw, ImageOps

from fewrnet.ml.assets.library import AssetLibrary, generate_fake_text, generate_words, load_font, resize_to_fit
from fewrnet.ml.random_source import Color, RandomSource

CANVAS_SIZE_PX = 720
ENGLISH_NOTICES = (
    "Draft", "Confidential", "Sample", "Copy", "Void", "Specimen", "Top secret", "Internal use only", "Approved",
    "Paid", "Original", "Cancelled", "Proof", "Not for distribution", "For review", "Evaluation copy", "Preprint",
    "Duplicate", "Urgent", "Received", "Trial version", "Withdrawn", "Watermark", "Unofficial", "Filed", "Demo",
)  # fmt: skip
CHINESE_NOTICES = (
    "机密", "草稿", "样本", "副本", "作废", "严禁复制", "内部文件", "版权所有", "试用版", "请勿外传", "已付款",
    "受控文件", "征求意见稿", "绝密", "复印无效", "业务专用章", "发票专用章", "档案室",
)  # fmt: skip


def sample_notice_text(rng: RandomSource, is_chinese: bool) -> str:
    """Sample the text of a mark: a standard notice, random words, or a name."""
    if rng.bernoulli(0.5):
        text = rng.choice(CHINESE_NOTICES if is_chinese else ENGLISH_NOTICES)
    elif rng.bernoulli(0.5):
        text = generate_words(rng, is_chinese, rng.randint(1, 3))
    else:
        text = generate_fake_text(rng, is_chinese, "company", "name", "domain_name", "email", "date")
    return text.upper() if rng.bernoulli(0.55) else text


def render_text(text: str, font_path: Path, size: int, stroke_width: int = 0, is_outline: bool = False) -> Image.Image:
    """Render `text` as a coverage image that is cropped to its bounding box.

    Args:
        text: The text. Its lines are centered.
        font_path: The font file.
        size: The font size in pixels.
        stroke_width: The width of the glyph outlines in pixels.
        is_outline: Whether to draw the outlines without the fill.
    """
    font = load_font(font_path, size)
    measuring_draw = ImageDraw.Draw(Image.new("L", (1, 1)))
    left, top, right, bottom = measuring_draw.textbbox((0, 0), text, font, stroke_width=stroke_width, align="center")
    image = Image.new("L", (int(right - left) + 4, int(bottom - top) + 4))
    ImageDraw.Draw(image).text(
        (2 - left, 2 - top),
        text,
        0 if is_outline else 255,
        font,
        stroke_width=stroke_width,
        stroke_fill=255,
        align="center",
    )
    return image


def render_lettering(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render one to three lines of watermark text."""
    is_chinese = rng.bernoulli(0.3)
    text = "\n".join(sample_notice_text(rng, is_chinese) for _ in range(rng.weighted_choice({1: 16, 2: 3, 3: 1})))
    is_outline = rng.bernoulli(0.07)
    stroke_width = rng.randint(2, 5) if is_outline or rng.bernoulli(0.15) else 0
    image = render_text(
        text, library.sample_font_path(rng, is_chinese, display_probability=0.25), 220, stroke_width, is_outline
    )
    return resize_to_fit(image, 2 * CANVAS_SIZE_PX, CANVAS_SIZE_PX)


def render_paragraph(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render lines of prose, such as license terms."""
    is_chinese, word_count = rng.bernoulli(0.2), rng.randint(3, 9)
    lines = [
        generate_words(rng, is_chinese, max(1, round(word_count * rng.uniform(0.5, 1))))
        for _ in range(rng.randint(2, 9))
    ]
    return resize_to_fit(
        render_text("\n".join(lines), library.sample_font_path(rng, is_chinese), 60),
        1.5 * CANVAS_SIZE_PX,
        CANVAS_SIZE_PX,
    )


def colorize_coverage(coverage: Image.Image, color: Color, end_color: Color | None = None) -> Image.Image:
    """Convert `coverage` to RGBA in `color`, with a vertical gradient to `end_color` if it is given."""
    gradient = Image.linear_gradient("L").resize(coverage.size)
    image = ImageOps.colorize(gradient, color, end_color or color)
    image.putalpha(coverage)
    return image


def paste_centered(canvas: Image.Image, coverage: Image.Image, x: float, y: float, level: int = 255) -> None:
    """Paint `level` through `coverage`, centered at (`x`, `y`) of `canvas`."""
    canvas.paste(level, (round(x - coverage.width / 2), round(y - coverage.height / 2)), coverage)


def draw_text_on_arc(
    canvas: Image.Image, text: str, font_path: Path, size: int, radius: float, sweep_degrees: float
) -> None:
    """Draw `text` along the top of a circle, or along the bottom if `sweep_degrees` is negative."""
    for index, letter in enumerate(text):
        angle = sweep_degrees * ((index + 0.5) / len(text) - 0.5)
        glyph = Image.new("L", (size * 3 // 2,) * 2)
        ImageDraw.Draw(glyph).text((size * 0.75,) * 2, letter, 255, load_font(font_path, size), "mm")
        width_scale = (
            abs(math.radians(sweep_degrees)) * radius / len(text) / (size * (0.7 if letter.isascii() else 1.1))
        )
        glyph = glyph.resize((max(2, round(glyph.width * min(width_scale, 1))), glyph.height))
        radians = math.radians(angle if sweep_degrees > 0 else angle + 180)
        x, y = CANVAS_SIZE_PX / 2 + radius * math.sin(radians), CANVAS_SIZE_PX / 2 - radius * math.cos(radians)
        paste_centered(canvas, glyph.rotate(-angle, Image.Resampling.BICUBIC, expand=True), x, y)


def render_seal(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render a round or oval seal with text along its border."""
    is_chinese = rng.bernoulli(0.6)
    font_path, center = library.sample_font_path(rng, is_chinese), CANVAS_SIZE_PX / 2
    image = Image.new("L", (CANVAS_SIZE_PX, CANVAS_SIZE_PX))
    draw, border_width, font_size = ImageDraw.Draw(image), rng.randint(6, 30), rng.randint(60, 140)

    def draw_ring(inset: float, width: int) -> None:
        draw.ellipse((inset, inset, CANVAS_SIZE_PX - inset, CANVAS_SIZE_PX - inset), outline=255, width=width)

    draw_ring(2, border_width)
    if rng.bernoulli(0.3):
        draw_ring(border_width + 10, rng.randint(3, 8))
        border_width += 14
    radius = center - border_width - 12 - font_size * 0.55
    draw_text_on_arc(
        image,
        generate_fake_text(rng, is_chinese, "company").upper(),
        font_path,
        font_size,
        radius,
        rng.uniform(170, 270),
    )
    if rng.bernoulli(0.6):
        footer = str(rng.getrandbits(42)) if is_chinese else generate_fake_text(rng, False, "city").upper()
        draw_text_on_arc(image, footer, font_path, font_size * 3 // 5, radius + font_size * 0.15, -rng.uniform(60, 85))
    if rng.bernoulli(0.15 if is_chinese else 0.7):
        draw_ring(center - radius + font_size * 0.7, rng.randint(3, 10))
    center_kind = rng.weighted_choice({"star": 5 if is_chinese else 1, "icon": 2, "text": 3})
    if center_kind == "star":
        star_radius = rng.uniform(85, 130)
        points = [(math.pi * i / 5, star_radius * (0.39 if i % 2 else 1)) for i in range(10)]
        draw.polygon(
            [
                (center + point_radius * math.sin(angle), center - point_radius * math.cos(angle))
                for angle, point_radius in points
            ],
            255,
        )
    elif center_kind == "icon":
        paste_centered(image, library.sample_icon(rng, rng.randint(170, 290)), center, center)
    else:
        text = rng.choice(
            (
                sample_notice_text(rng, is_chinese),
                str(rng.getrandbits(40)),
                generate_fake_text(rng, is_chinese, "date"),
            )
        )
        paste_centered(image, resize_to_fit(render_text(text, font_path, 110), 1.5 * radius, 120), center, center)
    if rng.bernoulli(0.7 if is_chinese else 0.2):
        caption = resize_to_fit(render_text(sample_notice_text(rng, is_chinese), font_path, 90), 1.25 * radius, 85)
        paste_centered(image, caption, center, center + 165)
        if rng.bernoulli(0.15):
            half_width, half_height = caption.width / 2 + 14, caption.height / 2 + 12
            draw.rectangle(
                (center - half_width, center + 165 - half_height, center + half_width, center + 165 + half_height),
                None,
                255,
                6,
            )
    return (
        image.resize((CANVAS_SIZE_PX, round(CANVAS_SIZE_PX * rng.uniform(0.6, 0.8)))) if rng.bernoulli(0.25) else image
    )


def render_boxed_stamp(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render a rectangular office stamp or a Chinese name seal."""
    is_chinese = rng.bernoulli(0.4)
    font_path = library.sample_font_path(rng, is_chinese, display_probability=0.2)
    is_name_seal = is_chinese and rng.bernoulli(0.45)
    if is_name_seal:
        text = f"{generate_words(rng, True, 1)}\n{generate_words(rng, True, 1)}"
    else:
        text = "\n".join(
            sample_notice_text(rng, is_chinese) for _ in range(rng.weighted_choice({1: 4, 2: 3, 3: 2, 4: 1, 5: 1}))
        )
    text_image = resize_to_fit(
        render_text(text, font_path, 160, rng.choice((0, 0, 2, 4))), CANVAS_SIZE_PX, CANVAS_SIZE_PX * 0.8
    )
    if is_name_seal:
        text_image = text_image.resize((CANVAS_SIZE_PX * 2 // 3,) * 2)
    border_width, corner_radius = rng.randint(5, 24), rng.choice((0, 0, 20, 50))
    image = ImageOps.expand(text_image, border_width + rng.randint(18, 45))
    draw = ImageDraw.Draw(image)
    if rng.bernoulli(0.88):
        draw.rounded_rectangle(
            (1, 1, image.width - 2, image.height - 2), corner_radius, outline=255, width=border_width
        )
        if rng.bernoulli(0.25):
            inset = border_width + 7
            draw.rounded_rectangle(
                (inset, inset, image.width - inset, image.height - inset), corner_radius, None, 255, 4
            )
    return ImageOps.invert(image) if is_name_seal and rng.bernoulli(0.2) else image


def _render_badge(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render a solid shape with a symbol drawn on it or subtracted from it."""
    shape = Image.new("L", (2 * CANVAS_SIZE_PX, 2 * CANVAS_SIZE_PX))
    draw, corner_count = ImageDraw.Draw(shape), rng.choice((0, 0, 4, 4, 5, 6, 8))
    if corner_count == 0:
        draw.ellipse((0, 0, *shape.size), 255)
    elif corner_count == 4:
        draw.rounded_rectangle((0, 0, *shape.size), rng.randint(0, 400), 255)
    else:
        draw.regular_polygon((CANVAS_SIZE_PX, CANVAS_SIZE_PX, CANVAS_SIZE_PX), corner_count, fill=255)
    shape, symbol = shape.reduce(2), Image.new("L", (CANVAS_SIZE_PX, CANVAS_SIZE_PX))
    if corner_count == 0 and rng.bernoulli(0.6):
        symbol = render_seal(rng, library).resize(shape.size)
    else:
        paste_centered(symbol, library.sample_icon(rng, rng.randint(350, 520)), CANVAS_SIZE_PX / 2, CANVAS_SIZE_PX / 2)
    if rng.bernoulli(0.3):
        return colorize_coverage(ImageChops.subtract(shape, symbol), rng.sample_color())
    background = colorize_coverage(shape, rng.sample_color(), rng.sample_color() if rng.bernoulli(0.2) else None)
    return Image.alpha_composite(
        background, colorize_coverage(symbol, rng.choice(((255, 255, 255), rng.sample_color())))
    )


def render_logo(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render an RGBA emblem, optionally with a name beside or below it."""
    style = rng.weighted_choice({"icon": 4, "two-tone": 2, "badge": 2.5, "picture": 3})
    if style == "badge":
        emblem = _render_badge(rng, library)
    elif style == "picture":
        emblem = library.sample_drawing(rng, CANVAS_SIZE_PX, clip_art_probability=0.25)
    else:
        shape = library.sample_icon(rng, CANVAS_SIZE_PX)
        emblem = colorize_coverage(
            shape, rng.sample_color((0.2, 1), (0.15, 1)), rng.sample_color() if rng.bernoulli(0.25) else None
        )
        if style == "two-tone":
            part = library.sample_icon(rng, 2 * CANVAS_SIZE_PX).crop((0, 0, CANVAS_SIZE_PX, CANVAS_SIZE_PX))
            emblem = Image.composite(colorize_coverage(shape, rng.sample_color()), emblem, part)
    if rng.bernoulli(0.6):
        return emblem
    is_chinese, is_horizontal = rng.bernoulli(0.25), rng.bernoulli(0.55)
    name_image = render_text(
        generate_words(rng, is_chinese, rng.randint(1, 2)),
        library.sample_font_path(rng, is_chinese, display_probability=0.2),
        240,
    )
    name_image = colorize_coverage(
        name_image, rng.choice((rng.sample_gray(0, 110), rng.sample_color(value=(0.15, 0.9))))
    )
    if is_horizontal:
        emblem = resize_to_fit(emblem, 340, 340)
        size = emblem.width + 40 + name_image.width, max(emblem.height, name_image.height)
        positions = (0, (size[1] - emblem.height) // 2), (emblem.width + 40, (size[1] - name_image.height) // 2)
    else:
        name_image = resize_to_fit(name_image, CANVAS_SIZE_PX * rng.uniform(0.8, 1.4), CANVAS_SIZE_PX / 3)
        size = max(emblem.width, name_image.width), emblem.height + 30 + name_image.height
        positions = ((size[0] - emblem.width) // 2, 0), ((size[0] - name_image.width) // 2, emblem.height + 30)
    canvas = Image.new("RGBA", size)
    for part, position in zip((emblem, name_image), positions, strict=True):
        canvas.paste(part, position)
    return resize_to_fit(canvas, 1.5 * CANVAS_SIZE_PX, CANVAS_SIZE_PX)


def render_pen_stroke(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render a signature, note, check mark or circle. It is content, although it overlaps text."""
    style = rng.weighted_choice({"writing": 4, "flourish": 3, "ring": 2, "tick": 1})
    if style == "writing":
        return render_text(
            generate_fake_text(rng, False, "name", "date", "word"), rng.choice(library.fonts["hand"]), 120
        )
    times = [i / 300 for i in range(301)]
    if style == "ring":
        turn_count, aspect_ratio = rng.uniform(0.9, 1.3), rng.uniform(0.3, 1)
        polar_points = [(2 * math.pi * turn_count * t, 0.38 + 0.08 * t) for t in times]
        points = [
            (0.5 + point_radius * math.cos(angle), 0.5 + point_radius * aspect_ratio * math.sin(angle))
            for angle, point_radius in polar_points
        ]
    elif style == "tick":
        points = [(0.1, rng.uniform(0.4, 0.6)), (rng.uniform(0.25, 0.4), 0.8), (0.9, rng.uniform(0.1, 0.4))]
    else:
        waves = [(rng.uniform(8, 70), rng.uniform(0, 6), rng.uniform(0.02, 0.07)) for _ in range(6)]
        offsets = [
            [amplitude * math.sin(frequency * t + phase) for frequency, phase, amplitude in waves] for t in times
        ]
        points = [
            (0.15 + 0.7 * t + sum(terms[:2]), 0.5 + sum(terms[2:])) for t, terms in zip(times, offsets, strict=True)
        ]
    image = Image.new("L", (CANVAS_SIZE_PX, CANVAS_SIZE_PX))
    ImageDraw.Draw(image).line(
        [(x * CANVAS_SIZE_PX, y * CANVAS_SIZE_PX) for x, y in points], 255, rng.randint(4, 14), "curve"
    )
    return image.reduce(2)


ARTWORK_RENDERERS: dict[str, Callable[[RandomSource, AssetLibrary], Image.Image]] = {
    "lettering": render_lettering,
    "paragraph": render_paragraph,
    "logo": render_logo,
    "seal": render_seal,
    "stamp": render_boxed_stamp,
    "pen": render_pen_stroke,
    "picture": lambda rng, library: library.sample_drawing(rng, 480, clip_art_probability=0.85),
    "cutout": lambda rng, library: library.sample_cutout(rng, 480),
    "photo": lambda rng, library: library.sample_photo(rng, (rng.randint(320, 560), rng.randint(320, 560))),
}
