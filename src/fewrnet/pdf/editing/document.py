"""Applies page edits to a document, and saves it without the objects that only the marks used."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pikepdf
from pikepdf import Array, Dictionary, Object

from fewrnet.pdf.content.elements import ContentElement
from fewrnet.pdf.content.layers import get_layer_ids
from fewrnet.pdf.detection.candidate import Candidate
from fewrnet.pdf.document import index_pages, remove_c2pa_manifests, save_document
from fewrnet.pdf.editing.content import ContentEditor
from fewrnet.pdf.editing.private_data import PRIVATE_DATA_NOTE, remove_private_data
from fewrnet.pdf.editing.resources import find_appearance_ids, remove_unused_resources
from fewrnet.pdf.editing.structure import StructureEditor
from fewrnet.pdf.editing.verification import describe_encoding
from fewrnet.pdf.objects import DIRECT_OBJECT_ID, ObjectId, get_entry, get_items, get_name

REQUIRED_ANNOTATION_KEYS = {"/Type", "/Subtype", "/Rect"}
C2PA_NOTE = "the C2PA manifest was removed, because it no longer matches the content"


class DocumentEditor:
    """Edits an open document in memory. Each page can be edited once.

    Attributes:
        edited_pages: The marks that were removed from each edited page, by page number.
        scan_encodings: The result of `describe_encoding` for each page whose images were replaced.
    """

    def __init__(self, pdf: pikepdf.Pdf) -> None:
        self._pdf, self._pages, self._content_editor = pdf, index_pages(pdf), ContentEditor(pdf)
        self._removed_annotations: list[Object] = []
        self._released_layer_ids: set[ObjectId] = set()
        self.edited_pages: dict[int, Sequence[Candidate]] = {}
        self.scan_encodings: dict[int, str | None] = {}

    def edit_page(
        self, page_number: int, marks: Sequence[Candidate], new_images: Mapping[ContentElement, Object]
    ) -> None:
        """Remove `marks` from a page, and substitute `new_images` for the images of the given elements."""
        page = self._pages[page_number]
        elements = [element for mark in marks for element in mark.elements]
        memberships = [membership for element in elements for membership in element.layer_memberships]
        for key, value in self._content_editor.create_page_entries(elements, new_images).items():
            page[key] = value
        if indices := {index for mark in marks for index in mark.annotation_indices}:
            removed_annotations = _remove_annotations(page, indices)
            self._removed_annotations += removed_annotations
            memberships += [annotation.get("/OC") for annotation in removed_annotations]
        self._released_layer_ids |= get_layer_ids(memberships)
        if "/Thumb" in page:  # The thumbnail shows the mark.
            del page["/Thumb"]
        self.edited_pages[page_number] = marks
        if new_images:
            self.scan_encodings[page_number] = describe_encoding(new_images)

    def save(self, output_path: Path) -> list[str]:
        """Delete the other copies of the marks, write the document, and return notes on what was dropped."""
        kept_annotation_ids = {
            annotation.objgen
            for page in self._pages.values()
            for annotation in get_items(page, "/Annots")
            if isinstance(annotation, Object)
        }
        editor = self._content_editor
        released_ids = editor.released_ids | find_appearance_ids(self._removed_annotations)
        # The structure tree or a reply may still refer to a removed annotation, which keeps it in the file.
        for annotation in self._removed_annotations:
            if annotation.objgen not in kept_annotation_ids:
                for key in set(annotation.keys()) - REQUIRED_ANNOTATION_KEYS:
                    del annotation[key]
        layer_ids = self._released_layer_ids - {DIRECT_OBJECT_ID}
        emptied_ids, content_owners = remove_unused_resources(self._pdf, released_ids, layer_ids)
        annotation_ids = {annotation.objgen for annotation in self._removed_annotations} - kept_annotation_ids
        replacements = {old_id: new for old_id, new in editor.replacements.items() if old_id in emptied_ids}
        StructureEditor(editor.emptied_tags, emptied_ids | annotation_ids, replacements).update_tree(self._pdf)
        notes = [PRIVATE_DATA_NOTE] if remove_private_data(self._pdf, content_owners) else []
        notes += [C2PA_NOTE] if remove_c2pa_manifests(self._pdf) else []
        save_document(self._pdf, output_path)
        return notes


def _remove_annotations(page: Object, indices: set[int]) -> list[Object]:
    """Remove the annotations at `indices` and their pop-ups from `page`, and return them."""
    annotations = get_items(page, "/Annots")
    parent_ids = {annotations[index].objgen for index in indices} - {DIRECT_OBJECT_ID}
    kept: list[Object] = []
    removed: list[Object] = []
    for index, annotation in enumerate(annotations):
        parent = get_entry(annotation, "/Parent") if get_name(annotation, "/Subtype") == "/Popup" else None
        is_removed = index in indices or (isinstance(parent, Dictionary) and parent.objgen in parent_ids)
        (removed if is_removed else kept).append(annotation)
    page.Annots = Array(kept)
    return removed
