// The open documents, the one on screen, and the connection to the server. Components read this and call its methods.

import { requestJson, startDownload } from "./api.js";
import { ReviewDocument } from "./document.js";

const BUSY_POLL_INTERVAL_MS = 250;
const IDLE_POLL_INTERVAL_MS = 3000; // Polling also keeps the uploads from expiring while the page is open.
const TOAST_DURATION_MS = 10_000;
const DOUBLE_CLICK_INTERVAL_MS = 600;
const STORAGE_PREFIX = "fewrnet-document-";
const MAX_STORAGE_AGE_MS = 12 * 3600 * 1000; // After this long, an expired upload is no longer worth a message.

class Workspace {
  documents = [];
  /** The document on screen, or null for the overview. */
  current = null;
  /** The name of the batch directory, null for uploads, or undefined until the server has answered. */
  batchName = undefined;
  connectionError = null;
  /** Increments when the connection returns, so that failed images are requested again. */
  reconnectCount = 0;
  toast = null;
  /** The documents to download as soon as none of them is busy. */
  pendingDownload = null;
  /** Redraws the page. */
  notify = () => {};
  #closedDocuments = new Set();
  #lastCloseTime = -Infinity;
  #pollTimer;
  #isPolling = false;

  start() {
    addEventListener("hashchange", () => this.#applyLocation());
    addEventListener("pagehide", () => this.#closedDocuments.forEach((doc) => this.#deleteDocument(doc)));
    addEventListener("beforeunload", (event) => {
      if (this.documents.some((doc) => doc.state === "uploading")) event.preventDefault();
    });
    this.poll();
  }

  addFiles(files) {
    const added = [...files].map((file, index) => {
      const key = `${Date.now()}${String(index).padStart(4, "0")}`; // Keys sort in the order of upload.
      return new ReviewDocument(this, { key, name: file.name, file });
    });
    if (!added.length) return;
    this.documents = [...this.documents, ...added];
    for (const doc of added) doc.synchronize();
    this.showDocument(added[0]);
  }

  /** Show `doc`, or the overview if it is null. */
  showDocument(doc, historyMethod = "pushState") {
    if (doc !== this.current) history[historyMethod](null, "", doc ? `#${doc.key}/${doc.pageNumber ?? ""}` : "#");
    this.current = doc;
    doc?.synchronize();
    this.notify();
  }

  showPage(pageNumber) {
    const doc = this.current;
    if (!doc.result || !Number.isFinite(pageNumber)) return;
    doc.pageNumber = Math.min(doc.result.pages, Math.max(1, Math.round(pageNumber)));
    history.replaceState(null, "", `#${doc.key}/${doc.pageNumber}`);
    this.notify();
  }

  /** Show the next (1) or previous (-1) document, or the overview after the last. */
  stepDocument(step) {
    this.showDocument(this.documents[this.documents.indexOf(this.current) + step] ?? null);
  }

  /** Record that the batch file on screen is right as it is, and show the next. */
  async acceptDocument() {
    const doc = this.current;
    if (!doc?.isCurrent) return;
    this.stepDocument(1);
    try {
      doc.applySummary(await requestJson("POST", `${doc.url}/accept`));
    } catch (error) {
      this.showToast({ text: `${doc.name} was not marked as checked: ${error.message}.` });
    }
    this.notify();
  }

  /** Remove `doc` from the page. The server's copy is deleted when the offer to undo has ended. */
  closeDocument(doc, click) {
    // On the second click of a double click or a double tap, the next file is under the pointer.
    if (click.detail > 1 || click.timeStamp - this.#lastCloseTime < DOUBLE_CLICK_INTERVAL_MS) return;
    this.#lastCloseTime = click.timeStamp;
    const index = this.documents.indexOf(doc);
    this.documents = this.documents.toSpliced(index, 1);
    this.#closedDocuments.add(doc);
    if (doc === this.current) this.showDocument(this.documents[index] ?? this.documents.at(-1) ?? null, "replaceState");
    const timer = setTimeout(() => this.#deleteDocument(doc), TOAST_DURATION_MS);
    const undo = () => {
      clearTimeout(timer);
      if (!this.#closedDocuments.delete(doc)) return;
      this.documents = this.documents.toSpliced(index, 0, doc);
      this.showDocument(this.current && doc);
    };
    this.showToast({ text: `Closed ${doc.name}`, undo });
  }

  /** Download the results of `documents` after the next poll at which none is busy. The poll proves that they exist. */
  requestDownload(documents) {
    this.pendingDownload = documents;
    this.notify();
    this.poll();
  }

  /** Show `toast`, which has a `text` and may have an `undo` function, or hide the current one if it is null. */
  showToast(toast) {
    this.toast = toast;
    if (toast) setTimeout(() => this.toast === toast && this.showToast(null), TOAST_DURATION_MS);
    this.notify();
  }

  /** Store what a reload needs to find an upload again. Each has its own entry, so that tabs do not conflict. */
  saveDocument(doc) {
    if (this.batchName || !doc.id || doc.isExpired) return;
    const { key, id, name, choices, isDirty } = doc;
    localStorage.setItem(STORAGE_PREFIX + key, JSON.stringify({ version: 1, key, id, name, choices, isDirty, savedAt: Date.now() }));
  }

  reportConnectionError(error) {
    this.connectionError = error;
    this.notify();
  }

  schedulePoll() {
    const isBusy = !this.connectionError && (this.pendingDownload || this.documents.some((doc) => doc.isBusy));
    clearTimeout(this.#pollTimer);
    this.#pollTimer = setTimeout(() => this.poll(), isBusy ? BUSY_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS);
  }

  async poll() {
    if (this.#isPolling) return;
    this.#isPolling = true;
    try {
      if (this.batchName === undefined) await this.#loadDocuments();
      await this.#refreshDocuments();
      if (this.connectionError) this.reconnectCount++;
      this.connectionError = null;
      this.#startPendingDownload();
    } catch (error) {
      this.connectionError = error;
    }
    this.#isPolling = false;
    this.schedulePoll();
    this.notify();
  }

  async #loadDocuments() {
    const batch = await requestJson("GET", "/api/batch");
    if (batch) {
      this.documents = batch.files.map((summary) => Object.assign(new ReviewDocument(this, { key: summary.id, id: summary.id, name: summary.name }), { summary }));
    } else {
      const storageKeys = Object.keys(localStorage).filter((key) => key.startsWith(STORAGE_PREFIX)).sort();
      const records = storageKeys.map((key) => JSON.parse(localStorage.getItem(key)));
      const summaries = await this.#fetchSummaries(records);
      const isObsolete = (record) => !summaries.has(record.id) && Date.now() - record.savedAt > MAX_STORAGE_AGE_MS;
      for (const record of records.filter(isObsolete)) localStorage.removeItem(STORAGE_PREFIX + record.key);
      this.documents = records.filter((record) => !isObsolete(record)).map((record) => new ReviewDocument(this, record));
    }
    this.batchName = batch?.name ?? null;
    this.#applyLocation();
  }

  async #fetchSummaries(documents) {
    const summaries = await requestJson("POST", "/api/summaries", documents.map((doc) => doc.id));
    return new Map(summaries.map((summary) => [summary.id, summary]));
  }

  async #refreshDocuments() {
    const documents = this.documents.filter((doc) => doc.id && (!this.batchName || doc.isBusy || doc === this.current));
    const counters = documents.map((doc) => doc.requestCounter);
    const summaries = await this.#fetchSummaries(documents);
    documents.forEach((doc, index) => {
      if (doc.requestCounter === counters[index]) doc.applySummary(summaries.get(doc.id));
      doc.synchronize();
    });
  }

  #startPendingDownload() {
    const requested = this.pendingDownload?.filter((doc) => this.documents.includes(doc));
    if (!requested || requested.some((doc) => doc.isBusy)) return;
    this.pendingDownload = null;
    const { ready = [], omitted = [] } = Object.groupBy(requested, (doc) => (doc.state === "done" ? "ready" : "omitted"));
    if (omitted.length) this.showToast({ text: `Not downloaded, because there is no result: ${omitted.map((doc) => doc.name).join(", ")}` });
    if (!ready.length) return;
    startDownload(requested.length === 1 ? `${ready[0].url}/result` : `/api/archive?${ready.map((doc) => `id=${doc.id}`).join("&")}`);
  }

  #deleteDocument(doc) {
    this.#closedDocuments.delete(doc);
    doc.deleteFromServer();
    localStorage.removeItem(STORAGE_PREFIX + doc.key);
  }

  #applyLocation() {
    const [key, pageNumber] = location.hash.slice(1).split("/");
    this.current = this.documents.find((doc) => doc.key === key) ?? null;
    if (this.current && Number(pageNumber) >= 1) this.current.pageNumber = Number(pageNumber);
    this.showDocument(this.current);
  }
}

export const workspace = new Workspace();
