// The side panel: the outcome, the marks of the whole document by group, the user's own edits, and the final actions.

import { createSelector, isInsideBoxes } from "../choices.js";
import { getMarkClass, needsAttention } from "../document.js";
import { formatImageUrl } from "../images.js";
import { capitalize, describeDocument, formatPages, formatSentence } from "../wording.js";
import { workspace } from "../workspace.js";
import { Icon, Switch, Thumbnail, html } from "./common.js";
import { DownloadButton } from "./download.js";
import { Edits } from "./edits.js";

const THUMBNAIL_SIZE_PX = 128;
const PROTECTED_FRACTION = 0.999;

/** Return the lines that say what happened to the marks of a group, as [text, marks, isWarning]. */
function describeOutcomes(doc, marks, isSelected) {
  const describeMark = (mark) => {
    if (!doc.isCurrent && isSelected(mark) !== mark.isRemoved) return isSelected(mark) ? "Removing…" : "Putting back…";
    if (mark.isRemoved && mark.remains) return "Still visible";
    if (mark.isRemoved) return mark.content_may_be_missing ? "Removed, but text under it may be missing" : "Removed";
    if (isInsideBoxes(mark, doc.choices.protect, PROTECTED_FRACTION)) return "Protected";
    if (isSelected(mark)) return "Could not be removed";
    return mark.doubtful ? "Doubtful, so kept" : "Kept";
  };
  return [...Map.groupBy(marks, describeMark)].map(([text, members]) => [text, members, doc.isCurrent && members.some(needsAttention)]);
}

function GroupRow({ doc, group, isSelected, isHighlighted, onHighlight }) {
  const { id, number, marks } = group;
  const [first] = marks;
  const { has_page_images: hasImages, is_other_model: isReadOnly, pages: pageCount } = doc.result;
  const name = `${first.kind} ${number}`;
  const selectedCount = marks.filter(isSelected).length;
  const isMixed = selectedCount > 0 && selectedCount < marks.length;
  const marksHere = marks.filter((mark) => mark.page === doc.pageNumber);
  const isSelectedHere = marksHere.every(isSelected);
  const showNext = (members) => workspace.showPage((members.find((mark) => mark.page > doc.pageNumber) ?? members[0]).page);
  const [highlight, clearHighlight] = [() => onHighlight(id), () => onHighlight(null)];
  return html`
    <li id=${`group-${id}`} class="card ${isHighlighted ? "highlighted" : ""}"
      onPointerEnter=${highlight} onPointerLeave=${clearHighlight} onFocusIn=${highlight} onFocusOut=${clearHighlight}>
      <div class="card-main">
        ${hasImages && html`
          <button type="button" class="mark-thumbnail" aria-label=${`Show ${name}`} onClick=${() => marksHere.length || showNext(marks)}>
            <${Thumbnail} url=${formatImageUrl(doc, first.page, "before", THUMBNAIL_SIZE_PX, first.box)} />
          </button>`}
        <div class="card-text">
          <strong><span class="badge ${getMarkClass(marks.find(needsAttention) ?? first)}">${number}</span>${capitalize(first.kind)}</strong>
          ${first.text && html`<q title=${first.text}>${first.text}</q>`}
          ${describeOutcomes(doc, marks, isSelected).map(([text, members, isWarning]) => html`
            <span class="detail ${isWarning ? "warning" : ""}">
              ${text}${pageCount > 1 && html`${" · "}<button type="button" class="link" onClick=${() => showNext(members)}>${formatPages(members)}</button>`}
            </span>`)}
        </div>
        ${!isReadOnly && html`
          <${Switch} label="Remove" accessibleName=${`Remove ${name}`} isOn=${selectedCount === marks.length} isMixed=${isMixed}
            onChange=${(isOn) => doc.editChoices({}, marks, isOn)} />`}
      </div>
      ${!isReadOnly && hasImages && marksHere.length > 0 && marksHere.length < marks.length && html`
        <div class="card-footer">
          ${isMixed && html`<button type="button" class="link" onClick=${() => doc.editChoices({}, marks, isSelectedHere)}>Same on all pages</button>`}
          <${Switch} label=${`Remove on page ${doc.pageNumber}`} accessibleName=${`Remove on page ${doc.pageNumber}: ${name}`} isOn=${isSelectedHere}
            onChange=${(isOn) => doc.editChoices({}, marksHere, isOn)} />
        </div>`}
    </li>`;
}

const OtherModelNote = ({ doc }) => html`
  <div class="note">
    <p>This file was cleaned with another model. To change its choices, serve the batch with that <code>--model</code>, or clean the file again with this one.</p>
    <button type="button" onClick=${() => doc.submitChoices({ ...doc.choices, keep: [], only: [] })}>Clean again</button>
  </div>`;

function Actions({ doc }) {
  const command = doc.isCurrent ? doc.result.command : "…";
  return html`
    <div class="panel-actions">
      ${doc.result && html`<details><summary>The same from the command line</summary><code>${command}</code></details>`}
      ${workspace.batchName
        ? html`
          <p class="detail">Each change is saved to the batch’s output at once.</p>
          <div class="actions">
            <button type="button" class="primary" disabled=${!doc.isCurrent} onClick=${() => workspace.acceptDocument()}>Looks right<kbd>A</kbd></button>
            <button type="button" onClick=${() => workspace.stepDocument(1)}>Skip<kbd>N</kbd></button>
          </div>`
        : html`
          <div class="actions">
            <${DownloadButton} documents=${[doc]} label="Download" />
            <button type="button" onClick=${(event) => workspace.closeDocument(doc, event)}>Close and delete</button>
          </div>`}
    </div>`;
}

export function Panel({ doc, highlightId, onHighlight }) {
  const result = doc.isExpired ? null : doc.result;
  const isSelected = createSelector(doc.choices);
  const isEmpty = result && doc.isCurrent && !result.allMarks.length && result.has_page_images;
  return html`
    <aside class="panel" aria-label="Marks">
      <div class="panel-heading">
        <h2 aria-live="polite">${describeDocument(doc)}</h2>
        <progress class=${doc.isBusy ? "" : "idle"} aria-label="Progress" value=${doc.summary?.state === "working" ? doc.summary.progress : 0} />
      </div>
      <div class="panel-body" key=${doc.key}>
        ${result?.is_other_model && html`<${OtherModelNote} doc=${doc} />`}
        ${isEmpty && html`<p class="detail">If you see one, choose Remove under the page and drag a box around it.</p>`}
        <ul class="cards">
          ${result?.groups.map((group) => html`
            <${GroupRow} key=${group.id} doc=${doc} group=${group} isSelected=${isSelected} isHighlighted=${group.id === highlightId} onHighlight=${onHighlight} />`)}
        </ul>
        ${result && html`<${Edits} doc=${doc} onHighlight=${onHighlight} />`}
        ${result?.notes.map((note) => html`<p class="note"><${Icon} name="warning" />${formatSentence(note)}</p>`)}
      </div>
      <${Actions} doc=${doc} />
    </aside>`;
}
