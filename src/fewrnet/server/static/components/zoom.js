// Zooming by buttons, Ctrl+wheel and pinch, and panning by mouse. One finger pans through native scrolling.

import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";

const MAX_ZOOM = 12;
const WHEEL_PX_PER_DOUBLING = 200;

/** Return the zoom of the scrolling element in `stageRef`, and a function that multiplies it. A factor of 0 resets it. */
export function useZoom(stageRef) {
  const [zoom, setZoom] = useState(1);
  const latestZoom = useRef(1);

  /** Keep the point of the page under `anchor`, in client coordinates, where it is. */
  function scaleZoom(factor, anchor) {
    const stage = stageRef.current;
    const viewport = stage.getBoundingClientRect();
    const [x, y] = anchor ?? [viewport.x + viewport.width / 2, viewport.y + viewport.height / 2];
    const before = stage.firstElementChild.getBoundingClientRect();
    latestZoom.current = Math.min(MAX_ZOOM, Math.max(1, latestZoom.current * factor));
    stage.style.setProperty("--zoom", latestZoom.current);
    const after = stage.firstElementChild.getBoundingClientRect();
    const ratio = after.width / before.width;
    stage.scrollBy(after.x + ratio * (x - before.x) - x, after.y + ratio * (y - before.y) - y);
    setZoom(latestZoom.current);
  }

  useLayoutEffect(() => {
    const stage = stageRef.current;
    let pinchDistance = null;
    const handleTouch = (event) => {
      if (event.touches.length !== 2) return void (pinchDistance = null);
      const [first, second] = event.touches;
      const distance = Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY);
      if (event.cancelable) event.preventDefault();
      if (pinchDistance) scaleZoom(distance / pinchDistance, [(first.clientX + second.clientX) / 2, (first.clientY + second.clientY) / 2]);
      pinchDistance = distance;
    };
    for (const type of ["touchstart", "touchmove", "touchend"]) stage.addEventListener(type, handleTouch, { passive: false });
    stage.addEventListener("wheel", (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      scaleZoom(2 ** (-event.deltaY / WHEEL_PX_PER_DOUBLING), [event.clientX, event.clientY]);
    }, { passive: false });
    stage.addEventListener("pointermove", (event) => {
      const isPanning = event.pointerType === "mouse" && event.buttons === 1 && event.target.matches(".sheet");
      if (isPanning) stage.scrollBy(-event.movementX, -event.movementY);
    });
  }, []);
  return [zoom, scaleZoom];
}
