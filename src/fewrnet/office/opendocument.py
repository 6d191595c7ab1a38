"""ODT and ODP: the shapes in the body, in headers and on master pages."""

import cmath
import math
import posixpath
import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from lxml import etree

from fewrnet.errors import UnsupportedError
from fewrnet.formats.xmp import NOTE
from fewrnet.geometry import UNIT_BOX, Box
from fewrnet.office.elements import get_attribute, has_ancestor, parse_length, parse_number, remove_element
from fewrnet.office.opendocument_styles import StyleSheet
from fewrnet.office.package import ENCRYPTED_MESSAGE, Element, Package
from fewrnet.office.shapes import (
    DEFAULT_PAGE_SIZE,
    Appearance,
    OfficeDocument,
    Shape,
    Size,
    compute_page_box,
    parse_gray_level,
)

CONTENT_PART, STYLES_PART, META_PART = "content.xml", "styles.xml", "meta.xml"
MANIFEST_PART = "META-INF/manifest.xml"
SIGNATURES_PART = "META-INF/documentsignatures.xml"
THUMBNAIL_PART = "Thumbnails/thumbnail.png"
VERSION_PART_PREFIXES = ("Versions/", "VersionList.xml")
VERSIONS_NOTE = "the document's saved versions were dropped, because they may still hold the mark"
META_NAMESPACE = "urn:oasis:names:tc:opendocument:xmlns:meta:1.0"
HREF_ATTRIBUTE = "{http://www.w3.org/1999/xlink}href"
TRANSFORM_PATTERN = re.compile(r"(rotate|translate)\s*\(([^)]*)\)")
MANIFEST_ENTRY = re.compile(rb'<\w+:file-entry\s[^<>]*?full-path="([^"<>]*)"[^<>]*/>')
MIN_WASHOUT_LUMINANCE = 0.4


class OpenDocument(OfficeDocument):
    """A presentation, in which each slide is a page, or a text document, which counts as one page."""

    def __init__(self, package: Package) -> None:
        super().__init__(package)
        # The manifest is not parsed, because some that LibreOffice accepts do not declare their namespace.
        self._manifest = package.read_bytes(MANIFEST_PART)
        if b":encryption-data" in self._manifest:
            raise UnsupportedError(ENCRYPTED_MESSAGE)
        self._content = package.read_xml(CONTENT_PART if CONTENT_PART in package else STYLES_PART)
        self._styles = package.read_xml(STYLES_PART if STYLES_PART in package else CONTENT_PART)
        self._slides = self._content.findall("{*}body/{*}presentation/{*}page")
        self._released_parts: set[str] = set()
        self.page_count = max(1, len(self._slides))

    @property
    def is_signed(self) -> bool:
        """Whether the package has a digital signature."""
        return SIGNATURES_PART in self.package and len(self.package.read_xml(SIGNATURES_PART)) > 0

    def list_shapes(self) -> list[Shape]:
        """Return the shapes that have text or an embedded image."""
        master_styles, content_styles = (
            StyleSheet([self._styles.find("{*}styles"), root.find("{*}automatic-styles")])
            for root in (self._styles, self._content)
        )
        shapes: list[Shape] = []
        page_sizes = {}
        for master in self._styles.iterfind("{*}master-styles/{*}master-page"):
            name = get_attribute(master, "name")
            page_sizes[name] = _read_page_size(master, master_styles)
            slide_numbers = [
                number
                for number, slide in enumerate(self._slides, 1)
                if get_attribute(slide, "master-page-name") == name
            ]
            page_numbers = slide_numbers if self._slides else [1]
            shapes += self._list_page_shapes(master, STYLES_PART, master_styles, page_numbers, page_sizes[name])
        default_size = next(iter(page_sizes.values()), DEFAULT_PAGE_SIZE)
        for number, page in enumerate(self._slides or self._content.findall("{*}body"), 1):
            page_size = page_sizes.get(get_attribute(page, "master-page-name"), default_size)
            shapes += self._list_page_shapes(page, CONTENT_PART, content_styles, [number], page_size)
        return shapes

    def delete_shape(self, shape: Shape) -> None:
        """Delete a shape from `list_shapes`."""
        self._released_parts |= _find_referenced_parts(shape.element)
        remove_element(shape.element)
        self.package.mark_modified(shape.part_name)

    def replace_image(self, shape: Shape, content: bytes) -> None:
        """Replace the file of a picture from `list_shapes`."""
        assert shape.appearance.image_part
        self.package.write_part(shape.appearance.image_part, content)

    def finalize_package(self) -> list[str]:
        """Delete the other copies of the marks, record the change in the metadata, and return notes for the report."""
        used_parts = _find_referenced_parts(self._content) | _find_referenced_parts(self._styles)
        unused_parts = {name for name in self._released_parts - used_parts if name.startswith(("Pictures/", "media/"))}
        version_parts = {name for name in self.package.part_names if name.startswith(VERSION_PART_PREFIXES)}
        unused_parts |= {THUMBNAIL_PART, *version_parts}
        for part_name in unused_parts:
            self.package.delete_part(part_name)
        unused_paths = {part_name.encode() for part_name in unused_parts}
        manifest = MANIFEST_ENTRY.sub(lambda entry: b"" if entry[1] in unused_paths else entry[0], self._manifest)
        self.package.write_part(MANIFEST_PART, manifest)
        self._record_change()
        return [VERSIONS_NOTE] if version_parts else []

    def _record_change(self) -> None:
        if META_PART not in self.package or (meta := self.package.read_xml(META_PART).find("{*}meta")) is None:
            return
        for element in meta.findall("{*}user-defined"):
            if self.is_mark_property(get_attribute(element, "name"), element.text or ""):
                remove_element(element)
        if not any(get_attribute(element, "name") == "fewrnet" for element in meta.iterfind("{*}user-defined")):
            attributes = {f"{{{META_NAMESPACE}}}name": "fewrnet"}
            etree.SubElement(meta, f"{{{META_NAMESPACE}}}user-defined", attributes).text = NOTE
        self.package.mark_modified(META_PART)

    def _list_page_shapes(
        self, page: Element, part_name: str, styles: StyleSheet, page_numbers: Sequence[int], page_size: Size
    ) -> Iterator[Shape]:
        animated_ids = {get_attribute(element, "targetElement") for element in page.iterfind("{*}par//{*}*")} - {""}
        for element in page.iter("{*}custom-shape", "{*}frame"):
            if has_ancestor(element, "custom-shape", "notes") or element.find("{*}object") is not None:
                continue
            graphic = styles.resolve_properties([get_attribute(element, "style-name")], "graphic-properties")
            appearance = self._read_appearance(element, styles, graphic)
            is_floating = not (
                get_attribute(element, "anchor-type") == "as-char"
                or get_attribute(element, "class")
                or get_attribute(element, "id") in animated_ids
            )
            if appearance.image_part or (appearance.text and is_floating):
                box, rotation = _compute_geometry(element, graphic, page_size)
                yield Shape(
                    part_name=part_name,
                    element=element,
                    page_numbers=page_numbers,
                    box=box,
                    appearance=appearance,
                    name=get_attribute(element, "name"),
                    rotation=rotation,
                    is_in_template=part_name == STYLES_PART,
                    is_floating=is_floating,
                    image_frame=box if self._slides else UNIT_BOX,
                )

    def _read_appearance(self, element: Element, styles: StyleSheet, graphic: dict[str, str]) -> Appearance:
        paragraphs = ("".join(map(str, paragraph.itertext())) for paragraph in element.iter("{*}p", "{*}h"))
        if not (text := " ".join(" ".join(paragraphs).split())):
            image_part = _resolve_href(get_attribute(element.find("{*}image"), "href"))
            return Appearance(
                image_part=image_part if image_part in self.package else None,
                opacity=parse_number(graphic.get("image-opacity", ""), 1),
                is_washed_out=graphic.get("color-mode") == "watermark"
                or parse_number(graphic.get("luminance", "")) >= MIN_WASHOUT_LUMINANCE,
            )
        if get_attribute(element.find("{*}enhanced-geometry"), "text-path") == "true":  # Fontwork has the shape's fill.
            opacity, color = parse_number(graphic.get("opacity", ""), 1), graphic.get("fill-color", "")
            return Appearance(text=text, opacity=opacity, gray_level=parse_gray_level(color), font_size=math.inf)
        run_styles = [_read_run_style(run, element, styles) for run in _list_runs(element)]
        return Appearance.from_runs(text, run_styles)


def _list_runs(shape: Element) -> list[Element]:
    """Return the paragraphs and spans that directly contain text."""
    elements = shape.iter("{*}p", "{*}h", "{*}span")
    return [run for run in elements if any((text or "").strip() for text in (run.text, *(child.tail for child in run)))]


def _read_run_style(run: Element, shape: Element, styles: StyleSheet) -> Appearance:
    elements = [shape, *reversed(list(run.iterancestors("{*}p", "{*}h", "{*}span"))), run]
    properties = styles.resolve_properties((get_attribute(item, "style-name") for item in elements), "text-properties")
    return Appearance(
        opacity=parse_number(properties.get("opacity", ""), 1) or 1,  # LibreOffice writes 0% for the automatic color.
        gray_level=parse_gray_level(properties.get("color", "")),
        font_size=parse_length(properties.get("font-size", "")),
    )


def _read_page_size(master: Element, styles: StyleSheet) -> Size:
    layout = styles.resolve_properties([get_attribute(master, "page-layout-name")], "page-layout-properties")
    width = parse_length(layout.get("page-width", ""), DEFAULT_PAGE_SIZE[0])
    return width, parse_length(layout.get("page-height", ""), DEFAULT_PAGE_SIZE[1])


def _compute_geometry(element: Element, graphic: dict[str, str], page_size: Size) -> tuple[Box, float]:
    """Return the box, and the clockwise rotation in degrees. Points are complex numbers."""
    x, y, width, height = (parse_length(get_attribute(element, name)) for name in ("x", "y", "width", "height"))
    center, rotation = complex(x + width / 2, y + height / 2), 0.0
    for operation, arguments in TRANSFORM_PATTERN.findall(get_attribute(element, "transform")):
        if operation == "rotate":  # In radians, counterclockwise.
            center *= cmath.rect(1, -parse_number(arguments))
            rotation -= math.degrees(parse_number(arguments))
        else:
            center += complex(*map(parse_length, arguments.replace(",", " ").split()[:2]))
    x = page_size[0] / 2 if graphic.get("horizontal-pos") == "center" else center.real
    is_centered = graphic.get("vertical-pos") == "middle" and graphic.get("vertical-rel", "").startswith("page")
    y = page_size[1] / 2 if is_centered else center.imag
    return compute_page_box((x, y), (width, height), rotation, page_size), rotation


def _resolve_href(href: str) -> str:
    return posixpath.normpath(unquote(href))


def _find_referenced_parts(root: Element) -> set[str]:
    return {_resolve_href(href) for element in root.iter("{*}*") if (href := element.get(HREF_ATTRIBUTE))}
