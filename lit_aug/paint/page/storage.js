// Keeps photographs, and each tab's work, in IndexedDB.
// Work is saved under a new id each time, and the tab's last record is deleted. So no tab writes over another's.
// A new tab copies the latest work and names the original among its `sources`, which hides that record but keeps it:
// its tab may be asleep, or on another site. A tab whose record is gone or hidden saves its work again.
import { unsay, warn } from "./messages.js";
import { during } from "./updates.js";

const SOURCES = 10; // how many hidden records a work keeps
const channel = new BroadcastChannel("lit-aug-paint");
let stored = new WeakSet(); // photographs that need not be written again
let connection = null;
let ids = recall("sessionStorage", "work") ?? []; // of this tab's records, newest first; several while saving
let [saving, hasFailed] = [0, false];

export const newId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");
export const isSaved = () => !saving && !hasFailed;
export const cannotSave = () => hasFailed;
export const onOtherTab = (listener) => (channel.onmessage = ({ data }) => listener(data));

// Merely naming these two areas throws if the browser blocks site data.
export function recall(area, name) {
  try {
    return JSON.parse(window[area].getItem(`lit-aug-paint-${name}`));
  } catch {
    return null;
  }
}

export function remember(area, name, value) {
  try {
    window[area].setItem(`lit-aug-paint-${name}`, JSON.stringify(value));
  } catch {
    // Saving the work fails too, and says so.
  }
}

function connect() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("lit-aug-paint", 1);
    request.onupgradeneeded = () => {
      request.result.createObjectStore("works", { keyPath: "id" });
      request.result.createObjectStore("photos", { keyPath: "key" });
    };
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function transact(mode, action) {
  if (!connection) {
    connection = await connect();
    connection.onclose = connection.onversionchange = () => {
      connection?.close();
      [connection, stored] = [null, new WeakSet()]; // the site's data was cleared
    };
  }
  const transaction = connection.transaction(["works", "photos"], mode);
  const result = action(transaction.objectStore("works"), transaction.objectStore("photos"), transaction);
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  return result;
}

// Every photograph, this tab's work if it is there, and the others' with the latest first.
export async function load() {
  const read = transact("readonly", (works, photos) => [works.getAll(), photos.getAll()]);
  const [works, photos] = await read.then((requests) => requests.map((each) => each.result)).catch(() => [[], []]);
  for (const photo of photos) stored.add(photo);
  const own = ids.map((id) => works.find((work) => work.id === id)).find(Boolean);
  const hidden = new Set(works.flatMap(({ sources }) => sources));
  const others = works.filter(({ id }) => !ids.includes(id) && !hidden.has(id)).sort((a, b) => b.time - a.time);
  return { photos, own, others, needsSaving: !own || hidden.has(own.id) };
}

export function copyOf(work) {
  const sources = [work.id, ...work.sources];
  ids = sources.splice(SOURCES); // for the next save to delete
  return { ...work, sources };
}

export async function save(work, used, retry) {
  const [id, replaced] = [newId(), ids];
  remember("sessionStorage", "work", (ids = [id, ...ids]));
  const write = (works, photos, transaction) => {
    for (const photo of used) if (!stored.has(photo)) photos.put(photo);
    if (used.length) works.put({ ...work, id });
    for (const each of replaced) works.delete(each);
    transaction.commit(); // now, in case the tab is about to close
  };
  saving++;
  await during("saving", async () => {
    try {
      await transact("readwrite", write);
      for (const photo of used) stored.add(photo);
      ids = ids.filter((each) => !replaced.includes(each));
      hasFailed = false;
      unsay("storage");
      channel.postMessage({});
    } catch {
      ids = ids.filter((each) => each !== id);
      hasFailed = true;
      const text = "This browser cannot keep your work: its storage is full or turned off.";
      warn("storage", `${text} Download the hints before you leave.`, { "Try again": retry });
    }
    saving--;
  });
}

// Deletes a photograph. `stripped` gives a work without it.
export async function forget(key, stripped) {
  await transact("readwrite", (works, photos) => {
    photos.delete(key);
    works.getAll().onsuccess = ({ target }) => {
      for (const work of target.result.map(stripped)) {
        if (work.shelf.length) works.put(work);
        else works.delete(work.id);
      }
    };
  });
  channel.postMessage({ forgotten: key });
}
