// The screen for one document: page thumbnails, the page with its toolbars, and the panel of marks.

import { formatBoxes, isInsideBoxes, listBoxes } from "../choices.js";
import { getMarkClass, needsAttention } from "../document.js";
import { formatImageUrl } from "../images.js";
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { describeDocument, formatCount } from "../wording.js";
import { workspace } from "../workspace.js";
import { Icon, IconButton, Thumbnail, html, toBoxStyle, useShortcuts } from "./common.js";
import { Panel } from "./panel.js";
import { Problem } from "./problem.js";
import { Sheet } from "./sheet.js";
import { useZoom } from "./zoom.js";

const THUMBNAIL_SIZE_PX = 200;
const ZOOM_STEP = 1.5;
const VIEWS = { before: "Before", compare: "Compare", after: "After", changes: "Changes" };
const TOOLS = {
  also: { label: "Remove", key: "r", hint: "Drag a box around a mark that was missed. The text under it is kept." },
  erase: { label: "Erase", key: "e", hint: "Drag a box. Everything inside it is erased, including text." },
  protect: { label: "Protect", key: "p", hint: "Drag a box. Nothing inside it will change." },
  color: { label: "Pick color", key: "c", hint: "Point at the ink of a mark. All ink of that color is removed." },
};

function PageRail({ doc }) {
  const rail = useRef();
  useLayoutEffect(() => {
    const { offsetLeft, offsetTop, offsetWidth, offsetHeight } = rail.current.querySelector("[aria-current=true]") ?? rail.current;
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = rail.current;
    const reveal = (position, start, size, viewSize) => Math.min(start, Math.max(position, start + size - viewSize));
    rail.current.scrollTo(reveal(scrollLeft, offsetLeft, offsetWidth, clientWidth), reveal(scrollTop, offsetTop, offsetHeight, clientHeight));
  }, [doc.pageNumber]);
  const renderPage = (_, index) => {
    const [pageNumber, isCurrent] = [index + 1, index + 1 === doc.pageNumber];
    const marks = doc.result.marksByPage.get(pageNumber) ?? [];
    return html`
      <button type="button" aria-label=${`Page ${pageNumber}, ${formatCount(marks.length, "mark")}`} aria-current=${isCurrent} tabindex=${isCurrent ? 0 : -1} onClick=${() => workspace.showPage(pageNumber)}>
        <${Thumbnail} url=${formatImageUrl(doc, pageNumber, "before", THUMBNAIL_SIZE_PX)}>
          ${marks.map((mark) => html`<span class="outline ${getMarkClass(mark)}" style=${toBoxStyle(mark.box)} />`)}
        <//>
        <span class="page-label">${marks.some(needsAttention) && html`<${Icon} name="warning" />`}${pageNumber}</span>
      </button>`;
  };
  return html`<nav class="page-rail" aria-label="Pages" ref=${rail}>${Array.from({ length: doc.result.pages }, renderPage)}</nav>`;
}

function PageStepper({ doc }) {
  const input = useRef();
  const [pageNumber, pageCount] = [doc.pageNumber ?? 1, doc.result?.pages ?? 1];
  // The field is uncontrolled, so that a redraw never replaces a half-typed number.
  useLayoutEffect(() => void (input.current.value = pageNumber), [doc, pageNumber]);
  const handleChange = () => {
    workspace.showPage(Number.parseInt(input.current.value));
    input.current.value = doc.pageNumber ?? 1;
  };
  return html`
    <div class="stepper ${pageCount === 1 ? "single-page" : ""}">
      <${IconButton} icon="previous" label="Previous page" shortcut="Page Up" disabled=${pageNumber <= 1} onClick=${() => workspace.showPage(pageNumber - 1)} />
      <input ref=${input} inputmode="numeric" aria-label="Page number" onChange=${handleChange} /><span>of ${pageCount}</span>
      <${IconButton} icon="next" label="Next page" shortcut="Page Down" disabled=${pageNumber >= pageCount} onClick=${() => workspace.showPage(pageNumber + 1)} />
    </div>`;
}

function addBox(doc, action, box) {
  const pageBox = [doc.pageNumber, box];
  const enclosedMarks = action === "also" ? doc.result.allMarks.filter((mark) => isInsideBoxes(mark, [pageBox])) : [];
  doc.editChoices(formatBoxes([...listBoxes(doc.choices), { action, pages: doc.pageNumber, box }]), enclosedMarks);
}

function StageContent({ doc, sheet }) {
  if (doc.state === "failed" || doc.isExpired) {
    const error = doc.uploadError ?? { message: doc.summary?.error, exitCode: doc.summary?.exit_code };
    return html`<${Problem} key=${doc.key} doc=${doc} error=${error} />`;
  }
  if (!doc.result) return html`<p class="placeholder"><${Icon} name="busy" />${doc.isBusy ? describeDocument(doc) : "Loading…"}</p>`;
  if (!doc.result.has_page_images) return html`<p class="placeholder">This kind of file has no preview. Its marks are in the list.</p>`;
  return html`<${Sheet} key=${`${doc.id}/${doc.pageNumber}`} doc=${doc} ...${sheet} />`;
}

export function Review({ doc }) {
  const [view, setView] = useState("compare");
  const [tool, setTool] = useState(null);
  const [highlightId, setHighlightId] = useState(null);
  const stage = useRef();
  const [zoom, scaleZoom] = useZoom(stage);
  const hasPages = Boolean(doc.result?.has_page_images) && !["failed", "expired"].includes(doc.state);
  const canEdit = hasPages && !doc.result.is_other_model;
  const toggleTool = (name) => canEdit && setTool(tool === name ? null : name);
  const fitPage = () => scaleZoom(0);
  useLayoutEffect(() => {
    setTool(null);
    fitPage();
  }, [doc]);
  useShortcuts({
    PageUp: () => workspace.showPage(doc.pageNumber - 1),
    PageDown: () => workspace.showPage(doc.pageNumber + 1),
    "+": () => scaleZoom(ZOOM_STEP),
    "=": () => scaleZoom(ZOOM_STEP),
    "-": () => scaleZoom(1 / ZOOM_STEP),
    0: fitPage,
    Escape: () => setTool(null),
    "Control+z": () => doc.undoEdit(),
    a: (event) => workspace.batchName && !event.repeat && workspace.acceptDocument(),
    ...Object.fromEntries(Object.keys(VIEWS).map((name, index) => [index + 1, () => setView(name)])),
    ...Object.fromEntries(Object.entries(TOOLS).map(([name, { key }]) => [key, () => toggleTool(name)])),
  });
  const applyTool = (value) => {
    setTool(null);
    if (tool === "color") doc.editChoices({ color: value });
    else addBox(doc, tool, value);
    if (view !== "changes") setView("after"); // The divider could hide the effect.
  };
  const sheet = { view: tool === "color" ? "before" : view, tool, zoom, highlightId, onApplyTool: applyTool, onHighlight: setHighlightId };
  return html`
    <main class="review">
      ${hasPages && doc.result.pages > 1 && html`<${PageRail} key=${doc.id} doc=${doc} />`}
      <section class="viewer ${hasPages ? "" : "no-pages"}" aria-label="Page">
        <div class="toolbar">
          <${PageStepper} doc=${doc} />
          <div class="segments" role="group" aria-label="View">
            ${Object.entries(VIEWS).map(([name, label], index) => html`
              <button type="button" aria-pressed=${name === view} title=${`${label} (${index + 1})`} onClick=${() => setView(name)}>${label}</button>`)}
          </div>
          <div class="stepper zoom">
            <${IconButton} icon="minus" label="Zoom out" shortcut="−" disabled=${zoom === 1} onClick=${() => scaleZoom(1 / ZOOM_STEP)} />
            <button type="button" class="plain" title="Fit the page (0)" onClick=${fitPage}>Fit</button>
            <${IconButton} icon="plus" label="Zoom in" shortcut="+" onClick=${() => scaleZoom(ZOOM_STEP)} />
          </div>
        </div>
        <div class="stage" ref=${stage} tabindex="0" role="group" aria-label="The page, before and after">
          <${StageContent} doc=${doc} sheet=${sheet} />
        </div>
        <div class="tools" role="group" aria-label="Tools">
          ${tool && html`<p class="hint" role="status">${TOOLS[tool].hint}<span class="wide-only"> Or use the arrow keys and Enter.</span></p>`}
          ${Object.entries(TOOLS).map(([name, { label, key, hint }]) => html`
            <button type="button" aria-pressed=${name === tool} disabled=${!canEdit} title=${`${hint} (${key.toUpperCase()})`} onClick=${() => toggleTool(name)}>
              <${Icon} name=${name} />${label}
            </button>`)}
          <button type="button" disabled=${!doc.canUndo} title="Undo the last change (Ctrl+Z)" onClick=${() => doc.undoEdit()}><${Icon} name="undo" />Undo</button>
        </div>
      </section>
      <${Panel} doc=${doc} highlightId=${highlightId} onHighlight=${setHighlightId} />
    </main>`;
}
