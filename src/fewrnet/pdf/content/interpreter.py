"""Executes a page's operators, including those of its forms and patterns, to list the elements that it paints."""

from collections.abc import Callable
from typing import Any, ClassVar

from pikepdf import Object, Stream, as_float

from fewrnet.geometry import intersect_boxes
from fewrnet.pdf.content.elements import (
    ClipPath,
    ContentElement,
    ContentScope,
    ElementKind,
    GraphicsState,
    StateOperator,
    filter_text,
)
from fewrnet.pdf.content.fonts import Font
from fewrnet.pdf.content.images import check_xobject_size
from fewrnet.pdf.content.labels import Label, get_marked_content_label, get_xobject_label, merge_labels
from fewrnet.pdf.content.streams import DEFAULT_FONT, ContentReader, find_resource, get_resources, is_form
from fewrnet.pdf.content.tokenizer import PATH_OPERATOR, Operator, parse_numbers
from fewrnet.pdf.geometry import (
    IDENTITY,
    Matrix,
    PageGeometry,
    multiply_matrices,
    parse_box,
    parse_matrix,
    transform_box,
    translate_matrix,
)
from fewrnet.pdf.objects import get_dictionary, get_entry, get_items, get_name

TEXT_PARAMETERS = {b"Tc": "character_spacing", b"Tw": "word_spacing", b"TL": "leading", b"Tr": "render_mode"}
NORMAL_BLEND_MODES = ("/Normal", "/Compatible")
MAX_MARKED_CONTENT_DEPTH = 8  # Deeper BDC operators are not tracked for removal.


def interpret_content(owner: Object, geometry: PageGeometry, reader: ContentReader) -> list[ContentElement]:
    """Return the elements of a page or of an annotation's appearance stream, in painting order.

    Raises:
        LimitError: The content or one of its images exceeds a limit.
    """
    scope = ContentScope(owner, get_dictionary(owner, "/Resources"), clip_box=geometry.box)
    operators = reader.read_operators(owner)
    reader.check_limits(owner, operators, scope.resources)
    elements: list[ContentElement] = []
    _Interpreter(reader, elements, scope, GraphicsState(geometry.matrix, DEFAULT_FONT), None, ()).run(operators)
    for element in elements:
        if element.kind == "image" and element.resource is not None:
            check_xobject_size(element.resource)
    return elements


class _Interpreter:
    """Executes the operators of one scope, and appends the painted elements to `elements`."""

    def __init__(
        self,
        reader: ContentReader,
        elements: list[ContentElement],
        scope: ContentScope,
        state: GraphicsState,
        label: Label | None,
        marked_content: tuple[StateOperator, ...],
    ) -> None:
        self.reader, self.elements, self.scope, self.state = reader, elements, scope, state
        self.label, self.marked_content, self.initial_matrix = label, marked_content, state.matrix
        self.state_stack: list[GraphicsState] = []
        self.marked_content_stack: list[tuple[Label | None, tuple[StateOperator, ...]]] = []
        self.line_matrix: Matrix = IDENTITY
        self.previous_run: ContentElement | None = None
        self.path_operators: list[Operator] = []
        self.is_clipping_path = False
        self.font_cache: dict[bytes, tuple[Object | None, Font, float]] = {}

    def run(self, operators: list[Operator]) -> None:
        first_index, handlers = len(self.elements), self.HANDLERS
        for operator in operators:
            if handler := handlers.get(operator[0]):
                try:
                    handler(self, operator)
                except ValueError, IndexError:  # Viewers skip an operator with invalid operands.
                    continue
        self.scope.first_index, self.scope.element_count = first_index, len(self.elements) - first_index
        self.scope.text_count = len(filter_text(self.elements[first_index:]))

    def _add_element(self, kind: ElementKind, operator: Operator) -> ContentElement:
        index = len(self.elements)
        element = ContentElement(kind, index, self.scope, operator, self.state, self.label, self.marked_content)
        self.elements.append(element)
        for state_operator in element.state_operators:
            state_operator.use_count += 1
        return element

    def _find_resource(self, category: str, operator: Operator) -> Object | None:
        return find_resource(self.scope.resources, category, operator.operands)

    def _push_state(self, _: Operator) -> None:
        self.state_stack.append(self.state)

    def _pop_state(self, _: Operator) -> None:
        self.state = self.state_stack.pop()

    def _concatenate_matrix(self, operator: Operator) -> None:
        a, b, c, d, e, f = parse_numbers(operator.operands)
        self.state = self.state._replace(matrix=multiply_matrices((a, b, c, d, e, f), self.state.matrix))

    def _set_fill_color(self, operator: Operator) -> None:
        pattern = self._find_resource("/Pattern", operator) if operator.name == b"scn" else None
        color = operator.operands.strip() + b" " + operator.name
        if color != self.state.fill_color or pattern is not None or self.state.pattern:  # TeX repeats colors often.
            pattern_operator = None if pattern is None else StateOperator(self.scope, operator, pattern)
            self.state = self.state._replace(fill_color=color, pattern=pattern_operator)

    def _set_stroke_color(self, operator: Operator) -> None:
        if (color := operator.operands.strip() + b" " + operator.name.lower()) != self.state.stroke_color:
            self.state = self.state._replace(stroke_color=color)

    def _apply_extended_state(self, operator: Operator) -> None:
        parameters, state = self._find_resource("/ExtGState", operator), self.state
        blend_modes, soft_mask = get_items(parameters, "/BM"), get_entry(parameters, "/SMask")
        if soft_mask is not None:
            is_mask = get_name(soft_mask) != "/None"
            state = state._replace(soft_mask=StateOperator(self.scope, operator, parameters) if is_mask else None)
        self.state = state._replace(
            fill_alpha=as_float(get_entry(parameters, "/ca"), state.fill_alpha),
            stroke_alpha=as_float(get_entry(parameters, "/CA"), state.stroke_alpha),
            has_blend_mode=get_name(blend_modes[0]) not in NORMAL_BLEND_MODES if blend_modes else state.has_blend_mode,
        )

    def _set_font(self, operator: Operator) -> None:
        if operator.operands not in self.font_cache:
            dictionary, font_size = self._find_resource("/Font", operator), parse_numbers(operator.operands)[-1]
            self.font_cache[operator.operands] = dictionary, self.reader.load_font(dictionary), font_size
        dictionary, font, font_size = self.font_cache[operator.operands]
        font_operator = StateOperator(self.scope, operator, dictionary)
        self.state = self.state._replace(font=font, font_size=font_size, font_operator=font_operator)

    def _set_text_parameter(self, operator: Operator) -> None:
        value: Any = parse_numbers(operator.operands)[0]
        if operator.name == b"Tz":
            self.state = self.state._replace(horizontal_scale=value / 100)
        else:
            self.state = self.state._replace(**{TEXT_PARAMETERS[operator.name]: value})

    def _begin_text(self, _: Operator) -> None:
        self.line_matrix, self.previous_run = IDENTITY, None

    def _set_text_matrix(self, operator: Operator) -> None:
        a, b, c, d, e, f = parse_numbers(operator.operands)
        self.line_matrix, self.previous_run = (a, b, c, d, e, f), None

    def _move_line(self, operator: Operator) -> None:
        x, y = parse_numbers(operator.operands)
        self.line_matrix, self.previous_run = translate_matrix(x, y, self.line_matrix), None
        if operator.name == b"TD":
            self.state = self.state._replace(leading=-y)

    def _start_next_line(self, _: Operator) -> None:
        self.line_matrix, self.previous_run = translate_matrix(0, -self.state.leading, self.line_matrix), None

    def _show_text(self, operator: Operator) -> None:
        if len(operator.name) == 1:  # The operators ' and ".
            self._start_next_line(operator)
        run = self._add_element("text", operator)
        run.line_matrix, run.previous_run = self.line_matrix, self.previous_run
        if self.previous_run:
            self.previous_run.next_run_index = run.index
        self.previous_run = run

    def _extend_path(self, operator: Operator) -> None:
        if operator.name != PATH_OPERATOR:
            operator = operator._replace(operands=operator.operands + operator.name)
        self.path_operators.append(operator)

    def _clip_path(self, _: Operator) -> None:
        self.is_clipping_path = True

    def _paint_path(self, operator: Operator) -> None:
        path_operators, self.path_operators = self.path_operators, []
        is_clipping_path, self.is_clipping_path = self.is_clipping_path, False
        if operator.name != b"n" and path_operators:
            path = self._add_element("path", operator)
            path.construction_operators, path.is_clipping_path = path_operators, is_clipping_path
            pattern = None if path.is_stroke_only else self.state.pattern
            if (
                pattern
                and isinstance(pattern.resource, Stream)
                and pattern.use_count == 1
                and pattern.scope is self.scope
            ):
                path.resource = pattern.resource
                self._run_pattern_cell(path, pattern.resource, pattern.operator)
        if is_clipping_path and path_operators:
            clip_path = ClipPath(path_operators, self.state.matrix, self.state.clip_path)
            self.state = self.state._replace(clip_path=clip_path)

    def _run_pattern_cell(self, path: ContentElement, pattern: Object, call: Operator) -> None:
        scope = ContentScope(pattern, get_dictionary(pattern, "/Resources"), self.scope, call, "/Pattern", path.box)
        state = GraphicsState(
            multiply_matrices(parse_matrix(pattern.get("/Matrix")), self.initial_matrix),
            DEFAULT_FONT,
            fill_color=path.color,
            group_alpha=path.alpha,
            has_blend_mode=self.state.has_blend_mode,
        )
        self._run_scope(scope, state, self.label)

    def _paint_shading(self, operator: Operator) -> None:
        self._add_element("shading", operator).resource = self._find_resource("/Shading", operator)

    def _paint_inline_image(self, operator: Operator) -> None:
        self._add_element("image", operator).construction_operators, self.path_operators = self.path_operators, []

    def _paint_xobject(self, operator: Operator) -> None:
        xobject, state = self._find_resource("/XObject", operator), self.state
        if not isinstance(xobject, Stream):
            return
        label = merge_labels(self.label, get_xobject_label(xobject))
        if not is_form(xobject):
            image = self._add_element("image", operator)
            image.resource, image.label = xobject, label
            return
        state = state._replace(matrix=multiply_matrices(parse_matrix(xobject.get("/Matrix")), state.matrix))
        if "/Group" in xobject:
            state = state._replace(group_alpha=state.group_alpha * state.fill_alpha, fill_alpha=1, stroke_alpha=1)
        clip_box = self.scope.clip_box
        if (form_box := parse_box(xobject.get("/BBox"))) and not self.scope.is_in_pattern:
            clip_box = intersect_boxes(transform_box(form_box, state.matrix), clip_box)
        resources = get_resources(xobject, self.scope.resources)
        self._run_scope(ContentScope(xobject, resources, self.scope, operator, clip_box=clip_box), state, label)

    def _run_scope(self, scope: ContentScope, state: GraphicsState, label: Label | None) -> None:
        if any(ancestor.owner.objgen == scope.owner.objgen for ancestor in self.scope.chain):
            return  # Viewers skip a recursive call.
        interpreter = _Interpreter(self.reader, self.elements, scope, state, label, self.marked_content)
        interpreter.run(self.reader.read_operators(scope.owner))

    def _begin_marked_content(self, operator: Operator) -> None:
        self.marked_content_stack.append((self.label, self.marked_content))
        has_named_properties = operator.name == b"BDC" and b"<<" not in operator.operands
        properties = self._find_resource("/Properties", operator) if has_named_properties else None
        if b"/MCID" not in operator.operands or b"/Watermark" in operator.operands:
            self.label = merge_labels(self.label, get_marked_content_label(operator.operands, properties))
        if operator.name == b"BDC" and len(self.marked_content) < MAX_MARKED_CONTENT_DEPTH:
            self.marked_content = (*self.marked_content, StateOperator(self.scope, operator, properties))

    def _end_marked_content(self, _: Operator) -> None:
        self.label, self.marked_content = self.marked_content_stack.pop()

    HANDLERS: ClassVar[dict[bytes, Callable[[_Interpreter, Operator], None]]] = {
        name: handler
        for names, handler in (
            (b"q", _push_state),
            (b"Q", _pop_state),
            (b"cm", _concatenate_matrix),
            (b"gs", _apply_extended_state),
            (b"g rg k sc scn", _set_fill_color),
            (b"G RG K SC SCN", _set_stroke_color),
            (b"BT", _begin_text),
            (b"Tf", _set_font),
            (b"Tc Tw TL Tr Tz", _set_text_parameter),
            (b"Tm", _set_text_matrix),
            (b"Td TD", _move_line),
            (b"T*", _start_next_line),
            (b"Tj TJ ' \"", _show_text),
            (PATH_OPERATOR + b" m l c v y h re BI", _extend_path),
            (b"W W*", _clip_path),
            (b"f F f* B B* b b* S s n", _paint_path),
            (b"sh", _paint_shading),
            (b"ID", _paint_inline_image),
            (b"Do", _paint_xobject),
            (b"BMC BDC", _begin_marked_content),
            (b"EMC", _end_marked_content),
        )
        for name in names.split()
    }
