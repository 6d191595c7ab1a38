"""Reads VML, the shape format of Word's watermarks and Excel's header pictures."""

import math
from collections.abc import Mapping

from fewrnet.office import drawingml
from fewrnet.office.elements import get_attribute, get_number, parse_length
from fewrnet.office.opc import Relationship, find_relationship_ids
from fewrnet.office.package import Element
from fewrnet.office.shapes import Appearance, Size, parse_gray_level

SHAPE_TAGS = tuple(f"{{urn:schemas-microsoft-com:vml}}{name}" for name in ("shape", "rect", "roundrect"))
MIN_WASHOUT_BLACK_LEVEL = 0.2  # The Washout preset sets 0.35.


def parse_style(element: Element) -> dict[str, str]:
    """Return the declarations in a shape's `style` attribute."""
    declarations = (declaration.partition(":") for declaration in element.get("style", "").split(";"))
    return {name.strip(): value.strip() for name, _, value in declarations}


def read_size(element: Element) -> Size:
    """Return a shape's size in points."""
    style = parse_style(element)
    return parse_length(style.get("width", "")), parse_length(style.get("height", ""))


def read_appearance(element: Element, relationships: Mapping[str, Relationship]) -> Appearance:
    """Describe WordArt, a picture or a text box."""
    if text := " ".join(get_attribute(element.find("{*}textpath"), "string").split()):
        return Appearance(
            text=text,
            opacity=get_number(element.find("{*}fill"), "opacity", 1),
            gray_level=parse_gray_level(element.get("fillcolor", "").partition(" ")[0]),  # A palette index may follow.
            font_size=math.inf,
        )
    if (image := element.find("{*}imagedata")) is None:
        return drawingml.read_appearance(element, relationships)
    return Appearance(
        image_part=next(
            (relationships[key].target for key in find_relationship_ids(image) if key in relationships), None
        ),
        is_washed_out=get_number(image, "blacklevel") >= MIN_WASHOUT_BLACK_LEVEL,
    )
