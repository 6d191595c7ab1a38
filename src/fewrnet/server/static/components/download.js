// The button that downloads one result or an archive of several.

import { workspace } from "../workspace.js";
import { Icon, html } from "./common.js";

/** A click during work counts: the download starts when the work has ended. */
export function DownloadButton({ documents, label }) {
  const { pendingDownload, connectionError } = workspace;
  const isWaiting = pendingDownload?.length === documents.length && pendingDownload[0] === documents[0];
  const isPossible = !connectionError && documents.some((doc) => doc.isBusy || doc.state === "done");
  return html`
    <button type="button" class="primary" disabled=${!isPossible} onClick=${() => workspace.requestDownload(documents)}>
      <${Icon} name=${isWaiting ? "busy" : "download"} />${isWaiting ? "Downloads when ready…" : label}
    </button>`;
}
