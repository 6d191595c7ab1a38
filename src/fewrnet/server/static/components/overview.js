// The list of all files, for uploads and for a batch.

import { useState } from "../vendor/hooks.js";
import { CONCERN_LABELS, describeDocument, formatCount, formatSentence, getTone } from "../wording.js";
import { workspace } from "../workspace.js";
import { Icon, IconButton, html } from "./common.js";
import { DownloadButton } from "./download.js";

const ROWS_PER_PAGE = 100;

const needsReview = (doc) => ["warning", "error"].includes(getTone(doc));
const FILTERS = {
  All: () => true,
  "Need a look": needsReview,
  Checked: (doc) => doc.summary.is_reviewed,
};

function FileRow({ doc }) {
  const { summary, state } = doc;
  const error = state === "failed" && (doc.uploadError?.message ?? summary.error);
  return html`
    <li>
      <button type="button" class="file" onClick=${() => workspace.showDocument(doc)}>
        <${Icon} name=${getTone(doc)} />
        <span class="file-text">
          <strong>${doc.name}</strong>
          <span class="detail">${describeDocument(doc)}${error && `. ${formatSentence(error)}`}</span>
        </span>
        <span class="tags">
          ${state === "done" && summary.concerns.map((concern) => html`<span class="tag">${CONCERN_LABELS[concern]}</span>`)}
          ${summary?.is_reviewed && html`<span class="tag checked">Checked</span>`}
        </span>
      </button>
      ${!workspace.batchName && html`
        <${IconButton} icon="download" label=${`Download ${doc.name}`} disabled=${state !== "done"} onClick=${() => workspace.requestDownload([doc])} />
        <${IconButton} icon="close" label=${`Close and delete ${doc.name}`} onClick=${(event) => workspace.closeDocument(doc, event)} />`}
    </li>`;
}

/** It stays mounted while `isHidden`, to keep its filter and position. */
export function Overview({ isHidden }) {
  const [{ filter, query, offset }, setView] = useState({ filter: "All", query: "", offset: 0 });
  if (isHidden) return null;
  const { documents, batchName } = workspace;
  const matches = documents.filter((doc) => FILTERS[filter](doc) && doc.name.toLowerCase().includes(query.toLowerCase()));
  const start = offset < matches.length ? offset : 0;
  const rows = matches.slice(start, start + ROWS_PER_PAGE);
  const pending = documents.filter(needsReview);
  const showRows = (nextOffset) => setView({ filter, query, offset: nextOffset });
  return html`
    <main class="overview">
      <div class="overview-heading">
        <div>
          <h2>${batchName ?? "Your files"}</h2>
          <p class="detail">${formatCount(documents.length, "file")}${pending.length > 0 && `, ${pending.length.toLocaleString("en")} to look at`}</p>
        </div>
        ${batchName
          ? pending.length > 0 && html`<button type="button" class="primary" onClick=${() => workspace.showDocument(pending[0])}>Start checking</button>`
          : html`<${DownloadButton} documents=${documents} label="Download all" />`}
      </div>
      ${batchName && html`
        <div class="filters">
          <div class="segments" role="group" aria-label="Show">
            ${Object.entries(FILTERS).map(([name, predicate]) => html`
              <button type="button" aria-pressed=${name === filter} onClick=${() => setView({ filter: name, query, offset: 0 })}>
                ${name} <span class="detail">${documents.filter(predicate).length.toLocaleString("en")}</span>
              </button>`)}
          </div>
          <input type="search" placeholder="Find by name" aria-label="Find by name" value=${query} onInput=${(event) => setView({ filter, query: event.target.value, offset: 0 })} />
        </div>`}
      <ul class="files" key=${start}>
        ${rows.map((doc) => html`<${FileRow} key=${doc.key} doc=${doc} />`)}
        ${!rows.length && html`<li class="empty detail">No files match.</li>`}
      </ul>
      ${matches.length > ROWS_PER_PAGE && html`
        <div class="stepper">
          <${IconButton} icon="previous" label="Previous files" disabled=${!start} onClick=${() => showRows(start - ROWS_PER_PAGE)} />
          <span>${(start + 1).toLocaleString("en")}–${(start + rows.length).toLocaleString("en")} of ${matches.length.toLocaleString("en")}</span>
          <${IconButton} icon="next" label="More files" disabled=${start + ROWS_PER_PAGE >= matches.length} onClick=${() => showRows(start + ROWS_PER_PAGE)} />
        </div>`}
    </main>`;
}
