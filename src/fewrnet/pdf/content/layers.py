"""Evaluates optional content. A membership is the value of an /OC entry: a layer, or an expression over layers."""

import re
from collections.abc import Callable, Iterable

import pikepdf
from pikepdf import Array, Dictionary, Object, as_str

from fewrnet.pdf.objects import ObjectId, get_entry, get_items, get_name

# The whole name must match: "High Water Mark" and "Watermark analysis" are layers of content.
WATERMARK_LAYER_NAME = re.compile(
    r"[\W_]*((pdf|text|image|draft|print|page)[\W_]*)?"
    r"(water\s*marks?|wasserzeichen|filigran[ae]s?|marca de agua|marca d.água|水印|浮水印|透かし)"
    r"([\W_]*(layer|text|image))?[\W\d_]*",
    re.IGNORECASE,
)
MAX_EXPRESSION_DEPTH = 4
MAX_OPERAND_COUNT = 16


def get_layer_ids(memberships: Iterable[Object | None]) -> set[ObjectId]:
    """Return the IDs of the layers that `memberships` refer to."""
    return {layer.objgen for membership in memberships for layer in _get_layers(membership)}


def is_watermark_layer(membership: Object | None) -> bool:
    """Return whether content with `membership` is shown with the watermark layers on, and hidden with them off."""
    return (
        membership is not None
        and not _evaluate_membership(membership, lambda layer: not _has_watermark_name(layer))
        and _evaluate_membership(membership, lambda _: True)
    )


def is_hidden_by_default(pdf: pikepdf.Pdf, memberships: Iterable[Object | None]) -> bool:
    """Return whether the default configuration of `pdf` hides content that has all of `memberships`."""
    configuration = get_entry(pdf.Root, "/OCProperties", "/D")

    def is_on(layer: Object) -> bool:
        is_default_on = get_name(configuration, "/BaseState") != "/OFF"
        exceptions = get_items(configuration, "/OFF" if is_default_on else "/ON")
        return is_default_on != (layer.objgen in get_layer_ids(exceptions))

    return not all(_evaluate_membership(membership, is_on) for membership in memberships)


def _has_watermark_name(layer: Object) -> bool:
    return bool(WATERMARK_LAYER_NAME.fullmatch(as_str(get_entry(layer, "/Name"), "")))


def _get_layers(membership: Object | None) -> list[Object]:
    if get_name(membership, "/Type") != "/OCMD":
        return [membership] if isinstance(membership, Dictionary) else []
    layers: list[Object] = [layer for layer in get_items(membership, "/OCGs") if isinstance(layer, Dictionary)]
    operands = get_items(membership, "/VE")
    for _ in range(MAX_EXPRESSION_DEPTH):
        layers += [operand for operand in operands if isinstance(operand, Dictionary)]
        arrays = (operand for operand in operands if isinstance(operand, Array))
        operands = [item for array in arrays for item in get_items(array)[:MAX_OPERAND_COUNT]]
    return layers


def _evaluate_membership(membership: Object | None, is_on: Callable[[Object], bool]) -> bool:
    if isinstance(expression := get_entry(membership, "/VE"), Array):
        return _evaluate_expression(expression, is_on, MAX_EXPRESSION_DEPTH)
    states = [is_on(layer) for layer in _get_layers(membership)]
    results_by_policy = {"/AllOn": all(states), "/AnyOff": not all(states), "/AllOff": not any(states)}
    return not states or results_by_policy.get(get_name(membership, "/P"), any(states))


def _evaluate_expression(expression: Object, is_on: Callable[[Object], bool], max_depth: int) -> bool:
    if isinstance(expression, Dictionary):
        return is_on(expression)
    if not (max_depth and (items := get_items(expression)[:MAX_OPERAND_COUNT])):
        return True
    values = [_evaluate_expression(operand, is_on, max_depth - 1) for operand in items[1:]]
    return {"/Or": any(values), "/Not": not any(values)}.get(get_name(items[0]), all(values))
