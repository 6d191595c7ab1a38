"""DOCX: the shapes in the body, headers and footers."""

from collections.abc import Iterator, Mapping

from fewrnet.office import drawingml, vml
from fewrnet.office.elements import (
    EMU_PER_POINT,
    extract_text,
    find_descendant,
    get_attribute,
    get_local_name,
    get_number,
    has_ancestor,
    parse_length,
    parse_number,
    remove_element,
)
from fewrnet.office.opc import OpcDocument, Relationship, find_related_parts, read_relationships
from fewrnet.office.package import Element
from fewrnet.office.shapes import DEFAULT_PAGE_SIZE, Shape, Size, compute_page_box

TWIPS_PER_POINT = 20
DEFAULT_MARGIN_POINTS = 72
ALIGNMENT_FRACTIONS = {"left": 0, "top": 0, "inside": 0, "center": 0.5, "right": 1, "bottom": 1, "outside": 1}


class WordDocument(OpcDocument):
    """A Word document. It stores no page layout, so it counts as one page."""

    def list_shapes(self) -> list[Shape]:
        """Return the shapes that have text or an embedded image."""
        size_element = self.package.read_xml(self.main_part).find("{*}body/{*}sectPr/{*}pgSz")
        width, height = (get_number(size_element, name) / TWIPS_PER_POINT for name in "wh")
        page_size = (width, height) if width > 0 and height > 0 else DEFAULT_PAGE_SIZE
        part_names = [*find_related_parts(self.package, self.main_part, "header", "footer"), self.main_part]
        shapes = (shape for part_name in part_names for shape in self._list_part_shapes(part_name, page_size))
        return [shape for shape in shapes if shape.appearance.text or shape.appearance.image_part]

    def delete_shape(self, shape: Shape) -> None:
        """Delete a shape with its fallback, and its run if nothing else is in it."""
        container = next(shape.element.iterancestors("{*}AlternateContent", "{*}r"), None)
        if container is not None and get_local_name(container) == "AlternateContent":
            element = container
        else:
            element = shape.element
        parent = element.getparent()
        self.delete_element(shape.part_name, element)
        root = self.package.read_xml(shape.part_name)
        while parent is not None and get_local_name(parent) in ("pict", "drawing", "r") and _is_unused(parent, root):
            element, parent = parent, parent.getparent()
            remove_element(element)

    def _list_part_shapes(self, part_name: str, page_size: Size) -> Iterator[Shape]:
        relationships, is_in_template = read_relationships(self.package, part_name), part_name != self.main_part
        for element in self.package.read_xml(part_name).iterfind(".//{*}r/*"):
            if get_local_name(element) not in ("pict", "drawing", "AlternateContent"):
                continue
            if has_ancestor(element, "pict", "drawing"):  # It is the content of a text box.
                continue
            if (frame := find_descendant(element, "anchor", "inline")) is not None and _is_single_shape(frame):
                yield _read_drawing(frame, part_name, relationships, page_size, is_in_template)
            elif get_local_name(element) == "pict":
                for child in element.iterchildren(*vml.SHAPE_TAGS):
                    yield _read_vml_shape(child, part_name, relationships, page_size, is_in_template)


def _is_unused(container: Element, root: Element) -> bool:
    """Return whether `container` holds only formatting, and shape types that no remaining shape refers to."""
    children = list(container.iterchildren("{*}*"))
    type_references = {f"#{child.get('id')}" for child in children if get_local_name(child) == "shapetype"}
    if type_references and any(shape.get("type") in type_references for shape in root.iter(*vml.SHAPE_TAGS)):
        return False
    return all(get_local_name(child) in ("rPr", "shapetype") for child in children)


def _is_single_shape(frame: Element) -> bool:
    """Return whether a drawing is one shape, or a group of copies of one text, as a tiled watermark is."""
    members = list(frame.iter("{*}wsp", "{*}pic"))
    texts = set(map(extract_text, members))
    return len(members) == 1 or (len(texts) == 1 and "" not in texts)


def _read_drawing(
    frame: Element, part_name: str, relationships: Mapping[str, Relationship], page_size: Size, is_in_template: bool
) -> Shape:
    member = next(frame.iter("{*}wsp", "{*}pic"))
    width, height = (get_number(frame.find("{*}extent"), name) / EMU_PER_POINT for name in ("cx", "cy"))
    x, y = (
        _compute_center(
            frame.findtext(f"{{*}}position{axis}/{{*}}align", ""),
            parse_number(frame.findtext(f"{{*}}position{axis}/{{*}}posOffset", "")) / EMU_PER_POINT,
            get_attribute(frame.find(f"{{*}}position{axis}"), "relativeFrom"),
            length,
            page_length,
        )
        for axis, length, page_length in (("H", width, page_size[0]), ("V", height, page_size[1]))
    )
    rotation = drawingml.read_rotation(member)
    return Shape(
        part_name=part_name,
        element=frame,
        page_numbers=(1,),
        box=compute_page_box((x, y), (width, height), rotation, page_size),
        appearance=drawingml.read_appearance(member, relationships),
        name=get_attribute(frame.find("{*}docPr"), "name"),
        rotation=rotation,
        is_in_template=is_in_template,
        is_floating=get_local_name(frame) == "anchor",
    )


def _read_vml_shape(
    element: Element, part_name: str, relationships: Mapping[str, Relationship], page_size: Size, is_in_template: bool
) -> Shape:
    style, size = vml.parse_style(element), vml.read_size(element)
    x, y = (
        _compute_center(
            style.get(f"mso-position-{axis}", ""),
            parse_length(style.get(f"margin-{edge}", "")),
            style.get(f"mso-position-{axis}-relative", ""),
            length,
            page_length,
        )
        for axis, edge, length, page_length in zip(
            ("horizontal", "vertical"), ("left", "top"), size, page_size, strict=True
        )
    )
    rotation = parse_number(style.get("rotation", ""))
    return Shape(
        part_name=part_name,
        element=element,
        page_numbers=(1,),
        box=compute_page_box((x, y), size, rotation, page_size),
        appearance=vml.read_appearance(element, relationships),
        name=element.get("id", ""),
        rotation=rotation,
        is_in_template=is_in_template,
        is_floating=style.get("position") == "absolute",
    )


def _compute_center(alignment: str, offset: float, relative_to: str, length: float, page_length: float) -> float:
    """Estimate a shape's center on one axis, in points. Any origin but the page is taken to be the margin."""
    margin = 0 if relative_to == "page" else DEFAULT_MARGIN_POINTS
    if alignment in ALIGNMENT_FRACTIONS:
        offset = ALIGNMENT_FRACTIONS[alignment] * (page_length - 2 * margin - length)
    return margin + offset + length / 2
