// Drawing a box or choosing a point on the page, by mouse, touch or keyboard.

import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { html, toBoxStyle } from "./common.js";

export const ARROW_STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const INITIAL_BOX = [0.35, 0.4, 0.65, 0.6];
const INITIAL_POINT = [0.5, 0.5, 0.5, 0.5];
const BOX_STEP = 0.02;
const POINT_STEP = 0.004;
const MIN_BOX_SIZE_PX = 5;

const clampFraction = (value) => Math.round(1e4 * Math.min(1, Math.max(0, value))) / 1e4;

/** Return the position of a pointer event as [x, y] fractions of `element`. */
export function toFractions({ clientX, clientY }, element) {
  const { x, y, width, height } = element.getBoundingClientRect();
  return [clampFraction((clientX - x) / width), clampFraction((clientY - y) / height)];
}

/** Calls `onFinish` with a box, or for the color tool with a point, in fractions of the page. */
export function DrawingLayer({ tool, onFinish }) {
  const isPoint = tool === "color";
  const [box, setBox] = useState(null);
  const [layer, anchor] = [useRef(), useRef(null)];
  useLayoutEffect(() => layer.current.focus({ preventScroll: true }), []);

  const initialBox = isPoint ? INITIAL_POINT : INITIAL_BOX;
  const isLargeEnough = ([left, top, right, bottom]) =>
    isPoint || Math.min((right - left) * layer.current.offsetWidth, (bottom - top) * layer.current.offsetHeight) >= MIN_BOX_SIZE_PX;
  const finish = (finalBox) => (isLargeEnough(finalBox) ? onFinish(isPoint ? finalBox.slice(0, 2) : finalBox) : setBox(null));
  const computeBox = (event) => {
    const [x, y] = toFractions(event, layer.current);
    const [anchorX, anchorY] = isPoint ? [x, y] : anchor.current;
    return [Math.min(anchorX, x), Math.min(anchorY, y), Math.max(anchorX, x), Math.max(anchorY, y)];
  };
  const cancelDrag = () => {
    anchor.current = null;
    setBox(null);
  };
  const handleDown = (event) => {
    if (!event.isPrimary || event.button) return cancelDrag(); // A second finger starts a pinch.
    layer.current.setPointerCapture(event.pointerId);
    anchor.current = toFractions(event, layer.current);
  };
  const handleUp = (event) => {
    if (anchor.current) finish(computeBox(event));
    anchor.current = null;
  };
  const handleKey = (event) => {
    const [currentBox, step] = [box ?? initialBox, ARROW_STEPS[event.key]];
    if (!step && event.key !== "Enter") return;
    event.preventDefault();
    if (!step) return finish(currentBox);
    const distance = isPoint && !event.shiftKey ? POINT_STEP : BOX_STEP;
    const isResizing = event.shiftKey && !isPoint;
    setBox((previous) => {
      const moved = (previous ?? initialBox).map((edge, side) => (isResizing && side < 2 ? edge : clampFraction(edge + distance * step[side % 2])));
      return isLargeEnough(moved) ? moved : previous;
    });
  };
  return html`
    <div class="drawing-layer" ref=${layer} tabindex="0" role="application" aria-label="Arrow keys move, Shift and arrow keys resize, Enter confirms"
      onPointerDown=${handleDown} onPointerMove=${(event) => anchor.current && setBox(computeBox(event))} onPointerUp=${handleUp}
      onPointerCancel=${cancelDrag} onKeyDown=${handleKey}>
      ${box && html`<div class="outline box draft ${tool}" style=${toBoxStyle(box)} />`}
    </div>`;
}
