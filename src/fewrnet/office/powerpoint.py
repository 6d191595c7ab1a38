"""PPTX: the shapes on slides, layouts and masters."""

from fewrnet.office.drawingml import list_drawing_shapes
from fewrnet.office.elements import EMU_PER_POINT, get_number
from fewrnet.office.opc import OpcDocument, find_related_parts, find_relationship_ids, read_relationships
from fewrnet.office.package import Package
from fewrnet.office.shapes import Shape

DEFAULT_SLIDE_SIZE_EMU = 9_144_000, 6_858_000


class PowerPointDocument(OpcDocument):
    """A presentation. Each slide is a page."""

    def __init__(self, package: Package, main_part: str) -> None:
        super().__init__(package, main_part)
        relationships, slide_ids = read_relationships(package, main_part), package.read_xml(main_part).iter("{*}sldId")
        keys = (key for slide_id in slide_ids for key in find_relationship_ids(slide_id))
        self._slide_parts = [relationships[key].target for key in keys if key in relationships]
        self.page_count = max(1, len(self._slide_parts))  # A template has masters but may have no slide.

    def list_shapes(self) -> list[Shape]:
        """Return the shapes that have text or an embedded image."""
        size_element = self.package.read_xml(self.main_part).find("{*}sldSz")
        width = get_number(size_element, "cx", DEFAULT_SLIDE_SIZE_EMU[0]) / EMU_PER_POINT
        height = get_number(size_element, "cy", DEFAULT_SLIDE_SIZE_EMU[1]) / EMU_PER_POINT
        slide_parts = set(self._slide_parts)
        return [
            shape
            for part_name, page_numbers in self._map_parts_to_pages().items()
            for shape in list_drawing_shapes(
                self.package.read_xml(part_name),
                part_name,
                read_relationships(self.package, part_name),
                page_numbers,
                (width, height),
                is_in_template=part_name not in slide_parts,
            )
        ]

    def _map_parts_to_pages(self) -> dict[str, list[int]]:
        """Return the slides that show the shapes of each master, layout and slide."""
        pages_by_part: dict[str, list[int]] = {}
        for master_part in find_related_parts(self.package, self.main_part, "slideMaster"):
            for part_name in (master_part, *find_related_parts(self.package, master_part, "slideLayout")):
                pages_by_part[part_name] = []
        for page_number, part_name in enumerate(self._slide_parts, 1):
            pages_by_part.setdefault(part_name, []).append(page_number)
            for kind in ("slideLayout", "slideMaster"):
                parent_parts = find_related_parts(self.package, part_name, kind)
                if not parent_parts or self.package.read_xml(part_name).get("showMasterSp") in ("0", "false"):
                    break
                part_name = parent_parts[0]
                pages_by_part.setdefault(part_name, []).append(page_number)
        return pages_by_part
