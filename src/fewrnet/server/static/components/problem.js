// Explains why a document has no result, and offers the way forward.

import { useRef } from "../vendor/hooks.js";
import { CRASH_EXIT_CODE, LOCKED_EXIT_CODE, SIGNED_EXIT_CODE, formatSentence } from "../wording.js";
import { workspace } from "../workspace.js";
import { chooseFiles, html } from "./common.js";

const Card = ({ doc, title, text, action, onSubmit, children }) => html`
  <form class="problem" onSubmit=${(event) => { event.preventDefault(); onSubmit(event.target); }}>
    <div role="alert">
      <h2>${title}</h2>
      <p class="detail">${doc.name}</p>
      <p>${text}</p>
    </div>
    ${children}
    <div class="actions">
      <button class="primary">${action}</button>
      ${doc.canUndo && doc.result && !doc.isExpired && html`<button type="button" onClick=${() => doc.undoEdit()}>Undo my last change</button>`}
    </div>
  </form>`;

const ownerLockedDocuments = new WeakSet(); // The error for a wrong password may not mention the owner.
const answeredMessages = new WeakMap(); // By document, the error that its latest password was an answer to.

function PasswordCard({ doc, message }) {
  const input = useRef();
  if (message.includes("owner")) ownerLockedDocuments.add(doc);
  const [title, label, text] = ownerLockedDocuments.has(doc)
    ? ["This PDF forbids changes", "Owner’s password", "It has marks, but only its owner may change it. Enter the owner’s password to remove them."]
    : ["This PDF is encrypted", "Password", "Enter its password to open it."];
  const isWrong = /wrong|incorrect/.test(message) || answeredMessages.get(doc) === message;
  const submitPassword = () => {
    answeredMessages.set(doc, message);
    doc.submitChoices(doc.choices, input.current.value);
  };
  return html`
    <${Card} doc=${doc} title=${title} text=${isWrong ? "That password is not right. Try again." : text} action="Unlock" onSubmit=${submitPassword}>
      <label class="field">${label}<input ref=${input} type="password" autocomplete="off" required /></label>
    <//>`;
}

/** `error` has a `message` and an `exitCode`. Key this by document, so that a typed password stays with its file. */
export function Problem({ doc, error, onRetry }) {
  if (doc.isExpired) {
    const text = "The server was restarted, or the file was unused for an hour. Add it again, and your choices are applied to it.";
    const upload = () => (doc.file ? doc.restartUpload() : chooseFiles(([file]) => doc.restartUpload(file), false));
    return html`<${Card} doc=${doc} title="This file is no longer on the server" text=${text} action=${doc.file ? "Upload again" : "Choose the file again"} onSubmit=${upload} />`;
  }
  const cause = error.exitCode === CRASH_EXIT_CODE ? `It may be damaged: it ${error.message}. Your other files are not affected` : error.message;
  const text = error.isConnectionError ? "The connection failed, or the file could not be read." : formatSentence(cause);
  if (doc.uploadError) {
    return html`<${Card} doc=${doc} title="This file was not uploaded" text=${text} action="Try again" onSubmit=${() => doc.restartUpload()} />`;
  }
  if (error.exitCode === LOCKED_EXIT_CODE) return html`<${PasswordCard} doc=${doc} message=${error.message} />`;
  if (error.exitCode === SIGNED_EXIT_CODE) {
    return html`
      <${Card} doc=${doc} title="This file is signed" text="Removing its marks makes its digital signatures invalid in the cleaned copy."
        action="Clean it anyway" onSubmit=${() => doc.submitChoices({ ...doc.choices, invalidate_signatures: true })} />`;
  }
  if (onRetry) return html`<${Card} doc=${doc} title="This page cannot be shown" text=${text} action="Try again" onSubmit=${onRetry} />`;
  // Without a result, mark IDs in the choices are from another file, which the user chose after the first had expired.
  const choices = doc.result || workspace.batchName ? doc.choices : { ...doc.choices, keep: [], only: [] };
  const title = doc.result ? "The change was not applied" : "This file was not cleaned";
  return html`<${Card} doc=${doc} title=${title} text=${text} action="Try again" onSubmit=${() => doc.submitChoices(choices)} />`;
}
