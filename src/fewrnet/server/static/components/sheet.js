// One page: its images, the divider between before and after, and the outlines of marks and boxes.

import { includesPage, listBoxes } from "../choices.js";
import { getMarkClass } from "../document.js";
import { formatImageUrl, sampleInkColor, useImage } from "../images.js";
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { BOX_LABELS, capitalize } from "../wording.js";
import { workspace } from "../workspace.js";
import { Icon, html, toBoxStyle } from "./common.js";
import { ARROW_STEPS, DrawingLayer, toFractions } from "./drawing.js";
import { Problem } from "./problem.js";

const IMAGE_SIZE_PX = 1800;
const ZOOMED_IMAGE_SIZE_PX = 4800;
const MIN_ZOOM_FOR_DETAIL = 2;
const MIN_BADGE_DISTANCE = 0.02; // In fractions of the page. Closer badges are stacked.
const DIVIDER_STEP = 0.05;
const DIVIDER_MARGIN_PX = 24;

/** The page is "before" on the left of `position`, a fraction of its width, and "after" on the right. */
function Divider({ position, onMove }) {
  const element = useRef();
  useLayoutEffect(() => {
    const sheet = element.current.parentElement;
    const keepInView = () => {
      const { left, right } = sheet.parentElement.getBoundingClientRect();
      const [min, max] = [left + DIVIDER_MARGIN_PX, right - DIVIDER_MARGIN_PX].map((clientX) => toFractions({ clientX }, sheet)[0]);
      onMove((previous) => Math.min(max, Math.max(min, previous)));
    };
    const stage = sheet.parentElement;
    stage.addEventListener("scroll", keepInView);
    return () => stage.removeEventListener("scroll", keepInView);
  }, []);
  const handleKey = (event) => {
    const next = { Home: 0, End: 1 }[event.key] ?? position + DIVIDER_STEP * ARROW_STEPS[event.key]?.[0];
    if (Number.isNaN(next)) return;
    event.preventDefault();
    onMove(Math.min(1, Math.max(0, next)));
  };
  const handleMove = (event) => element.current.hasPointerCapture(event.pointerId) && onMove(toFractions(event, element.current.parentElement)[0]);
  return html`
    <div class="divider" ref=${element} onPointerDown=${(event) => element.current.setPointerCapture(event.pointerId)} onPointerMove=${handleMove}>
      <div class="divider-handle" role="slider" tabindex="0" aria-label="Divider between before and after" aria-valuenow=${Math.round(100 * position)} onKeyDown=${handleKey}>
        ${position > 0.1 && html`<span class="side-label before">Before</span>`}
        <${Icon} name="split" />
        ${position < 0.9 && html`<span class="side-label after">After</span>`}
      </div>
    </div>`;
}

function Outlines({ doc, highlightId, onHighlight }) {
  const marks = doc.result.marksByPage.get(doc.pageNumber) ?? [];
  const boxes = listBoxes(doc.choices).filter(({ pages }) => includesPage(pages, doc.pageNumber));
  const countOverlaps = ({ box }, index) => marks.slice(0, index).filter((other) => Math.hypot(other.box[0] - box[0], other.box[1] - box[1]) < MIN_BADGE_DISTANCE).length;
  const focusSwitch = (mark) => document.getElementById(`group-${mark.group}`).querySelector("input")?.focus();
  return html`
    ${marks.map((mark, index) => html`
      <div key=${mark.id} class="outline ${getMarkClass(mark)} ${mark.group === highlightId ? "highlighted" : ""}" style=${toBoxStyle(mark.box)}>
        <button type="button" class="badge" tabindex="-1" aria-label=${`Find ${mark.kind} ${mark.number} in the list`} title=${capitalize(mark.kind)}
          style=${{ "--stack-index": countOverlaps(mark, index) }}
          onClick=${() => focusSwitch(mark)} onPointerEnter=${() => onHighlight(mark.group)} onPointerLeave=${() => onHighlight(null)}>${mark.number}</button>
      </div>`)}
    ${boxes.map(({ action, index, box }) => html`
      <div class="outline box ${action} ${action + index === highlightId ? "highlighted" : ""}" style=${toBoxStyle(box)}>
        <span class="badge">${BOX_LABELS[action]}</span>
      </div>`)}`;
}

/** Key this by document and page, so that it can never show the image of another. */
export function Sheet({ doc, view, tool, zoom, highlightId, onApplyTool, onHighlight }) {
  const [split, setSplit] = useState(0.5);
  const [retryCount, setRetryCount] = useState(0);
  const beforeElement = useRef();
  const size = zoom >= MIN_ZOOM_FOR_DETAIL ? ZOOMED_IMAGE_SIZE_PX : IMAGE_SIZE_PX;
  const useView = (name, isNeeded) => useImage(isNeeded ? formatImageUrl(doc, doc.pageNumber, name, size) : null, "page", `${retryCount} ${doc.state}`);
  const layers = [useView("before", true), useView("after", true), useView("changes", view === "changes")];
  const [before, after, changes] = layers.map((layer) => layer.image);
  const error = layers.find((layer) => layer.error)?.error;
  if (error && !doc.isBusy) return html`<${Problem} doc=${doc} error=${error} onRetry=${() => setRetryCount(retryCount + 1)} />`;
  if (!before || !after) return html`<p class="placeholder"><${Icon} name="busy" />Loading page ${doc.pageNumber}…</p>`;

  const pickColor = (point) => {
    const color = sampleInkColor(beforeElement.current, point);
    if (color) onApplyTool(color);
    else workspace.showToast({ text: "There is no ink at that point. Zoom in, and point at a stroke of the mark." });
  };
  const isUpdating = !doc.isCurrent || layers.some((layer) => layer.isLoading);
  const position = { before: 1, compare: split, after: 0, changes: 1 }[view];
  return html`
    <div class="sheet view-${view}" aria-busy=${isUpdating} style=${{ "--aspect-ratio": before.aspectRatio, "--split": `${100 * position}%` }}>
      <img class="after" src=${after.source} alt=${`Page ${doc.pageNumber}, after`} />
      <img class="before" ref=${beforeElement} src=${before.source} alt=${`Page ${doc.pageNumber}, before`} />
      ${view === "changes" && changes && html`<img class="changes" src=${changes.source} alt="The pixels that changed" />`}
      <${Outlines} doc=${doc} highlightId=${highlightId} onHighlight=${onHighlight} />
      ${view === "compare" && html`<${Divider} position=${split} onMove=${setSplit} />`}
      ${tool && html`<${DrawingLayer} key=${tool} tool=${tool} onFinish=${tool === "color" ? pickColor : onApplyTool} />`}
    </div>
    ${isUpdating && html`<p class="updating"><${Icon} name="busy" />Updating…</p>`}
    ${!isUpdating && view === "changes" && html`<p class="updating legend">Pixels that changed</p>`}`;
}
