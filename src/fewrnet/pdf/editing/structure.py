"""Updates the structure tree of a tagged PDF after an edit, so that it neither describes nor retains a mark."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

import pikepdf
from pikepdf import Dictionary, Object, as_int

from fewrnet.pdf.objects import DIRECT_OBJECT_ID, ObjectId, get_entry, get_items

DESCRIPTION_KEYS = ("/Alt", "/ActualText", "/E", "/T")
MAX_TREE_DEPTH = 200


@dataclass
class StructureEditor:
    """Applies the consequences of content edits to a structure tree.

    Attributes:
        emptied_tags: The marked content that no longer paints anything: the ID of its page or form, and its MCID.
        removed_ids: The removed annotations and XObjects.
        replacements: The new XObject for each one that was replaced on all pages.
    """

    emptied_tags: Set[tuple[ObjectId, int]]
    removed_ids: Set[ObjectId]
    replacements: Mapping[ObjectId, Object]
    _visited_ids: set[ObjectId] = field(default_factory=set)

    def update_tree(self, pdf: pikepdf.Pdf) -> None:
        """Redirect references to replaced XObjects, and delete the descriptions of elements with no content left."""
        if self.emptied_tags or self.removed_ids:
            self._update_node(pdf.Root.get("/StructTreeRoot"), DIRECT_OBJECT_ID, MAX_TREE_DEPTH)

    def _update_node(self, node: object, page_id: ObjectId, max_depth: int) -> bool:
        """Update `node` and its descendants, and return whether all of its content was removed."""
        if not isinstance(node, Dictionary):
            return (page_id, as_int(node)) in self.emptied_tags
        if not max_depth or (node.is_indirect and node.objgen in self._visited_ids):
            return False
        self._visited_ids.add(node.objgen)
        page_id = _get_id(node, "/Pg") or page_id
        target_id = _get_id(node, "/Obj") or _get_id(node, "/Stm")
        if target_id and target_id in self.replacements:
            node["/Obj" if "/Obj" in node else "/Stm"] = self.replacements[target_id]
        elif target_id in self.removed_ids:
            return True
        if "/MCID" in node:
            return (target_id or page_id, node.get_int("/MCID")) in self.emptied_tags
        results = [self._update_node(child, page_id, max_depth - 1) for child in get_items(node, "/K")]
        is_emptied = bool(results) and all(results)
        for key in DESCRIPTION_KEYS if is_emptied else ():
            if key in node:
                del node[key]
        return is_emptied


def _get_id(node: Object, key: str) -> ObjectId | None:
    return value.objgen if isinstance(value := get_entry(node, key), Object) else None
