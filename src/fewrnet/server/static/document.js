// One file on the server: its state there, and the choices that the user has made but the server may not have yet.

import { RequestQueue, fetchBody, requestJson } from "./api.js";
import { createSelector, encodeSelection } from "./choices.js";

const uploadQueue = new RequestQueue(1);

/** Return a result of the HTTP API with its marks indexed for display. */
function indexResult(result) {
  const manualIds = new Set(result.manual_ids);
  const marks = [...result.marks.map((mark) => ({ ...mark, isRemoved: true })), ...result.left]
    .map((mark) => ({ isRemoved: false, ...mark, group: mark.group ?? mark.id }))
    .sort((first, second) => first.page - second.page || first.box[1] - second.box[1] || first.id.localeCompare(second.id));
  const { detected = [], manual = [] } = Object.groupBy(marks, (mark) => (manualIds.has(mark.id) ? "manual" : "detected"));
  const groups = [...Map.groupBy(detected, (mark) => mark.group)].map(([id, members], index) => ({ id, number: index + 1, marks: members }));
  for (const group of groups) for (const mark of group.marks) mark.number = group.number;
  return { ...result, allMarks: marks, manualMarks: manual, groups, marksByPage: Map.groupBy(detected, (mark) => mark.page) };
}

export class ReviewDocument {
  /** The latest summary from the server, or null until the upload is complete. */
  summary = null;
  /** The latest successful result, which stays on screen while another is computed. */
  result = null;
  uploadError = null;
  isExpired = false;
  /** The page on screen, or null until the user or the first result selects one. */
  pageNumber = null;
  /** Changes when a request starts or ends, so that a poll that overlaps one can be ignored. */
  requestCounter = 0;
  #workspace;
  #password = null;
  #history = [];
  #isStale = true;
  #isSyncing = false;

  /** `key` identifies the document in the page's URL. Unlike `id`, it exists before the upload and survives another. */
  constructor(workspace, { key, id = null, name, choices = {}, isDirty = false, file = null }) {
    Object.assign(this, { key, id, name, choices, isDirty, file });
    this.#workspace = workspace;
  }

  get url() {
    return `/api/documents/${this.id}`;
  }

  /** "expired", "uploading", "working", "failed" or "done". */
  get state() {
    if (this.isExpired) return "expired";
    if (this.uploadError) return "failed";
    if (!this.id) return "uploading";
    return this.isDirty || !this.summary ? "working" : this.summary.state;
  }

  get isBusy() {
    return ["uploading", "working"].includes(this.state);
  }

  /** Whether `result` is the outcome of `choices`. */
  get isCurrent() {
    return this.state === "done" && !this.#isStale;
  }

  get canUndo() {
    return this.#history.length > 0;
  }

  /** Select or deselect `marks` for removal, and apply other `changes` to the choices. */
  editChoices(changes, marks = [], isSelected = true) {
    const [wasSelected, editedIds] = [createSelector(this.choices), new Set(marks.map((mark) => mark.id))];
    this.#history.push(this.choices);
    const selector = (mark) => (editedIds.has(mark.id) ? isSelected : wasSelected(mark));
    this.submitChoices(encodeSelection({ ...this.choices, ...changes }, this.result.groups, selector));
  }

  undoEdit() {
    if (this.canUndo) this.submitChoices(this.#history.pop());
  }

  /** Process the document with `choices`. The server remembers `password`, which the browser never stores. */
  submitChoices(choices, password = this.#password) {
    this.choices = { ...choices };
    this.#password = password;
    this.isDirty = true;
    this.#publish();
    this.synchronize();
  }

  /** Upload `file` in the place of a document that expired or failed to upload, and apply the same choices. */
  restartUpload(file = this.file) {
    Object.assign(this, { file, name: file.name, id: null, summary: null, result: null, isExpired: false, uploadError: null });
    this.isDirty = Object.keys(this.choices).length > 0;
    this.#publish();
    this.synchronize();
  }

  /** Take the summary from a poll. `summary` is undefined if the server no longer has the document. */
  applySummary(summary) {
    if (this.#isSyncing) return;
    this.isExpired = !summary;
    if (summary?.job_id !== this.summary?.job_id || summary?.state !== this.summary?.state) this.#isStale = true;
    this.summary = summary ?? this.summary;
  }

  /** Send what the server lacks, then fetch what the page lacks. One request at a time keeps the choices in order. */
  async synchronize() {
    if (this.#isSyncing || !this.#getNextRequest()) return;
    this.#isSyncing = true;
    try {
      for (let request; (request = this.#getNextRequest()); this.#publish()) {
        this.requestCounter++;
        this.#applyState(await request());
      }
    } catch (error) {
      this.#handleError(error);
    }
    this.#isSyncing = false;
    this.requestCounter++;
    this.#publish();
    this.#workspace.schedulePoll();
  }

  deleteFromServer() {
    this.isExpired = true;
    if (this.id) fetch(this.url, { method: "DELETE", keepalive: true }).catch(() => {});
  }

  #getNextRequest() {
    if (this.isExpired || this.uploadError) return null;
    if (!this.id) return () => this.#uploadFile();
    if (this.isDirty) return () => this.#sendChoices();
    return this.#isStale && this === this.#workspace.current ? () => requestJson("GET", this.url) : null;
  }

  async #uploadFile() {
    const url = `/api/documents?name=${encodeURIComponent(this.name)}`;
    const state = await uploadQueue.enqueue(() => fetchBody(url, { method: "POST", body: this.file }));
    this.id = state.id;
    if (this.isExpired) this.deleteFromServer(); // The user closed it during the upload.
    return state;
  }

  async #sendChoices() {
    const choices = this.choices;
    const state = await requestJson("PUT", `${this.url}/choices`, { ...choices, password: this.#password });
    this.isDirty = this.choices !== choices;
    return state;
  }

  #applyState(state) {
    const result = state.state === "done" ? state : state.previous_result;
    this.summary = state;
    this.result = result && indexResult(result);
    this.#isStale = false;
    if (!this.isDirty) this.choices = state.choices;
    if (result) this.pageNumber ??= this.result.allMarks.find((mark) => mark.method !== "erase" && needsAttention(mark))?.page ?? 1;
  }

  #handleError(error) {
    if (!this.id) this.uploadError = error;
    else if (error.status === 404) this.isExpired = true;
    else if (error.isConnectionError) this.#workspace.reportConnectionError(error);
    else {
      this.#workspace.showToast({ text: `The change was not applied: ${error.message}.` });
      this.#isStale = this.isDirty; // Fetch the choices that the server has.
      this.isDirty = false;
    }
  }

  #publish() {
    this.#workspace.saveDocument(this);
    this.#workspace.notify();
  }
}

/** Return whether a person should look at what happened to `mark`. */
export const needsAttention = (mark) => (mark.isRemoved ? mark.remains || mark.content_may_be_missing : mark.doubtful);

/** Return the CSS class for the outcome of `mark`. */
export const getMarkClass = (mark) => (needsAttention(mark) ? "attention" : mark.isRemoved ? "removed" : "kept");
