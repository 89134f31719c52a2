// Reading a feed of Server-Sent Events. The browser's EventSource cannot send a token, and gives up after an error.

import { parseJson, request } from "./api.js";
import { sleep } from "./reading.js";

const RETRY_MS = 1000;
const SILENCE_MS = 45_000; // three pings

/**
 * Call `onFrame(event, data)` for each frame, reconnecting for ever, and `onState` with `connected` or `reconnecting`.
 * With `after`, it starts after that frame and resumes with no gap. Once `isOver()`, it returns the last id read.
 */
export async function follow(path, { signal, onFrame, onState, after, isOver }) {
  while (!signal.aborted) {
    const connection = new AbortController();
    const close = () => connection.abort();
    // A browser keeps six connections to a host, which a few tabs in the background would use up.
    document.addEventListener("visibilitychange", close, { signal: connection.signal });
    signal.addEventListener("abort", close, { signal: connection.signal });
    if (!document.hidden) {
      const headers = after === undefined ? {} : { "last-event-id": after };
      const response = await request(path, { headers, signal: connection.signal }).catch(() => null);
      if (response) onState?.("connected");
      for await (const { event, data, id } of response ? frames(response, close) : []) {
        if (signal.aborted) break;
        after = id ?? after;
        if (event) onFrame(event, parseJson(data));
      }
    }
    close();
    if (signal.aborted || isOver?.()) break;
    onState?.("reconnecting");
    await sleep(RETRY_MS);
  }
  return after;
}

async function* frames(response, close) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const silence = setTimeout(close, SILENCE_MS);
    const { value } = await reader.read().catch(() => ({}));
    clearTimeout(silence);
    if (value === undefined) return;
    const blocks = (unread + value).split("\n\n");
    unread = blocks.pop();
    for (const block of blocks) yield Object.fromEntries(block.split("\n").map(field));
  }
}

function field(line) {
  const colon = line.indexOf(":");
  return [line.slice(0, colon), line.slice(colon + 2)];
}
