// The entry point: the header, the messages, and the screen for the workspace's state.

import { render } from "../vendor/preact.js";
import { useLayoutEffect, useReducer } from "../vendor/hooks.js";
import { describeDocument, getTone } from "../wording.js";
import { workspace } from "../workspace.js";
import { Icon, IconButton, chooseFiles, html, useShortcuts } from "./common.js";
import { Overview } from "./overview.js";
import { Review } from "./review.js";

const TAB_COUNT = 4;

const addFiles = () => chooseFiles((files) => workspace.addFiles(files));

function FileTabs({ documents, current }) {
  const index = documents.indexOf(current);
  const firstIndex = index - (index % TAB_COUNT); // Fixed sets of tabs, so that a click never moves them.
  return html`
    <nav class="tabs" aria-label="Files">
      ${documents.slice(firstIndex, firstIndex + TAB_COUNT).map((doc) => html`
        <button key=${doc.key} type="button" aria-current=${doc === current} title=${`${doc.name}: ${describeDocument(doc)}`} onClick=${() => workspace.showDocument(doc)}>
          <${Icon} name=${getTone(doc)} /><span>${doc.name}</span>
        </button>`)}
    </nav>
    ${documents.length > 1 && html`
      <div class="stepper">
        <${IconButton} icon="previous" label="Previous file" shortcut="Shift+N" disabled=${index === 0} onClick=${() => workspace.stepDocument(-1)} />
        <span>${(index + 1).toLocaleString("en")} of ${documents.length.toLocaleString("en")}</span>
        <${IconButton} icon="next" label="Next file" shortcut="N" disabled=${index === documents.length - 1} onClick=${() => workspace.stepDocument(1)} />
      </div>`}`;
}

function Header() {
  const { documents, current, batchName } = workspace;
  return html`
    <header class=${current ? "has-file" : ""}>
      <h1><img src="icon.svg" alt="" />fewrnet</h1>
      ${current && html`
        <button type="button" aria-label="All files" onClick=${() => workspace.showDocument(null)}><${Icon} name="list" /><span class="wide-only">All files</span></button>
        <${FileTabs} documents=${documents} current=${current} />`}
      ${!batchName && documents.length > 0 && html`
        <button type="button" class="add-files" aria-label="Add files" onClick=${addFiles}><${Icon} name="plus" /><span class="wide-only">Add files</span></button>`}
    </header>`;
}

const Welcome = () => html`
  <main class="welcome">
    <div class="drop-zone">
      <h2>Drop PDFs, images or Office files here</h2>
      <p>See each watermark and stamp, choose which to remove, and download the result.</p>
      <button type="button" class="primary" onClick=${addFiles}>Choose files</button>
      <p class="detail">Your files go only to the machine that runs fewrnet, and are deleted when you close them.</p>
    </div>
  </main>`;

const ConnectionBanner = ({ error }) => html`
  <div class="banner" role="alert">
    <${Icon} name="error" />
    <p>
      ${error.status === 401
        ? "This page's access has ended. Open the address that fewrnet printed when it started."
        : "fewrnet is not answering. Check that it is still running; your choices are kept."}
    </p>
    <button type="button" onClick=${() => workspace.poll()}>Try again</button>
  </div>`;

function Toast({ toast }) {
  const undo = () => {
    workspace.showToast(null);
    toast.undo();
  };
  return html`
    <div class="toast">
      <p>${toast.text}</p>
      ${toast.undo && html`<button type="button" onClick=${undo}>Undo</button>`}
      <${IconButton} icon="close" label="Dismiss" onClick=${() => workspace.showToast(null)} />
    </div>`;
}

function App() {
  const [, redraw] = useReducer((count) => count + 1, 0);
  const { documents, current, batchName, connectionError, toast } = workspace;
  useLayoutEffect(() => {
    workspace.notify = redraw;
    workspace.start();
  }, []);
  useShortcuts({ n: () => workspace.stepDocument(1), "Shift+n": () => workspace.stepDocument(-1) });
  document.title = [current?.name ?? batchName, "fewrnet"].filter(Boolean).join(" – ");
  const hasList = batchName || documents.length > 0;
  return html`
    <${Header} />
    ${connectionError && html`<${ConnectionBanner} error=${connectionError} />`}
    ${hasList && html`<${Overview} isHidden=${Boolean(current)} />`}
    ${current && html`<${Review} doc=${current} />`}
    ${!hasList && batchName === null && html`<${Welcome} />`}
    <div role="status">${toast && html`<${Toast} toast=${toast} />`}</div>`;
}

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault(); // By default, a dropped file replaces the page.
    if (workspace.batchName !== null) return;
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") workspace.addFiles(event.dataTransfer.files);
  });
}
render(html`<${App} />`, document.body);
