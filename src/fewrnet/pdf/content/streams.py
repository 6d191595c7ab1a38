"""Reads content streams and resources, with a cache for each document."""

from collections.abc import Iterator
from functools import lru_cache

from pikepdf import Dictionary, Object, Stream

from fewrnet.errors import LimitError
from fewrnet.limits import MAX_CONTENT_BYTES, MAX_FORM_DEPTH, MAX_OPERATORS
from fewrnet.pdf.content.fonts import Font
from fewrnet.pdf.content.operator_count import estimate_operator_count
from fewrnet.pdf.content.tokenizer import Operator, count_operators, iterate_operators, parse_names, unescape_name
from fewrnet.pdf.objects import ObjectId, decode_stream, get_dictionary, get_entry, get_items, get_name

DEFAULT_FONT = Font(None)
FORM_CACHE_SIZE = 64
RECURSIVE_CALL_COST = 1000  # In operators. Mutually recursive forms take exponential time, so they count for more.


def get_content_streams(owner: Object) -> list[Object]:
    """Return the content streams of a page, a form or a tiling pattern."""
    if isinstance(owner, Stream):
        return [owner]
    return [stream for stream in get_items(owner, "/Contents") if isinstance(stream, Stream)]


def decode_content_streams(owner: Object) -> Iterator[bytes]:
    """Yield the data of each content stream of `owner`. `MAX_CONTENT_BYTES` limits their total size."""
    remaining_bytes = MAX_CONTENT_BYTES
    for stream in get_content_streams(owner):
        yield (data := decode_stream(stream, remaining_bytes))
        remaining_bytes -= len(data)


def read_content(owner: Object) -> bytes:
    """Return the content streams of `owner`, joined by newlines. Operator offsets refer to this data."""
    return b"\n".join(decode_content_streams(owner))


def find_resource(resources: Object, category: str, operands: bytes) -> Object | None:
    """Return the resource of `category` that the last name in `operands` refers to."""
    if not (names := parse_names(operands)):
        return None
    dictionary, key = get_entry(resources, category), unescape_name(names[-1]).decode("utf-8", "surrogateescape")
    try:
        return dictionary[key] if isinstance(dictionary, Dictionary) else None  # `get` accepts only UTF-8 keys.
    except KeyError, ValueError:
        return None


def is_form(xobject: Object | None) -> bool:
    """Return whether `xobject` is a form XObject."""
    return isinstance(xobject, Stream) and get_name(xobject, "/Subtype") == "/Form"


def get_resources(owner: Object, inherited_resources: Object) -> Object:
    """Return the resource dictionary of `owner`, or `inherited_resources` if it has none."""
    return get_dictionary(owner, "/Resources") if "/Resources" in owner else inherited_resources


class ContentReader:
    """Tokenizes the content streams of one document, and caches its forms and fonts."""

    def __init__(self) -> None:
        self._fonts: dict[object, Font] = {}
        self._forms: dict[ObjectId, Object] = {}
        self._tokenize_form = lru_cache(FORM_CACHE_SIZE)(lambda form_id: _tokenize_content(self._forms[form_id]))

    def read_operators(self, owner: Object) -> list[Operator]:
        """Return the operators of a page, a form or a tiling pattern."""
        if not isinstance(owner, Stream):
            return _tokenize_content(owner)
        self._forms[owner.objgen] = owner
        return self._tokenize_form(owner.objgen)

    def load_font(self, dictionary: Object | None) -> Font:
        """Return the `Font` for a font dictionary."""
        if not isinstance(dictionary, Object):
            return DEFAULT_FONT
        key = dictionary.objgen if dictionary.is_indirect else dictionary.unparse()
        return self._fonts.get(key) or self._fonts.setdefault(key, Font(dictionary))

    def check_limits(self, page: Object, operators: list[Operator], resources: Object) -> None:
        """Count the operators that painting `page` executes, without interpreting them.

        Raises:
            LimitError: The count or the nesting depth exceeds its limit.
        """
        # The counts are cached per page, because a form without resources of its own depends on the page.
        self._count_operators(operators, resources, (page.objgen,), {})

    def _count_operators(
        self, operators: list[Operator], resources: Object, stack: tuple[ObjectId, ...], counts: dict[ObjectId, int]
    ) -> tuple[int, bool]:
        """Return the count, and whether a recursive call was skipped, which makes the count depend on `stack`."""
        if len(stack) - 1 > MAX_FORM_DEPTH:
            raise LimitError(f"forms are nested deeper than the limit of {MAX_FORM_DEPTH}")
        operator_count, is_recursive = len(operators), False
        for name, operands, _, _ in operators:
            if name != b"Do" and not (name == b"scn" and b"/" in operands):
                continue
            callee = find_resource(resources, "/XObject" if name == b"Do" else "/Pattern", operands)
            if not isinstance(callee, Stream) or not (name == b"scn" or is_form(callee)):
                continue
            if callee.objgen in stack:
                count, depends_on_stack = RECURSIVE_CALL_COST, True
            elif callee.objgen in counts:
                count, depends_on_stack = counts[callee.objgen], False
            else:
                count, depends_on_stack = self._count_operators(
                    self.read_operators(callee), get_resources(callee, resources), (*stack, callee.objgen), counts
                )
                if not depends_on_stack:
                    counts[callee.objgen] = count
            operator_count, is_recursive = operator_count + count, is_recursive or depends_on_stack
            _check_operator_count(operator_count)
        return operator_count, is_recursive


def _tokenize_content(owner: Object) -> list[Operator]:
    content = read_content(owner)
    if len(content) > MAX_OPERATORS:  # An operator has at least one byte.
        _check_operator_count(estimate_operator_count(content, MAX_OPERATORS + 1))
        _check_operator_count(count_operators(content, MAX_OPERATORS + 1))
    return list(iterate_operators(content))


def _check_operator_count(operator_count: int) -> None:
    if operator_count > MAX_OPERATORS:
        raise LimitError(f"painting a page takes more than the limit of {MAX_OPERATORS:,} operators")
