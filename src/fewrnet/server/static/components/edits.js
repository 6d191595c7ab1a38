// The boxes and the color that the user chose, each with what it achieved.

import { ALL_PAGES, computeFractionInside, formatBoxes, includesPage, isInsideBoxes, listBoxes } from "../choices.js";
import { BOX_LABELS, formatPages } from "../wording.js";
import { workspace } from "../workspace.js";
import { Icon, IconButton, Switch, html } from "./common.js";

const MIN_OVERLAP_FRACTION = 0.3; // Of a mark or of a box, for the mark to count as the outcome of the box.

/** Return {text, hasFailed} for a box. Only a mark that the box itself produced counts as its success. */
function describeBox({ result }, { action, pages, box }) {
  if (action === "protect") return { text: "Nothing in this box changes" };
  const overlaps = (mark) => includesPage(pages, mark.page) && Math.max(computeFractionInside(mark.box, box), computeFractionInside(box, mark.box)) >= MIN_OVERLAP_FRACTION;
  const listPages = (marks) => (result.pages > 1 ? ` on ${formatPages(marks)}` : "");
  const isErased = (mark) => mark.method === "erase" || mark.method === "object";
  const produced = result.manualMarks.filter((mark) => mark.isRemoved && overlaps(mark) && (action === "erase" ? isErased(mark) : !["erase", "color"].includes(mark.method)));
  const enclosed = result.allMarks.filter((mark) => mark.number && mark.isRemoved && isInsideBoxes(mark, [[pages, box]]));
  if (action === "erase") {
    const erased = produced.length ? produced : enclosed;
    return erased.length ? { text: `Erased${listPages(erased)}` } : { text: "Nothing lies wholly inside this box", hasFailed: true };
  }
  const remaining = [...produced, ...enclosed].filter((mark) => mark.remains);
  if (remaining.length) return { text: `The mark is still visible${listPages(remaining)}`, hasFailed: true };
  if (produced.length) return { text: `Found and removed a mark${listPages(produced)}` };
  if (enclosed.length) return { text: `Nothing more found; mark ${enclosed[0].number} is already removed`, hasFailed: true };
  return { text: "No mark found, so nothing changed", hasFailed: true };
}

function BoxRow({ doc, boxes, item, onHighlight }) {
  const { action, index, pages } = item;
  const { text, hasFailed } = doc.isCurrent ? describeBox(doc, item) : { text: doc.isBusy ? "Working…" : "" };
  const replaceBox = (...replacements) => doc.editChoices(formatBoxes(boxes.toSpliced(boxes.indexOf(item), 1, ...replacements)));
  const isEverywhere = pages === ALL_PAGES;
  const isMultipage = doc.result.pages > 1;
  return html`
    <li class="card" onPointerEnter=${() => onHighlight(action + index)} onPointerLeave=${() => onHighlight(null)}>
      <div class="card-main">
        <span class="edit-icon ${action}"><${Icon} name=${action} /></span>
        <div class="card-text">
          <strong>
            ${BOX_LABELS[action]} box
            ${isMultipage && !isEverywhere && html`<button type="button" class="link" onClick=${() => workspace.showPage(Number.parseInt(pages))}>page ${pages}</button>`}
          </strong>
          <span class="detail ${hasFailed ? "warning" : ""}">${text}</span>
        </div>
        <${IconButton} icon="close" label=${`Delete ${BOX_LABELS[action].toLowerCase()} box`} onClick=${() => replaceBox()} />
      </div>
      ${(isMultipage || (hasFailed && action === "also")) && html`
        <div class="card-footer">
          ${hasFailed && action === "also" && html`<button type="button" class="link" onClick=${() => replaceBox({ ...item, action: "erase" })}>Erase this box instead</button>`}
          ${isMultipage && html`<${Switch} label="On all pages" isOn=${isEverywhere} onChange=${(isOn) => replaceBox({ ...item, pages: isOn ? ALL_PAGES : doc.pageNumber })} />`}
        </div>`}
    </li>`;
}

function ColorRow({ doc }) {
  const marks = doc.result.manualMarks.filter((mark) => mark.isRemoved && mark.method === "color");
  const outcome = marks.length ? `Removed${doc.result.pages > 1 ? ` on ${formatPages(marks)}` : ""}` : "No ink of this color found in a scanned image";
  const color = `#${doc.choices.color}`.toLowerCase();
  return html`
    <li class="card">
      <div class="card-main">
        <span class="edit-icon swatch" style=${{ background: color }} />
        <div class="card-text">
          <strong>Ink of color ${color}</strong>
          <span class="detail ${doc.isCurrent && !marks.length ? "warning" : ""}">${doc.isCurrent ? outcome : "Working…"}</span>
        </div>
        <${IconButton} icon="close" label="Stop removing this color" onClick=${() => doc.editChoices({ color: null })} />
      </div>
    </li>`;
}

export function Edits({ doc, onHighlight }) {
  const boxes = listBoxes(doc.choices);
  if (!boxes.length && !doc.choices.color) return null;
  return html`
    <h3>Your edits</h3>
    <ul class="cards" aria-label="Your edits">
      ${boxes.map((item) => html`<${BoxRow} key=${item.action + item.index} doc=${doc} boxes=${boxes} item=${item} onHighlight=${onHighlight} />`)}
      ${doc.choices.color && html`<${ColorRow} doc=${doc} />`}
    </ul>`;
}
