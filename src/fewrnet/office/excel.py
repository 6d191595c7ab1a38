"""XLSX: header and footer pictures, sheet backgrounds, and the shapes over the cells."""

import re
from collections.abc import Iterator

from fewrnet.geometry import UNIT_BOX
from fewrnet.office import vml
from fewrnet.office.drawingml import list_drawing_shapes
from fewrnet.office.elements import get_local_name
from fewrnet.office.opc import OpcDocument, find_related_parts, find_relationship_ids, read_relationships
from fewrnet.office.package import Package
from fewrnet.office.shapes import DEFAULT_PAGE_SIZE, Appearance, Shape, compute_page_box

# A header picture's ID gives its section, header or footer, and page type, as in "CH" or "LFFIRST".
HEADER_IMAGE_ID = re.compile(r"([LCR])([HF])(FIRST|EVEN|)")
HEADER_CODE = re.compile(r'&(?:"[^"]*"|.)', re.DOTALL)
SECTION_FRACTIONS = {"L": 0, "C": 0.5, "R": 1}
HEADER_MARGIN_POINTS = 22
HEADER_LINE_POINTS = 14


class ExcelDocument(OpcDocument):
    """A workbook. Each sheet is a page. A sheet's cells are parsed only if its page setup has a picture."""

    def __init__(self, package: Package, main_part: str) -> None:
        super().__init__(package, main_part)
        relationships, sheets = read_relationships(package, main_part), package.read_xml(main_part).iter("{*}sheet")
        keys = (key for sheet in sheets for key in find_relationship_ids(sheet))
        self._sheet_parts = [relationships[key].target for key in keys if key in relationships]
        self.page_count = len(self._sheet_parts)

    def list_shapes(self) -> list[Shape]:
        """Return the shapes that have text or an embedded image."""
        shapes: list[Shape] = []
        for page_number, sheet_part in enumerate(self._sheet_parts, 1):
            shapes += self._list_backgrounds(sheet_part, page_number)
            shapes += self._list_header_images(sheet_part, page_number)
            for part_name in find_related_parts(self.package, sheet_part, "drawing"):
                root, relationships = self.package.read_xml(part_name), read_relationships(self.package, part_name)
                shapes += list_drawing_shapes(root, part_name, relationships, (page_number,), DEFAULT_PAGE_SIZE)
        return [shape for shape in shapes if shape.appearance.text or shape.appearance.image_part]

    def delete_shape(self, shape: Shape) -> None:
        """Delete a shape with its cell anchor, or a header picture with its `&G` code."""
        parent = shape.element.getparent()
        is_anchored = parent is not None and get_local_name(parent).endswith("Anchor")
        self.delete_element(shape.part_name, parent if is_anchored and parent is not None else shape.element)
        if shape.element.tag not in vml.SHAPE_TAGS:
            return
        sheet_part = self._sheet_parts[shape.page_numbers[0] - 1]
        sheet = self.package.read_xml(sheet_part)
        if (header := sheet.find(_get_header_path(shape.name))) is not None and header.text:
            for code in reversed(_find_image_codes(header.text, shape.name[0])):
                header.text = header.text[: code.start()] + header.text[code.end() :]
            self.package.mark_modified(sheet_part)
        if next(self.package.read_xml(shape.part_name).iter(*vml.SHAPE_TAGS), None) is None:
            for reference in sheet.findall("{*}legacyDrawingHF"):
                self.delete_element(sheet_part, reference)

    def _list_backgrounds(self, sheet_part: str, page_number: int) -> Iterator[Shape]:
        if not find_related_parts(self.package, sheet_part, "image"):
            return
        relationships = read_relationships(self.package, sheet_part)
        for element in self.package.read_xml(sheet_part).iterfind("{*}picture"):
            for key in relationships.keys() & find_relationship_ids(element):
                yield Shape(
                    part_name=sheet_part,
                    element=element,
                    page_numbers=(page_number,),
                    box=UNIT_BOX,
                    appearance=Appearance(image_part=relationships[key].target),
                    is_in_template=True,
                    is_sheet_setup=True,
                )

    def _list_header_images(self, sheet_part: str, page_number: int) -> Iterator[Shape]:
        if not any(
            read_relationships(self.package, part_name)  # Comments are VML too, but have no images.
            for part_name in find_related_parts(self.package, sheet_part, "vmlDrawing")
        ):
            return
        sheet, relationships = self.package.read_xml(sheet_part), read_relationships(self.package, sheet_part)
        keys = [key for reference in sheet.iterfind("{*}legacyDrawingHF") for key in find_relationship_ids(reference)]
        for part_name in (relationships[key].target for key in keys if key in relationships):
            for element in self.package.read_xml(part_name).iter(*vml.SHAPE_TAGS):
                if HEADER_IMAGE_ID.fullmatch(name := element.get("id", "")):
                    size, header_text = vml.read_size(element), sheet.findtext(_get_header_path(name), "")
                    yield Shape(
                        part_name=part_name,
                        element=element,
                        page_numbers=(page_number,),
                        box=compute_page_box(_estimate_center(name, size, header_text), size, 0, DEFAULT_PAGE_SIZE),
                        appearance=vml.read_appearance(element, read_relationships(self.package, part_name)),
                        name=name,
                        is_in_template=True,
                        is_sheet_setup=True,
                    )


def _get_header_path(image_id: str) -> str:
    page_type = image_id[2:].lower() or "odd"
    return f"{{*}}headerFooter/{{*}}{page_type}{'Header' if image_id[1] == 'H' else 'Footer'}"


def _find_image_codes(header_text: str, section: str) -> list[re.Match[str]]:
    """Return the `&G` codes in the section L, C or R. Text before any section code is in the center."""
    current_section, image_codes = "C", []
    for code in HEADER_CODE.finditer(header_text):
        if code[0][1] in SECTION_FRACTIONS:
            current_section = code[0][1]
        elif code[0] == "&G" and current_section == section:
            image_codes.append(code)
    return image_codes


def _estimate_center(image_id: str, size: tuple[float, float], header_text: str) -> tuple[float, float]:
    """Return the position in points. Authors move a watermark toward the middle of the page with blank lines."""
    (width, height), (page_width, page_height) = size, DEFAULT_PAGE_SIZE
    distance = HEADER_MARGIN_POINTS + header_text.count("\n") * HEADER_LINE_POINTS + height / 2
    x = width / 2 + SECTION_FRACTIONS[image_id[0]] * (page_width - width)
    return x, distance if image_id[1] == "H" else page_height - distance
