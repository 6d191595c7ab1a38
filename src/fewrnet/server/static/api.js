// Requests to the HTTP API.

const REQUEST_TIMEOUT_MS = 30_000;

/** A request that failed. `status` is 0 if no response arrived. */
export class ApiError extends Error {
  constructor(status, { detail, exit_code: exitCode } = {}) {
    super(typeof detail === "string" ? detail : `the server answered with status ${status}`);
    Object.assign(this, { status, exitCode });
  }

  /** Whether the cause is the connection or the token, so that the same request may succeed later. */
  get isConnectionError() {
    return [0, 401, 502, 504].includes(this.status);
  }
}

/** Return the body of a response, read by the `Response` method named `format`. Throws `ApiError`. */
export async function fetchBody(url, options = {}, format = "json") {
  try {
    const response = await fetch(url, options);
    if (response.ok) return await response[format]();
    throw new ApiError(response.status, await response.json().catch(() => ({})));
  } catch (error) {
    throw error instanceof ApiError ? error : new ApiError(0);
  }
}

/** Send `body` as JSON, and return the parsed response. Throws `ApiError`. */
export function requestJson(method, url, body) {
  const headers = { "Content-Type": "application/json" };
  return fetchBody(url, { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
}

/** Limits concurrent requests. A browser has six connections to a host, and choices must never wait for one. */
export class RequestQueue {
  #pending = [];
  #freeSlotCount;

  constructor(slotCount) {
    this.#freeSlotCount = slotCount;
  }

  /** Return the result of `request()` once a slot is free. If `signal` aborts first, the request is never sent. */
  async enqueue(request, { isUrgent = false, signal } = {}) {
    if (this.#freeSlotCount) this.#freeSlotCount--;
    else await new Promise((resolve) => this.#pending[isUrgent ? "unshift" : "push"](resolve));
    try {
      signal?.throwIfAborted();
      return await request();
    } finally {
      if (this.#pending.length) this.#pending.shift()();
      else this.#freeSlotCount++;
    }
  }
}

/** Make the browser save the response of `url`. */
export function startDownload(url) {
  Object.assign(document.createElement("a"), { href: url, download: "" }).click();
}
