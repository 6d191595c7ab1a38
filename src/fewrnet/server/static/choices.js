// Pure functions that convert between the page's switches and boxes and the `choices` of the HTTP API.

export const BOX_ACTIONS = ["also", "erase", "protect"];
export const ALL_PAGES = "1-";
const MIN_CONTAINED_FRACTION = 0.7; // The same value as in selection.py.

const computeArea = ([left, top, right, bottom]) => Math.max(0, right - left) * Math.max(0, bottom - top);

/** Return the fraction of the box `inner` that is inside the box `outer`. */
export function computeFractionInside(inner, outer) {
  const intersection = inner.map((edge, side) => (side < 2 ? Math.max : Math.min)(edge, outer[side]));
  return computeArea(intersection) / (computeArea(inner) || 1);
}

/** Return whether `pages`, a number or a string such as "1,4-6,9-", includes `pageNumber`. */
export function includesPage(pages, pageNumber) {
  return String(pages).split(",").some((range) => {
    const [first, last = first] = range.split("-");
    return Number(first) <= pageNumber && pageNumber <= (Number(last) || Infinity);
  });
}

/** Return whether one of `pageBoxes`, which are [pages, box] pairs, contains `minFraction` of `mark`. */
export function isInsideBoxes(mark, pageBoxes = [], minFraction = MIN_CONTAINED_FRACTION) {
  return pageBoxes.some(([pages, box]) => includesPage(pages, mark.page) && computeFractionInside(mark.box, box) >= minFraction);
}

/** Return the boxes in `choices` as {action, index, pages, box} objects. */
export function listBoxes(choices) {
  return BOX_ACTIONS.flatMap((action) => (choices[action] ?? []).map(([pages, box], index) => ({ action, index, pages, box })));
}

/** Return the choices that replace the boxes of all actions by `boxes`. */
export function formatBoxes(boxes) {
  const formatAction = (action) => boxes.filter((item) => item.action === action).map(({ pages, box }) => [pages, box]);
  return Object.fromEntries(BOX_ACTIONS.map((action) => [action, formatAction(action)]));
}

/** Return whether an option other than a mark ID restricts which marks are removed. */
const hasFilter = (choices) => Boolean(choices.kind || choices.text?.length || choices.region || choices.method?.length || choices.color);

/** Return a predicate that tells whether `choices` ask for a detected mark to be removed. */
export function createSelector(choices) {
  const [keep, only] = [new Set(choices.keep), new Set(choices.only)];
  return (mark) => {
    if (keep.has(mark.id) || only.has(mark.id)) return only.has(mark.id);
    if (keep.has(mark.group)) return false;
    if (isInsideBoxes(mark, choices.also)) return true;
    if (only.size) return only.has(mark.group);
    return hasFilter(choices) ? mark.isRemoved : !mark.doubtful;
  };
}

/** Return `choices` with a short `keep` and `only` that select exactly the marks of `groups` that are `isSelected`. */
export function encodeSelection(choices, groups, isSelected) {
  const isDefault = (mark) => !mark.doubtful || isInsideBoxes(mark, choices.also);
  const needsOnly = hasFilter(choices) || groups.some(({ marks }) => marks.some((mark) => isSelected(mark) && !isDefault(mark)));
  const [keep, only] = [[], []];
  for (const { id, marks } of groups) {
    const { selected = [], kept = [] } = Object.groupBy(marks, (mark) => (isSelected(mark) ? "selected" : "kept"));
    if (!selected.length) {
      if (needsOnly || kept.some(isDefault)) keep.push(id);
    } else {
      if (needsOnly) only.push(id);
      keep.push(...kept.filter((mark) => needsOnly || isDefault(mark)).map((mark) => mark.id));
    }
  }
  return { ...choices, kind: null, keep, only };
}
