"""What DOCX, PPTX and XLSX share: the relationships and content types of the Open Packaging Conventions."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass
from urllib.parse import unquote

from lxml import etree

from fewrnet.formats.xmp import NOTE
from fewrnet.office.elements import get_number, remove_element
from fewrnet.office.package import Element, Package
from fewrnet.office.shapes import OfficeDocument, Shape

CONTENT_TYPES_PART = "[Content_Types].xml"
ROOT_PART = ""
CUSTOM_PROPERTIES_PART = "docProps/custom.xml"
CUSTOM_PROPERTIES_CONTENT_TYPE = "application/vnd.openxmlformats-officedocument.custom-properties+xml"
CUSTOM_PROPERTIES_FORMAT_ID = "{D5CDD505-2E9C-101B-9397-08002B2CF9AE}"
SCHEMA_PREFIX = "http://schemas.openxmlformats.org/officeDocument/2006/"
PROPERTY_NAME = "fewrnet"
RELATIONSHIP_IDS_XPATH = "descendant-or-self::*/@*[contains(namespace-uri(), '/relationships') or local-name()='relid']"


@dataclass(frozen=True)
class Relationship:
    """A reference from one part to another. `kind` is the last segment of its type, such as `image`."""

    kind: str
    target: str


def get_relationships_part(part_name: str) -> str:
    """Return the name of the part that lists the relationships of `part_name`."""
    directory, file_name = posixpath.split(part_name)
    return posixpath.join(directory, "_rels", f"{file_name}.rels")


def read_relationships(package: Package, part_name: str) -> dict[str, Relationship]:
    """Return the relationships of a part by ID. External and missing targets are omitted, and so never opened."""
    if (relationships_part := get_relationships_part(part_name)) not in package:
        return {}
    relationships = {}
    for element in package.read_xml(relationships_part).iterfind("{*}Relationship"):
        path = posixpath.join("/", posixpath.dirname(part_name), element.get("Target", ""))
        target = posixpath.normpath(path).lstrip("/")
        target = target if target in package else unquote(target)
        if element.get("TargetMode") != "External" and target in package:
            relationships[element.get("Id", "")] = Relationship(element.get("Type", "").rpartition("/")[2], target)
    return relationships


def find_related_parts(package: Package, part_name: str, *kinds: str) -> list[str]:
    """Return the distinct targets of a part's relationships that have one of `kinds`."""
    relationships = read_relationships(package, part_name).values()
    return list(dict.fromkeys(relationship.target for relationship in relationships if relationship.kind in kinds))


def find_relationship_ids(element: Element) -> list[str]:
    """Return the relationship IDs that `element` and its descendants use."""
    return [str(value) for value in element.xpath(RELATIONSHIP_IDS_XPATH)]  # type: ignore[union-attr]


class OpcDocument(OfficeDocument):
    """The base class of the Office Open XML documents."""

    def __init__(self, package: Package, main_part: str) -> None:
        super().__init__(package)
        self.main_part = main_part
        self._released_ids: dict[str, set[str]] = defaultdict(set)

    @property
    def is_signed(self) -> bool:
        """Whether the package has a digital signature."""
        origin_parts = find_related_parts(self.package, ROOT_PART, "origin")
        return any(find_related_parts(self.package, origin_part, "signature") for origin_part in origin_parts)

    def delete_shape(self, shape: Shape) -> None:
        """Delete a shape from `list_shapes`."""
        self.delete_element(shape.part_name, shape.element)

    def delete_element(self, part_name: str, element: Element) -> None:
        """Delete an element. `finalize_package` deletes the relationships that only it used."""
        self._released_ids[part_name].update(find_relationship_ids(element))
        remove_element(element)
        self.package.mark_modified(part_name)

    def replace_image(self, shape: Shape, content: bytes) -> None:
        """Replace a picture's file, and delete the original that Office keeps for undoing its picture effects."""
        assert shape.appearance.image_part
        self.package.write_part(shape.appearance.image_part, content)
        for extension in shape.element.findall(".//{*}ext/{*}imgProps/.."):
            self.delete_element(shape.part_name, extension)

    def finalize_package(self) -> list[str]:
        """Delete the other copies of the marks, record the change in the metadata, and return notes for the report."""
        reachable_before = self._find_reachable_parts()
        for part_name, released_ids in self._released_ids.items():
            used_ids = find_relationship_ids(self.package.read_xml(part_name))
            self._delete_relationships(part_name, released_ids.difference(used_ids))
        root_relationships = read_relationships(self.package, ROOT_PART).items()
        self._delete_relationships(ROOT_PART, {key for key, value in root_relationships if value.kind == "thumbnail"})
        unreachable_parts = reachable_before - self._find_reachable_parts()
        for part_name in unreachable_parts:
            self.package.delete_part(part_name)
            self.package.delete_part(get_relationships_part(part_name))
        for override in self.package.read_xml(CONTENT_TYPES_PART).findall("{*}Override"):
            if override.get("PartName", "").lstrip("/").lower() in unreachable_parts:
                self.delete_element(CONTENT_TYPES_PART, override)
        self._record_change()
        return []

    def _find_reachable_parts(self) -> set[str]:
        reachable_parts, pending_parts = set[str](), [ROOT_PART]
        while pending_parts:
            relationships = read_relationships(self.package, pending_parts.pop()).values()
            new_parts = {relationship.target.lower() for relationship in relationships} - reachable_parts
            reachable_parts |= new_parts
            pending_parts += new_parts
        return reachable_parts

    def _delete_relationships(self, part_name: str, relationship_ids: set[str]) -> None:
        if (relationships_part := get_relationships_part(part_name)) not in self.package:
            return
        for element in self.package.read_xml(relationships_part).findall("{*}Relationship"):
            if element.get("Id") in relationship_ids:
                remove_element(element)
                self.package.mark_modified(relationships_part)

    def _record_change(self) -> None:
        """Add a custom document property, which Office shows under Advanced Properties."""
        if existing_parts := find_related_parts(self.package, ROOT_PART, "custom-properties", "customProperties"):
            part_name, root = existing_parts[0], self.package.read_xml(existing_parts[0])
        else:
            part_name, root = CUSTOM_PROPERTIES_PART, self._create_custom_properties()
        for element in root.findall("{*}property"):
            if self.is_mark_property(element.get("name", ""), element.findtext("*", "")):
                self.delete_element(part_name, element)
        properties = root.findall("{*}property")
        if any(element.get("name") == PROPERTY_NAME for element in properties):
            return
        property_id = 1 + int(max((get_number(element, "pid") for element in properties), default=1))
        element = _append_child(root, "property", fmtid=CUSTOM_PROPERTIES_FORMAT_ID, pid=str(property_id))
        element.set("name", PROPERTY_NAME)
        value_namespace = root.nsmap.get("vt", f"{SCHEMA_PREFIX}docPropsVTypes")
        etree.SubElement(element, f"{{{value_namespace}}}lpwstr").text = NOTE
        self.package.write_part(part_name, root)

    def _create_custom_properties(self) -> Element:
        relationships_part, part_name = get_relationships_part(ROOT_PART), CUSTOM_PROPERTIES_PART
        relationships, content_types = map(self.package.read_xml, (relationships_part, CONTENT_TYPES_PART))
        relationship_type = f"{SCHEMA_PREFIX}relationships/custom-properties"
        _append_child(relationships, "Relationship", Id="rIdFewrnet", Type=relationship_type, Target=part_name)
        if content_types.find(f"{{*}}Override[@PartName='/{part_name}']") is None:
            _append_child(
                content_types, "Override", PartName=f"/{part_name}", ContentType=CUSTOM_PROPERTIES_CONTENT_TYPE
            )
        self.package.mark_modified(relationships_part)
        self.package.mark_modified(CONTENT_TYPES_PART)
        return etree.fromstring(
            f'<Properties xmlns="{SCHEMA_PREFIX}custom-properties" xmlns:vt="{SCHEMA_PREFIX}docPropsVTypes"/>'
        )


def _append_child(parent: Element, local_name: str, **attributes: str) -> Element:
    return etree.SubElement(parent, etree.QName(etree.QName(parent).namespace, local_name).text, attributes)
