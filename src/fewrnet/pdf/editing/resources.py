"""Deletes unused entries from resource dictionaries, so that saving omits their objects."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import pikepdf
from pikepdf import Array, Dictionary, Name, Object, Stream

from fewrnet.pdf.content.layers import get_layer_ids
from fewrnet.pdf.content.streams import get_resources, read_content
from fewrnet.pdf.content.tokenizer import find_all_names
from fewrnet.pdf.image_codec import get_image_mask
from fewrnet.pdf.objects import ObjectId, get_dictionary, get_entry, get_items, get_name

RESOURCE_CATEGORIES = ("/XObject", "/Font", "/Pattern", "/Shading", "/Properties", "/ExtGState")
MAX_LAYER_TREE_DEPTH = 8


@dataclass
class _ResourceUsage:
    """A resource dictionary, and the pages, forms, patterns and Type 3 fonts whose content refers to it."""

    resources: Object
    owners: list[Object] = field(default_factory=list)


def remove_unused_resources(
    pdf: pikepdf.Pdf, released_ids: set[ObjectId], released_layer_ids: set[ObjectId]
) -> tuple[set[ObjectId], list[Object]]:
    """Delete those of the given resources and optional content groups that no content in `pdf` still uses.

    An unused XObject or pattern is also emptied, because any other dictionary in the file may still refer to it.

    Returns:
        The IDs of the emptied streams, and the pages, forms, patterns and Type 3 fonts that remain.
    """
    while True:
        usages = _collect_usages(pdf)
        unused_entries, used_ids = _find_unused_entries(usages, released_ids)
        # An unused form still names its own resources, so such forms are deleted first and the search is repeated.
        owner_ids = {owner.objgen for usage in usages for owner in usage.owners}
        unused_form_ids = owner_ids & unused_entries.keys()
        for object_id in unused_form_ids or unused_entries:
            for dictionary, key in unused_entries[object_id]:
                if key in dictionary:
                    del dictionary[key]
        if not unused_form_ids:
            break
    # A remaining owner is the appearance of an annotation or the group of a soft mask.
    unused_ids = released_ids - used_ids - owner_ids - _find_mask_ids(usages)
    emptied_ids = {object_id for object_id in unused_ids if _empty_stream(pdf.get_object(object_id))}
    if released_layer_ids and (unused_layer_ids := released_layer_ids - _find_used_layers(usages)):
        _remove_references(pdf.Root.get("/OCProperties"), unused_layer_ids, MAX_LAYER_TREE_DEPTH)
        if "/OCProperties" in pdf.Root and not get_items(pdf.Root, "/OCProperties", "/OCGs"):
            del pdf.Root["/OCProperties"]
    return emptied_ids, [owner for usage in usages for owner in usage.owners]


def find_appearance_ids(annotations: Iterable[Object]) -> set[ObjectId]:
    """Return the IDs of the forms and images that the appearances of `annotations` consist of."""
    stream_ids: set[ObjectId] = set()
    pending = [appearance for annotation in annotations for appearance in _get_appearances(annotation)]
    while pending:
        if isinstance(stream := pending.pop(), Stream) and stream.objgen not in stream_ids:
            stream_ids.add(stream.objgen)
            pending += get_dictionary(stream, "/Resources", "/XObject").values()
    return stream_ids


def _get_appearances(annotation: Object) -> list[object]:
    appearances: list[object] = list(get_dictionary(annotation, "/MK").values())  # The icons of a button.
    for appearance in get_dictionary(annotation, "/AP").values():
        appearances += appearance.values() if isinstance(appearance, Dictionary) else [appearance]
    return appearances


def _empty_stream(stream: Object) -> bool:
    """Turn `stream` into an empty form, and return whether it is a stream."""
    if not isinstance(stream, Stream):
        return False
    stream.write(b"")
    for key in set(stream.keys()) - {"/Length"}:
        del stream[key]
    stream.Subtype, stream.BBox = Name.Form, Array([0, 0, 0, 0])
    return True


def _find_mask_ids(usages: list[_ResourceUsage]) -> set[ObjectId]:
    xobjects = (xobject for usage in usages for xobject in get_dictionary(usage.resources, "/XObject").values())
    return {mask.objgen for xobject in xobjects if (mask := get_image_mask(xobject)) is not None}


def _get_resource_id(resource: object) -> ObjectId | None:
    """Return the ID under which `resource` is released. For a graphics state, that is the ID of its soft mask group."""
    if isinstance(resource, Dictionary) and isinstance(group := get_entry(resource, "/SMask", "/G"), Stream):
        return group.objgen
    return resource.objgen if isinstance(resource, Object) else None


def _find_unused_entries(
    usages: list[_ResourceUsage], released_ids: set[ObjectId]
) -> tuple[dict[ObjectId, list[tuple[Object, str]]], set[ObjectId]]:
    """Return the dictionaries and keys that list each released object that no content names, and the used IDs."""
    used_ids: set[ObjectId] = set()
    entries_by_id: dict[ObjectId, list[tuple[Object, str]]] = defaultdict(list)
    for usage in usages:
        released_entries = [
            (dictionary, key, object_id)
            for dictionary in (get_dictionary(usage.resources, category) for category in RESOURCE_CATEGORIES)
            for key, value in dictionary.items()
            if (object_id := _get_resource_id(value)) and object_id in released_ids
        ]
        released_entries = [entry for entry in released_entries if entry[2] not in used_ids]  # One use is enough.
        names = {name for owner in usage.owners for name in _find_used_names(owner)} if released_entries else set()
        for dictionary, key, object_id in released_entries:
            entries_by_id[object_id].append((dictionary, key))
            if key.encode("utf-8", "surrogateescape") in names:
                used_ids.add(object_id)
    return {object_id: entries for object_id, entries in entries_by_id.items() if object_id not in used_ids}, used_ids


def _find_used_names(owner: Object) -> set[bytes]:
    parts = list(get_dictionary(owner, "/CharProcs").values()) if "/CharProcs" in owner else [owner]
    contents = (read_content(part) for part in parts if isinstance(part, Stream | Dictionary))
    return {name for content in contents for name in find_all_names(content)}


def _find_used_layers(usages: list[_ResourceUsage]) -> set[ObjectId]:
    memberships: list[Object | None] = []
    for usage in usages:
        members = list(get_dictionary(usage.resources, "/XObject").values())
        members += [annotation for owner in usage.owners for annotation in get_items(owner, "/Annots")]
        memberships += get_dictionary(usage.resources, "/Properties").values()
        memberships += (get_entry(member, "/OC") for member in members)
    return get_layer_ids(memberships)


def _collect_usages(pdf: pikepdf.Pdf) -> list[_ResourceUsage]:
    usages: dict[object, _ResourceUsage] = {}
    visited = set()
    pending: list[tuple[object, Object]] = [(page.obj, Dictionary()) for page in pdf.pages]
    while pending:
        owner, inherited_resources = pending.pop()
        if not isinstance(owner, Stream | Dictionary) or get_name(owner, "/Subtype") == "/Image":
            continue
        resources = get_resources(owner, inherited_resources)
        key = resources.objgen if resources.is_indirect else (owner.objgen, resources.unparse())
        if (owner.objgen, key) in visited:
            continue
        visited.add((owner.objgen, key))
        children = [] if key in usages else _get_content_owners(resources)
        usages.setdefault(key, _ResourceUsage(resources)).owners.append(owner)
        for annotation in get_items(owner, "/Annots"):
            children += _get_appearances(annotation)
        pending += [(child, resources) for child in children]
    return list(usages.values())


def _get_content_owners(resources: Object) -> list[object]:
    """Return the entries of `resources` that may have content of their own."""
    xobjects, patterns, fonts, states = (
        get_dictionary(resources, category).values() for category in ("/XObject", "/Pattern", "/Font", "/ExtGState")
    )
    return [
        *(value for value in (*xobjects, *patterns) if isinstance(value, Stream)),
        *(font for font in fonts if get_entry(font, "/CharProcs") is not None),
        *(get_entry(state, "/SMask", "/G") for state in states),
    ]


def _remove_references(container: object, object_ids: set[ObjectId], max_depth: int) -> None:
    """Delete the objects in `object_ids` from each array in `container`, recursively."""
    if isinstance(container, Array):
        for index in reversed(range(len(container))):
            if isinstance(container[index], Object) and container[index].objgen in object_ids:
                del container[index]
    if max_depth and isinstance(container, Array | Dictionary):
        for child in get_items(container) if isinstance(container, Array) else container.values():
            _remove_references(child, object_ids, max_depth - 1)
