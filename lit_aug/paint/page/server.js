// Requests to lit-aug paint. They wait for a server that is down, and send it a photograph that it has lost.
import { unsay, warn } from "./messages.js";
import { hintsOf } from "./strokes.js";

const serverKeys = new WeakMap(); // another checkpoint may decode a file to other pixels

export const pause = (seconds) => new Promise((done) => setTimeout(done, 1000 * seconds));

async function request(path, options) {
  let response, body;
  while (!body) {
    try {
      response = await fetch(`paint/${path}`, options);
      body = await (response.headers.get("Content-Type") === "application/json" ? response.json() : response.blob());
    } catch {
      warn("server", "lit-aug paint does not answer. Start it again, and this page will go on. You can keep painting.");
      await pause(1);
    }
  }
  unsay("server");
  if (response.ok) return body;
  const message = body.message ?? "lit-aug paint could not do that. Its terminal says why.";
  throw Object.assign(new Error(message), { status: response.status });
}

const put = (path, query, body) => request(`${path}?${new URLSearchParams(query)}`, { method: "PUT", body });

async function about(photo, what, options) {
  for (;;) {
    try {
      return await request(`photo/${serverKeys.get(photo) ?? photo.key}/${what}`, options);
    } catch (error) {
      if (error.status !== 404 || !photo.blob) throw error;
      const { key, hintSize, objectSize } = await upload(photo.name, photo.blob);
      serverKeys.set(Object.assign(photo, { hintSize, objectSize }), key);
    }
  }
}

export const settings = () => request("start");
export const upload = (name, blob) => put("photo", { name }, blob);
export const pixels = (photo) => about(photo, "pixels");

// Without a photograph, this only checks the file.
export function readHints({ name, blob }, photo) {
  const fit = photo && { photo: photo.name, width: photo.width, height: photo.height };
  return put("hints", { name, ...fit }, blob);
}

// The sizes that were stored may be those of another checkpoint.
export async function updateSizes(photo) {
  const { hintSize, objectSize } = await about(photo, "description");
  Object.assign(photo, { hintSize, objectSize });
}

export function colored(kind, photo, strokes, part) {
  const body = JSON.stringify({ hints: hintsOf(strokes), ...part });
  return about(photo, kind, { method: "POST", headers: { "Content-Type": "application/json" }, body });
}
