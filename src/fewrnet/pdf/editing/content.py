"""Removes elements from content streams, and preserves the graphics state that their operators set.

Streams and resource dictionaries can be shared between pages, so they are never modified. Each one that differs is a
new object.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import imagecodecs
import pikepdf
from pikepdf import Array, Dictionary, Name, Object, as_int

from fewrnet.pdf.content.elements import ContentElement, ContentScope, StateOperator
from fewrnet.pdf.content.fonts import UNITS_PER_EM
from fewrnet.pdf.content.streams import decode_content_streams, get_content_streams, is_form, read_content
from fewrnet.pdf.content.tokenizer import Operator, find_all_names, parse_names, parse_numbers, parse_text_operands
from fewrnet.pdf.editing.private_data import get_labels
from fewrnet.pdf.objects import ObjectId, create_dictionary, get_dictionary, get_entry

MAX_COPIED_RESOURCE_COUNT = 50
ENCODING_KEYS = ("/Length", "/Filter", "/DecodeParms", "/DL")
LABEL_KEYS = ("/Private", "/LastModified")
MCID_ENTRY = re.compile(rb"/MCID\s*(\d{1,9})")


@dataclass
class _ScopeEdits:
    """The replacements by byte range, and the new resources by category and name, for one scope."""

    replacements: dict[tuple[int, int], bytes] = field(default_factory=dict)
    new_resources: dict[tuple[str, str], Object] = field(default_factory=dict)

    def replace_operator(self, operator: Operator, replacement: bytes = b"") -> None:
        self.replacements[operator.start, operator.end] = b" %b " % replacement

    def replace_resource(self, operator: Operator, category: str, resource: Object) -> None:
        new_name = f"/Clean{resource.objgen[0]}"
        self.new_resources[category, new_name] = resource
        if operator.name == b"ID":  # An inline image becomes an XObject.
            self.replace_operator(operator, new_name.encode() + b" Do")
            return
        old_name = parse_names(operator.operands)[-1]
        operands = new_name.encode().join(operator.operands.rsplit(old_name, 1))
        self.replace_operator(operator, operands + b" " + operator.name)


class ContentEditor:
    """Creates edited content for the pages of one document.

    Attributes:
        released_ids: The resources that may have lost their last use.
        replacements: The new image or form for each one that was replaced.
        emptied_tags: The marked content that no longer paints anything: the ID of its page or form, and its MCID.
    """

    def __init__(self, pdf: pikepdf.Pdf) -> None:
        self._pdf = pdf
        self._created_streams: dict[tuple[object, ...], Object] = {}  # Keeps shared streams shared after the edit.
        self.released_ids: set[ObjectId] = set()
        self.replacements: dict[ObjectId, Object] = {}
        self.emptied_tags: set[tuple[ObjectId, int]] = set()

    def create_page_entries(
        self, removed_elements: Iterable[ContentElement], new_images: Mapping[ContentElement, Object]
    ) -> dict[str, Object]:
        """Return the new /Contents and /Resources of a page, or an empty dictionary if nothing changes.

        Args:
            removed_elements: The elements to remove.
            new_images: The image XObject to substitute for each given element. All elements must come from the same
                `PageContent`.
        """
        edits: dict[ContentScope, _ScopeEdits] = defaultdict(_ScopeEdits)
        elements = {(element.index, element.fragment): element for element in removed_elements}
        fragments_by_index = defaultdict(list)
        for (index, fragment), element in elements.items():
            if fragment and (index, None) not in elements:
                fragments_by_index[index].append(element)
        for fragments in fragments_by_index.values():
            edits[fragments[0].scope].replace_operator(fragments[0].operator, _format_remaining_text(fragments))
        self._remove_elements({element for element in elements.values() if not element.fragment}, edits)
        for element, image in new_images.items():
            edits[element.scope].replace_resource(element.operator, "/XObject", image)
            for operator in element.construction_operators:
                edits[element.scope].replace_operator(operator)
            self._record_replacement(element.resource, image)
        while edits:
            scope = max(edits, key=lambda scope: len(scope.chain))  # Innermost first: a new form changes its caller.
            scope_edits = edits.pop(scope)
            if scope.parent is None or scope.call is None:
                contents = Array(self._rewrite_page_streams(scope, scope_edits))
                return {"/Contents": contents, "/Resources": _create_resources(scope, scope_edits)}
            new_form = self._rewrite_form(scope, scope_edits)
            edits[scope.parent].replace_resource(scope.call, scope.category, new_form)
            self._record_replacement(scope.owner, new_form)
        return {}

    def _remove_elements(self, elements: set[ContentElement], edits: dict[ContentScope, _ScopeEdits]) -> None:
        removed_counts = Counter(scope for element in elements for scope in element.scope.chain)
        emptied_forms = {
            scope
            for scope, count in removed_counts.items()
            if count == scope.element_count and scope.category == "/XObject" and scope.call
        }
        removed_indices = {element.index for element in elements}
        spacer_indices: set[int] = set()  # Removed runs that a kept run follows, so their advance must be preserved.
        for element in sorted(elements, key=lambda element: -element.index):
            self._release_resources(element.resource)
            form = next((scope for scope in element.scope.chain if scope in emptied_forms), None)
            if form and form.parent and form.call:
                edits[form.parent].replace_operator(form.call)
                self._release_resources(*(scope.owner for scope in element.scope.chain[1:]))
                continue
            next_index = element.next_run_index
            if next_index is not None and (next_index not in removed_indices or next_index in spacer_indices):
                spacer_indices.add(element.index)
            side_effects = _format_side_effects(element, keep_advance=element.index in spacer_indices)
            edits[element.scope].replace_operator(element.operator, side_effects)
            for operator in () if element.is_clipping_path else element.construction_operators:
                edits[element.scope].replace_operator(operator)
        self._remove_state_operators(elements, emptied_forms, edits, keep_fonts=bool(spacer_indices))

    def _remove_state_operators(
        self,
        elements: set[ContentElement],
        emptied_forms: set[ContentScope],
        edits: dict[ContentScope, _ScopeEdits],
        keep_fonts: bool,
    ) -> None:
        """Remove the state operators that only `elements` use."""
        removed_calls: set[tuple[ContentScope | None, Operator | None]] = set()
        use_counts = Counter(state_operator for element in elements for state_operator in element.state_operators)
        for state_operator, use_count in use_counts.items():
            scope, operator = state_operator.scope, state_operator.operator
            self._release_resources(state_operator.resource)
            if use_count < state_operator.use_count or (keep_fonts and operator.name == b"Tf"):
                continue
            if (mcid := _get_mcid(state_operator)) is not None:
                self.emptied_tags.add((scope.owner.objgen, mcid))
            if operator.name == b"gs":
                self._release_resources(get_entry(state_operator.resource, "/SMask", "/G"))
            if emptied_forms.isdisjoint(scope.chain):
                self._neutralize_operator(state_operator, mcid, edits[scope])
                removed_calls.add((scope, operator))
        for scope in list(edits):  # A pattern that is no longer selected needs no edits of its own.
            if any((ancestor.parent, ancestor.call) in removed_calls for ancestor in scope.chain):
                del edits[scope]

    def _neutralize_operator(self, state_operator: StateOperator, mcid: int | None, edits: _ScopeEdits) -> None:
        """Replace an unused operator with one that has its other effects, but does not refer to the mark."""
        operator = state_operator.operator
        if operator.name == b"gs" and state_operator.resource is not None:
            parameters = create_dictionary(dict(state_operator.resource.items()) | {"/SMask": Name("/None")})
            edits.replace_resource(operator, "/ExtGState", self._pdf.make_indirect(parameters))
        elif mcid is not None:  # The structure tree refers to the MCID.
            tag = [*parse_names(operator.operands), b"/Span"][0]
            edits.replace_operator(operator, b"%b <</MCID %d>> BDC" % (tag, mcid))
        else:  # Deleting `scn` keeps the pattern color space, which later operators may rely on.
            edits.replace_operator(operator, b"/Artifact BMC" if operator.name == b"BDC" else b"")

    def _record_replacement(self, old: Object | None, new: Object) -> None:
        self._release_resources(old)
        if old is not None:
            self.replacements[old.objgen] = new

    def _release_resources(self, *resources: Object | None) -> None:
        self.released_ids.update(
            resource.objgen for resource in resources if isinstance(resource, Object) and resource.is_indirect
        )

    def _rewrite_page_streams(self, scope: ContentScope, edits: _ScopeEdits) -> Iterator[Object]:
        offset = 0
        for stream, data in zip(get_content_streams(scope.owner), decode_content_streams(scope.owner), strict=True):
            edited_data = _apply_replacements(data, offset, edits.replacements)
            yield stream if edited_data == data else self._create_stream(edited_data, {}, ())
            offset += len(data) + 1

    def _rewrite_form(self, scope: ContentScope, edits: _ScopeEdits) -> Object:
        entries = {key: value for key, value in scope.owner.items() if key not in ENCODING_KEYS}
        if "/PieceInfo" in entries:  # Acrobat's /DocSettings, beside a label, holds the text of the form.
            labels = get_labels(scope.owner).items()
            entries["/PieceInfo"] = create_dictionary(
                dict(get_dictionary(scope.owner, "/PieceInfo").items())
                | {key: Dictionary({name: data[name] for name in LABEL_KEYS if name in data}) for key, data in labels}
            )
        data = _apply_replacements(read_content(scope.owner), 0, edits.replacements)
        origin_key = scope.owner.objgen, None if "/Resources" in scope.owner else scope.resources.unparse()
        return self._create_stream(data, entries | {"/Resources": _create_resources(scope, edits)}, origin_key)

    def _create_stream(self, data: bytes, entries: dict[str, Object], origin_key: tuple[object, ...]) -> Object:
        key = *origin_key, hashlib.sha256(data).digest()
        if key not in self._created_streams:
            dictionary = create_dictionary(entries | {"/Filter": Name.FlateDecode})
            self._created_streams[key] = self._pdf.make_stream(bytes(imagecodecs.deflate_encode(data)), dictionary)
        return self._created_streams[key]


def _get_mcid(state_operator: StateOperator) -> int | None:
    if match := MCID_ENTRY.search(state_operator.operator.operands):
        return int(match[1])
    return as_int(get_entry(state_operator.resource, "/MCID"))


def _format_side_effects(element: ContentElement, keep_advance: bool) -> bytes:
    """Return operators that change the state as the element's operator does, but paint nothing."""
    if element.kind != "text":
        return b"n" if element.is_clipping_path else b""
    name, operators = element.operator.name, b""
    if name == b'"':
        operators = b"%f Tw %f Tc " % tuple([*parse_numbers(element.operator.operands), 0, 0][:2])
    if name in b"'\"":
        operators += b"T* "
    if keep_advance and (scale := element.state.font_size * element.state.horizontal_scale):
        operators += b"[%f] TJ" % (-UNITS_PER_EM * element.advance / scale)
    return operators


def _format_remaining_text(fragments: list[ContentElement]) -> bytes:
    """Return the TJ operator that `fragments` are parts of, with a gap of the same width instead of each."""
    run = fragments[0]
    items = parse_text_operands(run.operator.operands)
    scale = run.state.font_size * run.state.horizontal_scale or 1
    for fragment in sorted(fragments, key=lambda fragment: fragment.fragment or (), reverse=True):
        items[slice(*fragment.fragment or (0, 0))] = [-UNITS_PER_EM * fragment.advance / scale]
    tokens = (b"<%b>" % item.hex().encode() if isinstance(item, bytes) else b"%f" % item for item in items)
    return b"[%b] TJ" % b" ".join(tokens)


def _apply_replacements(data: bytes, offset: int, replacements: dict[tuple[int, int], bytes]) -> bytes:
    """Edit `data`, which starts at `offset` in the content. An operator can span two of a page's streams."""
    chunks, position, data_end = [], 0, offset + len(data)
    for (start, end), replacement in sorted(replacements.items()):
        if end > offset and start < data_end:
            chunks += [data[position : max(0, start - offset)], replacement if end <= data_end else b""]
            position = end - offset
    return b"".join([*chunks, data[position:]])


def _create_resources(scope: ContentScope, edits: _ScopeEdits) -> Object:
    if not edits.new_resources:
        return scope.resources
    resources = create_dictionary(dict(scope.resources.items()))
    for category in {category for category, _ in edits.new_resources}:
        resources[category] = create_dictionary(_copy_needed_entries(scope, get_dictionary(resources, category)))
    for (category, name), resource in edits.new_resources.items():
        resources[category][name] = resource
    return resources


def _copy_needed_entries(scope: ContentScope, dictionary: Object) -> dict[str, Object]:
    """Copy only the used entries of a large dictionary. Many pages share it, so full copies take quadratic space."""
    if len(dictionary) > MAX_COPIED_RESOURCE_COUNT:
        keys = [
            name.decode("utf-8", "surrogateescape")
            for name in find_all_names(read_content(scope.owner))
            if name != b"/"
        ]
        entries = {key: dictionary[key] for key in sorted(keys) if key in dictionary}
        is_inherited = any(is_form(resource) and "/Resources" not in resource for resource in entries.values())
        if not is_inherited:
            return entries
    return dict(dictionary.items())
