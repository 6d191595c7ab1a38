"""Estimates the number of operators in a very large content stream, about ten times as fast as the tokenizer."""

import re
from functools import cache

import numpy as np

PATH_CONSTRUCTION_OPERATORS = b"m l c v y h re"
OTHER_OPERATORS = b"q Q cm gs w J j M d S s f B b n W sh Do BT ET Tc Tw Tz TL Tf Tr Td TD Tm Tj TJ cs sc G g RG rg K k"
DELIMITERS = b" \t\r\n)]>"
PATH_CLASS, OTHER_CLASS = 1, 2
WINDOW_BYTES = 1 << 18
INLINE_IMAGE_DATA = re.compile(rb"ID\s")


def estimate_operator_count(content: bytes, max_count: int) -> int:
    """Count the delimited operator names of one or two letters, and stop soon after `max_count`.

    As in the tokenizer, a run of path construction operators counts as one. Strings are not parsed, so the result is a
    lower bound unless they contain such names as words. The data of an inline image can, so counting stops there.
    """
    end = match.start() if (match := INLINE_IMAGE_DATA.search(content)) else len(content)
    data, classes_by_code, count = np.frombuffer(content, np.uint8, end), _create_class_table(), 0
    for start in range(0, end, WINDOW_BYTES):
        window = data[start : start + WINDOW_BYTES]
        offsets = np.flatnonzero((window[2:-1] >= ord("A")) & (window[3:] <= ord(" ")))
        before, first, last = (window[offsets + index].astype(np.int32) for index in range(3))
        classes = classes_by_code[before << 16 | first << 8 | last]
        is_other = classes[classes > 0] == OTHER_CLASS
        count += int(np.count_nonzero(is_other) + np.count_nonzero(is_other[1:] > is_other[:-1]))
        if count >= max_count:
            break
    return count


@cache
def _create_class_table() -> np.ndarray:
    """Return the class of each sequence of three bytes that ends with a delimiter and a name. Others have class 0."""
    table = np.zeros((256, 256, 256), np.uint8)
    for names, operator_class in ((PATH_CONSTRUCTION_OPERATORS, PATH_CLASS), (OTHER_OPERATORS, OTHER_CLASS)):
        for name in names.split():
            for delimiter in DELIMITERS:
                suffix: tuple[int, ...] = (delimiter, *name)
                table[(slice(None),) * (table.ndim - len(suffix)) + suffix] = operator_class
    return table.ravel()
