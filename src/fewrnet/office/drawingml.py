"""Reads DrawingML, the shape format of PowerPoint, Excel and current versions of Word."""

import cmath
import math
from collections.abc import Iterator, Mapping, Sequence

from fewrnet.geometry import Box, to_absolute, to_relative
from fewrnet.office.elements import (
    EMU_PER_POINT,
    extract_text,
    find_descendant,
    get_attribute,
    get_local_name,
    get_number,
    has_ancestor,
)
from fewrnet.office.opc import Relationship
from fewrnet.office.package import Element
from fewrnet.office.shapes import Appearance, Shape, Size, compute_page_box, parse_gray_level

PERCENTAGE_ONE = 100_000
UNITS_PER_DEGREE = 60_000
MIN_WASHOUT_BRIGHTNESS = 0.4  # The Washout preset sets 0.7.
THEME_GRAY_LEVELS = {"bg1": 1.0, "background1": 1.0, "tx1": 0.0, "text1": 0.0}


def read_appearance(element: Element, relationships: Mapping[str, Relationship]) -> Appearance:
    """Describe the text of a shape or, if it has none, its image."""
    if text := extract_text(element):
        runs = [run for run in element.iter("{*}r", "{*}fld") if run.findtext("{*}t", "").strip()]
        return Appearance.from_runs(text, [_read_run_style(run.find("{*}rPr")) for run in runs])
    blip = find_descendant(element, "blip")
    if blip is None or not (relationship := relationships.get(get_attribute(blip, "embed"))):
        return Appearance()
    return Appearance(
        image_part=relationship.target,
        opacity=_get_percentage(blip.find("{*}alphaModFix"), "amt", 1),
        is_washed_out=_get_percentage(blip.find("{*}lum"), "bright", 0) >= MIN_WASHOUT_BRIGHTNESS,
    )


def read_rotation(element: Element) -> float:
    """Return the rotation of a shape in degrees, without that of its groups."""
    return get_number(find_descendant(element, "xfrm"), "rot") / UNITS_PER_DEGREE


def list_drawing_shapes(
    root: Element,
    part_name: str,
    relationships: Mapping[str, Relationship],
    page_numbers: Sequence[int],
    page_size: Size,
    *,
    is_in_template: bool = False,
) -> Iterator[Shape]:
    """Yield the shapes of a slide, layout, master or worksheet drawing."""
    # An animation or a connector refers to its shape, so that shape is content and cannot be deleted alone.
    referenced_ids = {element.get("spid") for element in root.iter("{*}spTgt", "{*}bldP")}
    referenced_ids |= {element.get("id") for element in root.iter("{*}stCxn", "{*}endCxn")}
    page_size = page_size[0] * EMU_PER_POINT, page_size[1] * EMU_PER_POINT
    for element in root.iter("{*}sp", "{*}pic"):
        appearance, properties = read_appearance(element, relationships), find_descendant(element, "cNvPr")
        is_floating = find_descendant(element, "ph") is None and get_attribute(properties, "id") not in referenced_ids
        if has_ancestor(element, "AlternateContent", "graphicFrame"):  # An equation or the preview of an object.
            continue
        if appearance.image_part or (appearance.text and is_floating):
            box, rotation = _compute_geometry(element, page_size)
            yield Shape(
                part_name=part_name,
                element=element,
                page_numbers=page_numbers,
                box=box,
                appearance=appearance,
                name=get_attribute(properties, "name"),
                rotation=rotation,
                is_in_template=is_in_template,
                is_floating=is_floating,
                image_frame=_compute_image_frame(element, box),
            )


def _compute_geometry(element: Element, page_size: Size) -> tuple[Box, float]:
    """Return the box and rotation after the transforms of the enclosing groups. Points are complex numbers."""
    transform = element.find("{*}spPr/{*}xfrm")
    if transform is None:  # A placeholder inherits its position, and is assumed to fill the page.
        return (0, 0, 1, 1), 0
    offset, size = _read_rectangle(transform, "off", "ext")
    center, rotation = offset + size / 2, get_number(transform, "rot") / UNITS_PER_DEGREE
    for group in element.iterancestors("{*}grpSp"):
        if (transform := group.find("{*}grpSpPr/{*}xfrm")) is None:
            continue
        offset, extent = _read_rectangle(transform, "off", "ext")
        child_offset, child_extent = _read_rectangle(transform, "chOff", "chExt")
        scale_x, scale_y = extent.real / max(child_extent.real, 1), extent.imag / max(child_extent.imag, 1)
        group_rotation, relative = get_number(transform, "rot") / UNITS_PER_DEGREE, center - child_offset
        from_center = complex(relative.real * scale_x, relative.imag * scale_y) - extent / 2
        center = offset + extent / 2 + from_center * cmath.rect(1, math.radians(group_rotation))
        size, rotation = complex(size.real * scale_x, size.imag * scale_y), rotation + group_rotation
    return compute_page_box((center.real, center.imag), (size.real, size.imag), rotation, page_size), rotation


def _read_rectangle(transform: Element, offset_name: str, extent_name: str) -> tuple[complex, complex]:
    offset, extent = transform.find(f"{{*}}{offset_name}"), transform.find(f"{{*}}{extent_name}")
    origin = complex(get_number(offset, "x"), get_number(offset, "y"))
    return origin, complex(get_number(extent, "cx"), get_number(extent, "cy"))


def _compute_image_frame(element: Element, box: Box) -> Box:
    crop = find_descendant(element, "srcRect")
    left, top, right, bottom = (_get_percentage(crop, edge, 0) for edge in "ltrb")
    if left + right >= 1 or top + bottom >= 1:
        return box
    return to_absolute(to_relative((0, 0, 1, 1), (left, top, 1 - right, 1 - bottom)), box)


def _read_run_style(properties: Element | None) -> Appearance:
    if properties is None:
        return Appearance()
    color = properties.find("{*}solidFill/*")
    if color is not None or properties.get("sz"):
        opacity = 1 if color is None else _get_percentage(color.find("{*}alpha"), "val", 1)
        font_size = get_number(properties, "sz") / 100
        return Appearance(opacity=opacity, gray_level=_read_gray_level(color), font_size=font_size)
    # In WordprocessingML, a size is in half points and `alpha` is the transparency.
    return Appearance(
        opacity=1 - _get_percentage(properties.find("{*}textFill/{*}solidFill/*/{*}alpha"), "val", 0),
        gray_level=parse_gray_level("#" + get_attribute(properties.find("{*}color"), "val")),
        font_size=get_number(properties.find("{*}sz"), "val") / 2,
    )


def _read_gray_level(color: Element | None) -> float | None:
    if color is None:
        return None
    value = color.get("val", "")
    level = parse_gray_level(f"#{value}") if get_local_name(color) == "srgbClr" else THEME_GRAY_LEVELS.get(value)
    if level is None:
        return None
    scale, offset = (color.find(f"{{*}}{name}") for name in ("lumMod", "lumOff"))
    return level * _get_percentage(scale, "val", 1) + _get_percentage(offset, "val", 0)


def _get_percentage(element: Element | None, local_name: str, default: float) -> float:
    """Return a fraction. Strict documents write `50%`, and transitional ones `50000`."""
    scale = 1 if get_attribute(element, local_name).endswith("%") else PERCENTAGE_ONE
    return get_number(element, local_name, default * scale) / scale
