// Loads page images through a queue, and caches them in memory. The server forbids the browser's disk cache.

import { RequestQueue, fetchBody } from "./api.js";
import { useEffect, useRef, useState } from "./vendor/hooks.js";
import { workspace } from "./workspace.js";

const MAX_CACHE_BYTES = 150e6;
const PAPER_LEVEL = 240; // A pixel whose darkest channel is lighter than this is not ink.
const INK_SEARCH_RADIUS_PX = 5;

// Thumbnails have their own queue, so that they never delay the page on screen.
const queues = { page: new RequestQueue(2), thumbnail: new RequestQueue(1) };
const cache = new Map(); // Ordered from the least recently used.
let cacheBytes = 0;

/** Return the URL of a page's "before", "after" or "changes" image. It does not wait for work in progress. */
export function formatImageUrl(doc, pageNumber, view, size, box) {
  const query = new URLSearchParams({ wait: 0, size });
  if (view !== "before") query.set("revision", doc.result.revision);
  if (box) query.set("crop", box.join());
  return `${doc.url}/pages/${pageNumber}/${view}?${query}`;
}

async function loadImage(url) {
  if (cache.has(url)) return cache.get(url);
  const blob = await fetchBody(url, {}, "blob");
  const element = Object.assign(new Image(), { src: URL.createObjectURL(blob) });
  await new Promise((onload, onerror) => Object.assign(element, { onload, onerror }));
  const image = { url, source: element.src, aspectRatio: element.width / element.height, byteCount: blob.size };
  cacheBytes += image.byteCount - (cache.get(url)?.byteCount ?? 0);
  cache.set(url, image);
  for (const oldest of cache.values()) {
    if (cacheBytes <= MAX_CACHE_BYTES || oldest === image) break;
    cache.delete(oldest.url);
    cacheBytes -= oldest.byteCount;
    URL.revokeObjectURL(oldest.source);
  }
  return image;
}

/**
 * Load `url`, unless it is null, and return {image, error, isLoading}. A change of `retryKey` retries after an error.
 * `image` is the previous one while the next loads, so a component must be keyed by its document and page.
 */
export function useImage(url, queueName, retryKey) {
  const [outcome, setOutcome] = useState({});
  const lastImage = useRef();
  useEffect(() => {
    if (!url) return;
    const image = cache.get(url);
    if (cache.delete(url)) cache.set(url, image);
    const controller = new AbortController();
    const { signal } = controller;
    const loading = image ? Promise.resolve(image) : queues[queueName].enqueue(() => loadImage(url), { isUrgent: queueName === "page", signal });
    loading.then((loaded) => ({ url, image: loaded }), (error) => ({ url, error })).then((next) => {
      if (signal.aborted) return;
      setOutcome(next);
      if (next.error?.isConnectionError) workspace.reportConnectionError(next.error);
    });
    return () => controller.abort();
  }, [url, retryKey, workspace.reconnectCount]);
  const { image = cache.get(url), error } = outcome.url === url ? outcome : {};
  lastImage.current = error ? undefined : (image ?? lastImage.current);
  return { image: lastImage.current, error, isLoading: Boolean(url) && !image && !error };
}

/** Return the "RRGGBB" color at a point of an <img>, given in fractions, or of the ink nearby, or null on blank paper. */
export function sampleInkColor(element, [x, y]) {
  const size = 2 * INK_SEARCH_RADIUS_PX + 1;
  const context = new OffscreenCanvas(size, size).getContext("2d");
  context.fillStyle = "white";
  context.fillRect(0, 0, size, size);
  context.drawImage(element, INK_SEARCH_RADIUS_PX - Math.floor(x * element.naturalWidth), INK_SEARCH_RADIUS_PX - Math.floor(y * element.naturalHeight));
  const { data } = context.getImageData(0, 0, size, size);
  const pixels = Array.from({ length: size * size }, (_, index) => [...data.subarray(4 * index, 4 * index + 3)]);
  const getLevel = (pixel) => Math.min(...pixel);
  const [center, darkest] = [pixels[(size * size - 1) / 2], pixels.toSorted((first, second) => getLevel(first) - getLevel(second))[0]];
  const ink = [center, darkest].find((pixel) => getLevel(pixel) <= PAPER_LEVEL);
  return ink?.map((level) => level.toString(16).padStart(2, "0")).join("") ?? null;
}
