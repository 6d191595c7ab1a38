"""The immutable inputs and results that the steps of the pipeline exchange."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from fewrnet.errors import SignedError
from fewrnet.geometry import UNIT_BOX, Box, intersect_boxes, to_absolute
from fewrnet.imageops import ImageArray
from fewrnet.options import Options
from fewrnet.pipeline.groups import PixelGroupIndex
from fewrnet.removal.detection import Detection
from fewrnet.removal.model import OnnxModel, compute_model_id, read_model
from fewrnet.removal.multiview.page_group import PageGroupSolver
from fewrnet.removal.verification import RemovalOutcome
from fewrnet.report import Kind, Mark, Method
from fewrnet.selection import compute_group_id, compute_mark_id, format_mark_identity, should_remove_mark

logger = logging.getLogger(__name__)

ProgressCallback = Callable[[int, int], None]  # Receives the completed count and the total. It may raise to cancel.
PreviewCallback = Callable[[int, ImageArray, ImageArray], None]  # Receives the page number, before and after.

BOX_DECIMALS = 4
CONFIDENCE_DECIMALS = 3
MIN_BORN_DIGITAL_CONFIDENCE = 0.9  # Among typeset pages, a full-page image is more often a drawing than a scan.


def check_signature(is_signed: bool, options: Options) -> list[str]:
    """Return the notes for changing a document, or raise SignedError if it is signed and `options` do not allow it."""
    if is_signed and not options.invalidate_signatures:
        raise SignedError(
            "the document is signed, and removing its marks would invalidate the signatures; "
            "pass --invalidate-signatures to allow that"
        )
    return ["the digital signatures are no longer valid"] if is_signed else []


def ignore_progress(completed_count: int, total_count: int) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


class PageCache(Protocol):
    """Storage for the results of pages. The values hold decrypted pixels and are unpickled, so it must be private."""

    def get(self, key: str, /) -> bytes | None:
        """Return the value that was stored for `key`, or None."""

    def put(self, key: str, value: bytes, /) -> None:
        """Store `value`, if there is space."""


class LazyModel:
    """A model whose ID is known at once, and whose inference session is created on first use. Thread-safe."""

    def __init__(self, path: Path | None, device: str, thread_count: int) -> None:
        self.id = compute_model_id(read_model(path))
        self._arguments = path, device, thread_count
        self._model: OnnxModel | None = None
        self._lock = threading.Lock()

    def load(self) -> OnnxModel:
        """Return the model, creating its session on the first call."""
        with self._lock:
            if self._model is None:
                self._model = OnnxModel(*self._arguments)
            return self._model


@dataclass(frozen=True)
class PageGroup:
    """Pages that may share a mark: those of one document, or the first pages of the files in a batch.

    Attributes:
        solver: Estimates the shared marks, and caches them.
        file_index: In a group of files, the index of the current file. None in a group of one document's pages.
    """

    solver: PageGroupSolver
    file_index: int | None = None

    def get_index(self, page_number: int) -> int:
        """Return the solver's index for a page of the current file."""
        return page_number - 1 if self.file_index is None else self.file_index


@dataclass(frozen=True)
class MarkDecision:
    """A detected mark, and whether it is selected for removal."""

    mark: Mark
    is_selected: bool

    def apply_outcome(self, outcome: RemovalOutcome) -> MarkDecision:
        """Return the decision after verification. A mark that could not be changed is left, with `remains` set."""
        mark = replace(
            self.mark,
            remains=self.mark.remains or outcome.remains or not outcome.is_changed,
            content_may_be_missing=outcome.content_may_be_missing and outcome.is_changed,
        )
        return MarkDecision(mark, outcome.is_changed)


@dataclass(frozen=True, eq=False)
class PageResult:
    """The outcome for one page.

    Attributes:
        decisions: The marks that were detected.
        pixels: The restored page, with the input's shape and dtype. None if nothing was removed.
    """

    decisions: Sequence[MarkDecision] = ()
    pixels: ImageArray | None = None


@dataclass(frozen=True)
class DocumentResult:
    """What `process_image`, `process_pdf` and `process_video` return.

    Attributes:
        page_count: The number of pages in the file.
        decisions: The detected marks. A selected mark with `remains` makes the status "partial".
        notes: Warnings. The report lists each distinct note once.
        unexamined_pages: The reason for each page that could not be examined, by page number. Each becomes a note,
            and makes the status "partial" and the exit code nonzero.
    """

    page_count: int
    decisions: Sequence[MarkDecision]
    notes: Sequence[str] = ()
    unexamined_pages: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PipelineContext:
    """The settings for processing one input. A step that needs other values uses `dataclasses.replace`.

    Attributes:
        options: The user's options.
        model: The model for detection and restoration.
        input_sha256: The hash of the input file, which mark IDs depend on. None for an in-memory image.
        detect_only: Whether to decide on marks without removing them.
        report_progress: Called after each page or frame.
        save_preview: Called for each changed page. None if no preview is requested.
        excluded_pages: Pages on which no mark may be selected.
        min_confidence: A lower bound on the model's threshold for marks in pixels. The options override both.
        page_group: The pages across which to solve for shared marks.
        pixel_groups: Assigns the group IDs of marks in pixels. Copies of a context share it.
        page_cache: Holds the results of pages from earlier runs on the same file.
    """

    options: Options
    model: LazyModel
    input_sha256: str | None = None
    detect_only: bool = False
    report_progress: ProgressCallback = ignore_progress
    save_preview: PreviewCallback | None = None
    excluded_pages: frozenset[int] = frozenset()
    min_confidence: float = 0
    page_group: PageGroup | None = None
    pixel_groups: PixelGroupIndex = field(default_factory=PixelGroupIndex)
    page_cache: PageCache | None = None

    def __post_init__(self) -> None:
        self.pixel_groups.salt = f"{self.input_sha256} {self.model.id}"
        self.pixel_groups.requested_ids = (*self.options.keep, *self.options.only)

    def create_mark(
        self,
        page_number: int,
        box: Box,
        kind: Kind,
        method: Method,
        confidence: float,
        *,
        is_doubtful: bool = False,
        is_opaque: bool = False,
        text: str | None = None,
        identity: str | None = None,
        group_key: str | None = None,
    ) -> Mark:
        """Create a mark with its ID, clipping `box` (in page fractions) to the page.

        `identity` distinguishes the mark from the others on its page. It defaults to the box, kind and method.
        Marks with the same `group_key` share a group; without one, the mark is in a group of its own. A banner is
        always doubtful by default, and `options.min_confidence` overrides both that and `is_doubtful`.
        """
        left, top, right, bottom = (round(float(edge), BOX_DECIMALS) for edge in intersect_boxes(box, UNIT_BOX))
        box = left, top, right, bottom
        identity = identity or format_mark_identity(box, kind, method)
        mark_id = compute_mark_id(self.input_sha256, self.model.id, page_number, identity)
        confidence = round(confidence, CONFIDENCE_DECIMALS)
        threshold = self.options.min_confidence
        is_doubtful = (is_doubtful or kind == "banner") if threshold is None else confidence < threshold
        group = compute_group_id(self.input_sha256, self.model.id, group_key or mark_id)
        return Mark(mark_id, page_number, box, kind, method, confidence, text, is_doubtful, is_opaque, group=group)

    def create_pixel_mark(
        self, detection: Detection, page_number: int, method: Method, frame: Box = UNIT_BOX, identity: str | None = None
    ) -> Mark:
        """Create the mark for a detection in an image that covers `frame` (in page fractions)."""
        mark = self.create_mark(
            page_number,
            to_absolute(detection.box, frame),
            detection.kind,
            method,
            detection.confidence,
            is_doubtful=detection.doubtful or detection.confidence < self.min_confidence,
            is_opaque=detection.opaque and detection.may_cover_content,
            identity=identity,
        )
        return replace(mark, group=self.pixel_groups.assign_group(mark.box, detection.color_delta))

    def decide_mark(self, mark: Mark, *, is_requested: bool = False) -> MarkDecision:
        """Apply the options and `excluded_pages` to `mark`, and log the decision.

        `is_requested` means that `options.erase` or `options.color` produced the mark.
        """
        is_selected = mark.page not in self.excluded_pages and should_remove_mark(
            mark, self.options, is_requested=is_requested
        )
        logger.info(
            "page %d: %s %s (method %s, confidence %.3f%s) is %s",
            mark.page,
            mark.kind,
            mark.id,
            mark.method,
            mark.confidence,
            ", doubtful" if mark.doubtful else "",
            "selected" if is_selected else "left",
        )
        return MarkDecision(mark, is_selected)
