"""Splits a content stream into operators with byte offsets, so that an edit can keep every other byte.

pikepdf's parser reports no offsets, and is several times slower.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import pikepdf

from fewrnet.pdf.content.inline_images import find_inline_image_end

PATH_OPERATOR = b"path"  # A pseudo-operator for a run of path construction operators.
COUNT_BATCH_SIZE = 1000
MAX_PARENTHESIS_DEPTH = 6  # Of unescaped parentheses inside a literal string.

_REGULAR_CHARACTER = rb"[^\0\s()<>\[\]{}/%]"
_STRING = rb"\((?:[^()\\]++|\\.)*+\)"
for _ in range(MAX_PARENTHESIS_DEPTH):
    _STRING = rb"\((?:[^()\\]++|\\.|" + _STRING + rb")*+\)"
_OPERANDS = (
    rb"(?:[-+.\d\s\0\[\]{}]++|" + _STRING + rb"|/" + _REGULAR_CHARACTER + rb"*+"
    rb"|<<|>>|<[^<>]*+>|%[^\r\n]*+|true|false|null)*+"
)
_PATH_RUN = rb"(?:[-+.\d\s]*+(?:re|[mlchvy])(?![A-Za-z*]))++"
_KEYWORD = rb"d[01]|[A-Za-z]++\*?"
_OPERATOR = re.compile(rb"(%b)|(%b)(%b|.|\Z)" % (_PATH_RUN, _OPERANDS, _KEYWORD), re.DOTALL)
# Matches many operators without creating an object for each. It fails at an inline image or an unterminated string.
_OPERATOR_BATCH = re.compile(
    rb"(?>%b|%b(?!ID)(?:%b|[^(])){%d}+" % (_PATH_RUN, _OPERANDS, _KEYWORD, COUNT_BATCH_SIZE), re.DOTALL
)
_NUMBER = re.compile(rb"[-+]?(?:\d+\.?\d*|\.\d+)")
_NAME = re.compile(rb"/" + _REGULAR_CHARACTER + rb"*")
_TEXT_OPERAND = re.compile(_STRING + rb"|<[^<>]*>|" + _NUMBER.pattern, re.DOTALL)
_PATH_SEGMENT = re.compile(rb"([^a-z]*)([a-z]+)")
_COMMENT = re.compile(rb"%[^\r\n]*")


class Operator(NamedTuple):
    """An operator with its unparsed operands, and the byte range of both in the content."""

    name: bytes
    operands: bytes
    start: int
    end: int


def iterate_operators(content: bytes, position: int = 0) -> Iterator[Operator]:
    """Yield the operators from `position` on. Their byte ranges are contiguous, and any input is accepted."""
    create_tuple = tuple.__new__  # It takes half the time of `Operator`'s constructor.
    while True:
        for match in _OPERATOR.finditer(content, position):
            path, operands, name = match.groups()
            start, position = position, match.end()
            if path:
                yield create_tuple(Operator, (PATH_OPERATOR, path, start, position))
            elif name == b"ID":
                position = find_inline_image_end(content, operands, position + 1)
                yield Operator(name, operands, start, position)
                break
            elif name == b"(":  # An unterminated string. Continuing would rescan the remainder at each parenthesis.
                return
            else:
                yield create_tuple(Operator, (name, operands, start, position))
        else:
            return


def count_operators(content: bytes, max_count: int) -> int:
    """Return the number of operators in `content`, without storing them. Counting stops soon after `max_count`."""
    count = position = 0
    while count < max_count:
        if match := _OPERATOR_BATCH.match(content, position):
            count, position = count + COUNT_BATCH_SIZE, match.end()
            continue
        operators = list(islice(iterate_operators(content, position), COUNT_BATCH_SIZE))
        count += len(operators)
        if len(operators) < COUNT_BATCH_SIZE:
            break
        position = operators[-1].end
    return count


def parse_numbers(operands: bytes) -> list[float]:
    """Return the numbers in `operands`."""
    try:
        return list(map(float, operands.split()))
    except ValueError:
        return [float(token) for token in _NUMBER.findall(_NAME.sub(b"", _COMMENT.sub(b"", operands)))]


def parse_names(operands: bytes) -> list[bytes]:
    """Return the names in `operands`, with their slashes and escapes."""
    return _NAME.findall(_COMMENT.sub(b"", operands) if b"%" in operands else operands)


def find_all_names(content: bytes) -> set[bytes]:
    """Return the unescaped names in `content`, including anything in a string or comment that resembles one."""
    return set(map(unescape_name, set(_NAME.findall(content))))


def unescape_name(name: bytes) -> bytes:
    """Replace each `#xx` escape in `name` with its byte."""
    return re.sub(rb"#([0-9A-Fa-f]{2})", lambda match: bytes([int(match[1], 16)]), name) if b"#" in name else name


def parse_text_operands(operands: bytes) -> list[bytes | float]:
    """Return the strings and the position adjustments of a text-showing operator."""
    return [_parse_string(token) if token[:1] in b"(<" else float(token) for token in _TEXT_OPERAND.findall(operands)]


def _parse_string(token: bytes) -> bytes:
    if token[:1] == b"(" and b"\\" not in token:
        return token[1:-1]
    try:
        return bytes(pikepdf.Object.parse(token))
    except pikepdf.PdfError, UnicodeDecodeError:  # The latter is raised when the error message quotes an invalid byte.
        return b""


def parse_path_segments(path: bytes) -> Iterator[tuple[bytes, list[float]]]:
    """Yield the operator name and the coordinates of each segment in the operands of a `PATH_OPERATOR`."""
    return ((name, parse_numbers(operands)) for operands, name in _PATH_SEGMENT.findall(path))
