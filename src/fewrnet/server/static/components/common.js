// The template tag, and the small components and hooks that the others share.

import { useImage } from "../images.js";
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

/** Interpolated values become text nodes and properties, so a name or a mark's text is never parsed as HTML. */
export const html = htm.bind(h);

const ICON_PATHS = {
  previous: "M12 5l-5 5 5 5",
  next: "M8 5l5 5-5 5",
  plus: "M10 4v12M4 10h12",
  minus: "M4 10h12",
  close: "M5 5l10 10M15 5L5 15",
  list: "M4 5h12M4 10h12M4 15h12",
  download: "M10 3v10M6 9l4 4 4-4M4 17h12",
  undo: "M7 4L3 8l4 4M3 8h9a4 4 0 010 8H9",
  ok: "M4 10.5l4 4 8-9",
  warning: "M10 3l8 14H2zM10 8v4M10 14.5v.1",
  error: "M10 2.5a7.5 7.5 0 100 15 7.5 7.5 0 000-15zM10 6v5M10 13.7v.1",
  busy: "M10 3a7 7 0 107 7",
  also: "M3 7V3h4M13 3h4v4M17 13v4h-4M7 17H3v-4M7 10h6",
  erase: "M8 16l-5-5 8-8 6 6-7 7zM7 7l6 6M8 16h9",
  protect: "M10 2l7 3v5c0 4-3 7-7 8-4-1-7-4-7-8V5z",
  color: "M10 2c3 4 6 7 6 10a6 6 0 01-12 0c0-3 3-6 6-10z",
  split: "M7 6l-4 4 4 4M13 6l4 4-4 4",
};

export const Icon = ({ name }) => html`<svg class="icon icon-${name}" viewBox="0 0 20 20" aria-hidden="true"><path d=${ICON_PATHS[name]} /></svg>`;

export const IconButton = ({ icon, label, shortcut, ...properties }) => html`
  <button type="button" class="icon-button" aria-label=${label} title=${shortcut ? `${label} (${shortcut})` : label} ...${properties}>
    <${Icon} name=${icon} />
  </button>`;

export const Switch = ({ label, accessibleName, isOn, isMixed = false, onChange }) => html`
  <label class="switch">
    <span>${label}</span>
    <input type="checkbox" aria-label=${accessibleName} checked=${isOn} indeterminate=${isMixed} onChange=${(event) => onChange(event.target.checked)} />
  </label>`;

/** Return the CSS that positions an element on a box, which is in fractions of its parent. */
export function toBoxStyle([left, top, right, bottom]) {
  const toPercent = (fraction) => `${100 * fraction}%`;
  return { left: toPercent(left), top: toPercent(top), width: toPercent(right - left), height: toPercent(bottom - top) };
}

/** An image that loads only while it is in view. `children` are positioned on top of it. */
export function Thumbnail({ url, children }) {
  const element = useRef();
  const [isVisible, setVisible] = useState(false);
  useLayoutEffect(() => {
    const observer = new IntersectionObserver((entries) => setVisible(entries.at(-1).isIntersecting));
    observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  const { image } = useImage(isVisible ? url : null, "thumbnail");
  return html`
    <span class="thumbnail" ref=${element}>
      <span class="thumbnail-page" style=${{ "--aspect-ratio": image?.aspectRatio ?? Math.SQRT1_2 }}>
        ${image && html`<img src=${image.source} alt="" draggable=${false} />`}${children}
      </span>
    </span>`;
}

/** Call `actions[key]` for each key press outside a text field. Letters are lowercase, as in "Shift+n" or "Control+z". */
export function useShortcuts(actions) {
  useLayoutEffect(() => {
    const handleKey = (event) => {
      if (event.defaultPrevented || event.altKey || event.target.matches("input:not([type=checkbox], [type=color])")) return;
      const key = /^[a-z]$/i.test(event.key) ? (event.shiftKey ? "Shift+" : "") + event.key.toLowerCase() : event.key;
      const action = actions[(event.ctrlKey || event.metaKey ? "Control+" : "") + key];
      if (!action) return;
      event.preventDefault();
      action(event);
    };
    document.addEventListener("keydown", handleKey);
    return () => document.removeEventListener("keydown", handleKey);
  });
}

/** Open the browser's file dialog, and call `onChoose` with the files. */
export function chooseFiles(onChoose, multiple = true) {
  const input = Object.assign(document.createElement("input"), { type: "file", multiple });
  input.addEventListener("change", () => input.files.length && onChoose(input.files));
  input.click();
}
