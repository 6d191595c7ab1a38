"""XML helpers. They match local names, so the strict and transitional namespaces of Office Open XML both work."""

import re

from lxml import etree

from fewrnet.office.package import Element

NUMBER_PATTERN = re.compile(r"\s*([-+]?(?:\d{1,15}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*([a-z%]*)\s*")
EMU_PER_POINT = 12_700
POINTS_PER_UNIT = {"pt": 1, "in": 72, "cm": 72 / 2.54, "mm": 72 / 25.4, "pc": 12, "px": 0.75, "": 0.75}
FIXED_POINT_ONE = 65_536


def get_local_name(element: Element) -> str:
    """Return the tag without its namespace."""
    return etree.QName(element).localname


def get_attribute(element: Element | None, local_name: str) -> str:
    """Return an attribute in any namespace, or an empty string if it or the element is absent."""
    items = () if element is None else element.items()
    return next((str(value) for name, value in items if str(name).rpartition("}")[2] == local_name), "")


def find_descendant(element: Element, *local_names: str) -> Element | None:
    """Return the first descendant that has one of `local_names`."""
    return next(element.iterdescendants(*(f"{{*}}{name}" for name in local_names)), None)


def has_ancestor(element: Element, *local_names: str) -> bool:
    """Return whether an ancestor has one of `local_names`."""
    return next(element.iterancestors(*(f"{{*}}{name}" for name in local_names)), None) is not None


def extract_text(element: Element) -> str:
    """Return the text of the paragraphs in `element`, in WordprocessingML or DrawingML."""
    paragraphs = ("".join(run.text or "" for run in paragraph.iter("{*}t")) for paragraph in element.iter("{*}p"))
    return " ".join(" ".join(paragraphs).split())


def remove_element(element: Element) -> None:
    """Remove an element, and keep the text that follows it."""
    parent, previous = element.getparent(), element.getprevious()
    if parent is None:
        return
    if element.tail and previous is None:
        parent.text = (parent.text or "") + element.tail
    elif element.tail and previous is not None:
        previous.tail = (previous.tail or "") + element.tail
    parent.remove(element)


def parse_number(value: str, default: float = 0) -> float:
    """Parse a plain number, a percentage such as `50%`, or a VML fixed-point number such as `32768f` or `90fd`."""
    if not (match := NUMBER_PATTERN.fullmatch(value)):
        return default
    return float(match[1]) / {"%": 100, "f": FIXED_POINT_ONE, "fd": FIXED_POINT_ONE}.get(match[2], 1)


def parse_length(value: str, default: float = 0) -> float:
    """Return a length such as `2.5cm` in points."""
    match = NUMBER_PATTERN.fullmatch(value)
    return float(match[1]) * POINTS_PER_UNIT[match[2]] if match and match[2] in POINTS_PER_UNIT else default


def get_number(element: Element | None, local_name: str, default: float = 0) -> float:
    """Return a numeric attribute, or `default` if it is absent or invalid."""
    return parse_number(get_attribute(element, local_name), default)
