"""The elements that a page paints, each with its graphics state and the operators that produce it."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, cast

import cv2
from pikepdf import Object

from fewrnet.geometry import UNIT_BOX, Box, intersect_boxes
from fewrnet.pdf.content.fonts import UNITS_PER_EM, Font
from fewrnet.pdf.content.labels import Label
from fewrnet.pdf.content.tokenizer import Operator, parse_numbers, parse_path_segments, parse_text_operands
from fewrnet.pdf.geometry import (
    IDENTITY,
    MAX_COORDINATE,
    Matrix,
    Point,
    compute_bounds,
    multiply_matrices,
    to_contour,
    transform_corners,
    translate_matrix,
)
from fewrnet.pdf.objects import get_entry

ElementKind = Literal["text", "path", "image", "shading"]

UNBOUNDED_BOX: Box = (-MAX_COORDINATE, -MAX_COORDINATE, MAX_COORDINATE, MAX_COORDINATE)
STROKE_RENDER_MODE = 1
INVISIBLE_RENDER_MODES = (3, 7)
FIRST_CLIPPING_RENDER_MODE = 4
MAX_CLIP_PATH_DEPTH = 16
MIN_OPAQUE_ALPHA = 0.9
MIN_WORD_GAP = 200  # In thousandths of an em.
MIN_FRAGMENT_GAP = 1500  # In thousandths of an em.
MAX_FRAGMENT_COUNT = 32
ASCENT_EM = 0.85
DESCENT_EM = 0.22
MIN_CONVEX_SOLIDITY = 0.97  # The area of an outline, as a fraction of the area of its convex hull.


@dataclass(eq=False)
class ContentScope:
    """One execution of the content of a page, a form or a tiling pattern."""

    owner: Object  # The page dictionary, or the stream of the form or pattern.
    resources: Object
    parent: ContentScope | None = None
    call: Operator | None = None  # The operator in `parent` that invokes this scope.
    category: str = "/XObject"  # The resource category of `owner`.
    clip_box: Box = UNBOUNDED_BOX
    first_index: int = 0
    element_count: int = 0  # Including the elements of nested scopes.
    text_count: int = 0

    @property
    def chain(self) -> list[ContentScope]:
        """The scopes from the page's down to this one."""
        return [*self.parent.chain, self] if self.parent else [self]

    @property
    def is_in_pattern(self) -> bool:
        """Whether this scope or an ancestor is the cell of a tiling pattern."""
        return any(scope.category == "/Pattern" for scope in self.chain)


@dataclass(eq=False)
class StateOperator:
    """An operator that selects a font, a pattern, a soft mask or marked content. It is removable once unused."""

    scope: ContentScope
    operator: Operator
    resource: Object | None = None
    use_count: int = 0


@dataclass(eq=False)
class ClipPath:
    """A clipping path, and the one that was in effect before it."""

    operators: list[Operator]
    matrix: Matrix
    parent: ClipPath | None

    def compute_box(self) -> Box:
        """Return a display-space box that contains the intersection of this path and its ancestors."""
        box, clip_path = UNBOUNDED_BOX, cast("ClipPath | None", self)
        for _ in range(MAX_CLIP_PATH_DEPTH):
            if clip_path:
                outlines = _compute_path_outlines(clip_path.operators, clip_path.matrix)
                box = intersect_boxes(box, compute_bounds(point for outline in outlines for point in outline))
                clip_path = clip_path.parent
        return box


class GraphicsState(NamedTuple):
    """The parameters of the graphics state that detection and editing need."""

    matrix: Matrix  # From user space to display space.
    font: Font
    font_operator: StateOperator | None = None
    font_size: float = 0
    fill_color: bytes = b"0 g"  # The operands and the operator.
    stroke_color: bytes = b"0 G"
    pattern: StateOperator | None = None
    fill_alpha: float = 1
    stroke_alpha: float = 1
    group_alpha: float = 1
    has_blend_mode: bool = False
    soft_mask: StateOperator | None = None
    clip_path: ClipPath | None = None
    render_mode: int = 0
    character_spacing: float = 0
    word_spacing: float = 0
    horizontal_scale: float = 1
    leading: float = 0


@dataclass(eq=False)
class ContentElement:
    """One painting operation: a text run, a path, an image or a shading."""

    kind: ElementKind
    index: int  # In the painting order of the page.
    scope: ContentScope
    operator: Operator
    state: GraphicsState
    label: Label | None
    marked_content: tuple[StateOperator, ...]  # The enclosing BDC operators.
    construction_operators: list[Operator] = field(default_factory=list)  # A path's segments, or an inline image's BI.
    is_clipping_path: bool = False
    resource: Object | None = None
    line_matrix: Matrix | None = None
    previous_run: ContentElement | None = None  # The text run that ends where this one starts.
    next_run_index: int | None = None  # The text run that starts where this one ends.
    fragment: tuple[int, int] | None = None  # For a part of a TJ operator, the range of its array items.

    @property
    def is_visible(self) -> bool:
        """Whether the element has a nonzero alpha and, for text, a visible render mode."""
        state = self.state
        if state.render_mode == 0 and state.fill_alpha == state.stroke_alpha == state.group_alpha == 1:
            return True  # The usual case.
        return self.alpha > 0 and not (self.kind == "text" and self.state.render_mode in INVISIBLE_RENDER_MODES)

    @property
    def is_stroke_only(self) -> bool:
        """Whether the element is stroked and not filled."""
        is_stroked_text = self.kind == "text" and self.state.render_mode == STROKE_RENDER_MODE
        return is_stroked_text or self.operator.name in (b"S", b"s")

    @property
    def alpha(self) -> float:
        """The constant alpha, including that of enclosing transparency groups."""
        state = self.state
        return state.group_alpha * (state.stroke_alpha if self.is_stroke_only else state.fill_alpha)

    @property
    def is_translucent(self) -> bool:
        """Whether the graphics state lets the backdrop show through."""
        return self.alpha < MIN_OPAQUE_ALPHA or self.state.has_blend_mode or self.state.soft_mask is not None

    @property
    def color(self) -> bytes:
        """The operands and the operator that set the element's color."""
        return self.state.stroke_color if self.is_stroke_only else self.state.fill_color

    @property
    def rgb(self) -> tuple[float, float, float]:
        """The color in [0, 1], with the color space inferred from the number of components."""
        components = [min(max(component, 0), 1) for component in parse_numbers(self.color)]
        if len(components) == 4:
            components = [(1 - component) * (1 - components[3]) for component in components[:3]]
        red, green, blue = components if len(components) == 3 else components[:1] * 3 or [0.5] * 3
        return red, green, blue

    @cached_property
    def _text_operands(self) -> list[bytes | float]:
        operands = parse_text_operands(self.operator.operands)
        if self.fragment:
            return operands[slice(*self.fragment)]
        return operands if self.operator.name == b"TJ" else operands[-1:]

    def get_fragment(self, fragment: tuple[int, int] | None) -> ContentElement:
        """Return the part of this text run with the given range of TJ items, or the whole element for None."""
        if fragment is None:
            return self
        return replace(self, fragment=fragment, previous_run=replace(self, fragment=(0, fragment[0])))

    def split_at_gaps(self) -> list[ContentElement]:
        """Split a text run at its wide gaps. TeX, for example, sets a whole footer line with one TJ operator."""
        operands = self._text_operands
        gaps = [index for index, item in enumerate(operands) if isinstance(item, float) and item < -MIN_FRAGMENT_GAP]
        ranges = zip([0, *(gap + 1 for gap in gaps)], [*gaps, len(operands)], strict=True)
        is_splittable = 0 < len(gaps) <= MAX_FRAGMENT_COUNT
        return [self.get_fragment((start, end)) for start, end in ranges if start < end] if is_splittable else [self]

    @cached_property
    def text(self) -> str:
        """The Unicode text of a text run, and an empty string for other elements."""
        if self.kind != "text":
            return ""
        return "".join(
            self.state.font.decode_text(operand) if isinstance(operand, bytes) else " " * (operand < -MIN_WORD_GAP)
            for operand in self._text_operands
        )

    @cached_property
    def advance(self) -> float:
        """The horizontal displacement of a text run, in text space."""
        state, advance = self.state, 0.0
        for operand in self._text_operands:
            if isinstance(operand, bytes):
                character_count = len(state.font.split_codes(operand))
                spacing = state.character_spacing * character_count + state.word_spacing * operand.count(b" ")
                advance += state.font.compute_advance(operand) * state.font_size + spacing
            else:
                advance -= operand / UNITS_PER_EM * state.font_size
        return advance * state.horizontal_scale

    @cached_property
    def line_offset(self) -> float:
        """The distance of a text run from the start of its line, in text space."""
        offset, run = 0.0, self.previous_run
        while run is not None:
            offset += run.advance
            if "line_offset" in vars(run):  # Using the cached value avoids quadratic time on a long line.
                return offset + run.line_offset
            run = run.previous_run
        return offset

    @property
    def display_matrix(self) -> Matrix:
        """The matrix to display space. For text, its origin is the start of the line."""
        matrix = self.state.matrix
        return matrix if self.line_matrix is None else multiply_matrices(self.line_matrix, matrix)

    @property
    def text_height(self) -> float:
        """The displayed font size, in points."""
        _, _, c, d, _, _ = self.display_matrix
        return abs(self.state.font_size) * self.state.font.glyph_scale * math.hypot(c, d)

    @cached_property
    def outlines(self) -> list[list[Point]]:
        """The polygons of the element in display space. A curve is represented by its control points."""
        match self.kind:
            case "text":
                em_size = self.state.font_size * self.state.font.glyph_scale
                text_box = 0, -DESCENT_EM * em_size, self.advance, ASCENT_EM * em_size
                return [transform_corners(text_box, translate_matrix(self.line_offset, 0, self.display_matrix))]
            case "image":
                return [transform_corners(UNIT_BOX, self.state.matrix)]
            case "shading":
                return [transform_corners(self.scope.clip_box, IDENTITY)]
            case "path":
                return _compute_path_outlines(self.construction_operators, self.state.matrix)

    @cached_property
    def box(self) -> Box:
        """The bounding box in display space. In a tiling pattern, it is the whole filled area."""
        if self.scope.is_in_pattern:
            return self.scope.clip_box
        bounds = compute_bounds(point for outline in self.outlines for point in outline)
        box = intersect_boxes(bounds, self.scope.clip_box)
        return box if math.isfinite(sum(box)) else (0, 0, 0, 0)  # A number in the content can overflow.

    @property
    def clipped_box(self) -> Box:
        """The part of `box` inside the bounding box of the clipping path."""
        clip_path = self.state.clip_path
        return intersect_boxes(self.box, clip_path.compute_box()) if clip_path else self.box

    @property
    def state_operators(self) -> list[StateOperator]:
        """The state operators that the element uses."""
        state = self.state
        if not (state.pattern or state.soft_mask or self.marked_content):  # The usual case.
            return [state.font_operator] if state.font_operator and self.kind == "text" else []
        font = state.font_operator if self.kind == "text" else None
        is_filled = self.kind != "shading" and (self.kind == "text" or not self.is_stroke_only)
        operators = font, state.pattern if is_filled else None, state.soft_mask, *self.marked_content
        return [operator for operator in operators if operator]

    @property
    def layer_memberships(self) -> list[Object | None]:
        """The values that may assign the element to an optional content group."""
        xobjects = self.resource, *(scope.owner for scope in self.scope.chain)
        return [*(bdc.resource for bdc in self.marked_content), *(get_entry(xobject, "/OC") for xobject in xobjects)]

    @property
    def is_convex(self) -> bool:
        """Whether all outlines are convex, as rectangles, discs and lines are, and glyphs and drawings are not."""
        return all(
            cv2.contourArea(contour) >= MIN_CONVEX_SOLIDITY * cv2.contourArea(cv2.convexHull(contour))
            for contour in map(to_contour, self.outlines)
        )


def _compute_path_outlines(operators: list[Operator], matrix: Matrix) -> list[list[Point]]:
    outlines: list[list[Point]] = []
    a, b, c, d, e, f = matrix
    for name, numbers in (segment for operator in operators for segment in parse_path_segments(operator.operands)):
        if name == b"re" and len(numbers) == 4:
            x, y, width, height = numbers
            outlines.append(transform_corners((x, y, x + width, y + height), matrix))
        elif points := [
            (x * a + y * c + e, x * b + y * d + f) for x, y in zip(numbers[::2], numbers[1::2], strict=False)
        ]:
            if name == b"m" or not outlines:
                outlines.append([])
            outlines[-1] += points
    return outlines or [[matrix[4:]]]


def filter_text(elements: list[ContentElement]) -> list[ContentElement]:
    """Return the text runs among `elements`."""
    return [element for element in elements if element.kind == "text"]
