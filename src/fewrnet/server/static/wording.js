// The words that describe documents and marks to the user.

const MAX_LISTED_RANGE_COUNT = 6;
export const CRASH_EXIT_CODE = 9;
export const LOCKED_EXIT_CODE = 10;
export const SIGNED_EXIT_CODE = 11;
export const BOX_LABELS = { also: "Remove", erase: "Erase", protect: "Protect" };
export const CONCERN_LABELS = {
  partial: "Partly cleaned",
  doubtful: "Doubtful mark",
  content_may_be_missing: "Content may be missing",
  failed: "Failed",
};

export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const formatSentence = (text) => `${capitalize(text).replace(/\.$/, "")}.`;
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Return the pages of `marks`, which are in page order, as in "page 3" or "pages 1–4, 7". */
export function formatPages(marks) {
  const pageNumbers = [...new Set(marks.map((mark) => mark.page))];
  const ranges = [];
  for (const pageNumber of pageNumbers) {
    if (ranges.at(-1)?.[1] === pageNumber - 1) ranges.at(-1)[1] = pageNumber;
    else ranges.push([pageNumber, pageNumber]);
  }
  if (ranges.length > MAX_LISTED_RANGE_COUNT) return `${pageNumbers.length} pages, from ${pageNumbers[0]} to ${pageNumbers.at(-1)}`;
  const list = ranges.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
  return `${pageNumbers.length === 1 ? "page" : "pages"} ${list}`;
}

/** Return one line on the state of `doc`. */
export function describeDocument({ state, summary, uploadError }) {
  if (state === "expired") return "No longer on the server";
  if (state === "uploading") return "Uploading…";
  if (state === "working") return summary?.state === "working" && summary.progress ? `Working… ${Math.floor(100 * summary.progress)}%` : "Working…";
  if (uploadError) return "Not uploaded";
  if (state === "failed") return { [LOCKED_EXIT_CODE]: "Needs a password", [SIGNED_EXIT_CODE]: "Signed, so not cleaned" }[summary.exit_code] ?? "Not cleaned";
  const { removed_count: removedCount, remaining_count: remainingCount, kept_count: keptCount } = summary;
  if (!removedCount && !remainingCount && !keptCount) return "No marks found";
  const parts = [[removedCount, "removed"], [remainingCount, "still visible"], [keptCount, "kept"]].filter(([count]) => count);
  return parts.map(([count, outcome], index) => `${index ? count.toLocaleString("en") : formatCount(count, "mark")} ${outcome}`).join(", ");
}

/** Return "busy", "error", "warning" or "ok", for the icon of `doc`. */
export function getTone(doc) {
  if (doc.isBusy) return "busy";
  if (doc.state !== "done") return "error";
  return doc.summary.concerns.length && !doc.summary.is_reviewed ? "warning" : "ok";
}
