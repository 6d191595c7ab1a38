"""Reuses the results of pages between runs on one file, so that a changed option redoes only the pages it affects.

A page has two entries. The first lists its marks. The second holds the result, and its key also includes which of those
marks the options select, which is the only way in which `keep` and `only` affect a page. Each group of pages that are
solved together has an entry too. A page that is found is neither decoded nor encoded.
"""

import json
import logging
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fewrnet.options import PAGE_BOX_OPTION_NAMES
from fewrnet.pipeline.context import MarkDecision, PipelineContext
from fewrnet.removal.multiview.page_group import get_group_range
from fewrnet.report import Mark
from fewrnet.selection import get_page_boxes, is_detection_needed, is_vetoed, should_remove_mark

logger = logging.getLogger(__name__)

UNKEYED_OPTION_NAMES = {"keep", "only", "pages", "save_mask", "compare", "invalidate_signatures"}


class CachedPage(NamedTuple):
    """The result of a page. `encoded` is from `PageBackend.encode_page`, or None if the page is unchanged."""

    number: int
    decisions: Sequence[MarkDecision]
    encoded: object


class ResultCache:
    """The entries of `context.page_cache` for one pass over a file. Without a cache, or for one page, it is empty."""

    def __init__(self, context: PipelineContext, page_count: int, known_marks: Mapping[int, Sequence[Mark]]) -> None:
        self._context, self._known_marks = context, known_marks
        self._storage = context.page_cache if page_count > 1 else None
        self._solved_group_key: str | None = None  # The latest group whose solution was found in the storage.
        self._current_group_key: str | None = None  # The group of the solver's state.

    def load_page(self, page_number: int) -> CachedPage | None:
        """Return the result of an earlier run with equivalent options, or None."""
        if self._storage is None:
            return None
        # A group cannot be solved once one of its pages has been rewritten, so a hit requires its solution too.
        if (group_key := self._format_group_key(page_number)) and group_key != self._solved_group_key:
            if not self._storage.get(group_key):
                return None
            self._solved_group_key = group_key
        page_key = _format_page_key(page_number, self._known_marks.get(page_number, ()), self._context)
        marks_data = self._storage.get(page_key)
        data = marks_data and self._storage.get(page_key + _format_selection(pickle.loads(marks_data), self._context))
        return pickle.loads(data) if data else None

    def save_page(self, page: CachedPage) -> None:
        """Store the result of a page."""
        if self._storage is not None:
            page_key = _format_page_key(page.number, self._known_marks.get(page.number, ()), self._context)
            marks = [decision.mark for decision in page.decisions]
            self._storage.put(page_key + _format_selection(marks, self._context), pickle.dumps(page))
            self._storage.put(page_key, pickle.dumps(marks))

    def reuse_decisions(self, page: CachedPage) -> Sequence[MarkDecision]:
        """Return the decisions of a cached page, and record their groups for the marks of later pages to join."""
        logger.info("page %d: reusing the result of an earlier run", page.number)
        for decision in page.decisions:
            self._context.pixel_groups.add_group(decision.mark.group or "")
        return page.decisions

    @contextmanager
    def share_solution(self, page_number: int) -> Iterator[None]:
        """Give the solver the stored state for a page's group, or else store the state that the block computes."""
        group, key = self._context.page_group, self._format_group_key(page_number)
        if self._storage is None or not group or not key or key == self._current_group_key:
            yield
            return
        self._current_group_key = key
        if data := self._storage.get(key):
            vars(group.solver).update(pickle.loads(data))
        yield
        if not data:
            state = {name: value for name, value in vars(group.solver).items() if name != "load_pages"}
            self._storage.put(key, pickle.dumps(state))

    def _format_group_key(self, page_number: int) -> str | None:
        if self._storage is None or not (group := self._context.page_group):
            return None
        indices = get_group_range(group.get_index(page_number), group.solver.page_count)
        return f"{_format_file_key(self._context)} group {indices.start}"


def _format_file_key(context: PipelineContext) -> str:
    omitted_names = {*UNKEYED_OPTION_NAMES, *PAGE_BOX_OPTION_NAMES}
    options = {name: value for name, value in context.options.to_json().items() if name not in omitted_names}
    modes = context.detect_only, context.min_confidence, is_detection_needed(context.options)
    return json.dumps([context.input_sha256, context.model.id, modes, options])


def _format_page_key(page_number: int, known_marks: Sequence[Mark], context: PipelineContext) -> str:
    boxes = [get_page_boxes(getattr(context.options, name), page_number) for name in PAGE_BOX_OPTION_NAMES]
    page_key = json.dumps([page_number, page_number in context.excluded_pages, boxes])
    return _format_file_key(context) + page_key + _format_selection(known_marks, context)


def _format_selection(marks: Iterable[Mark], context: PipelineContext) -> str:
    """Describe which of `marks` the options select. Only a veto deselects a mark that `erase` or `color` produced."""
    options = context.options
    return json.dumps(
        [
            (mark.id, should_remove_mark(mark, options), mark.method in ("erase", "color") and is_vetoed(mark, options))
            for mark in marks
        ]
    )
