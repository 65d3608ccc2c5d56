// This tab's work: its states for Undo and Redo, and on the shelf the last state of each sheet that it has shown.
// A sheet is one photograph's hints through time, and a state is { sheet, key, strokes, time }.
import { unsay, warn } from "./messages.js";
import * as storage from "./storage.js";
import { changed } from "./updates.js";

const STEPS = 200;
const EMPTY = { strokes: [] };
const photos = new Map(); // by key
let work = { past: [], now: EMPTY, future: [], shelf: [], sources: [], time: 0 };
let elsewhere = []; // the shelves of other tabs, open or closed
let draft = null; // the strokes while a drag is under way

export const state = () => work.now;
export const photoOf = ({ key }) => photos.get(key);
export const photo = () => photoOf(work.now);
export const strokes = () => draft ?? work.now.strokes;
export const canUndo = () => work.past.length > 0;
export const canRedo = () => work.future.length > 0;

function save() {
  storage.save(work, work.shelf.map(photoOf), save);
}

function arrive(past, now, future) {
  const hasPhoto = (each) => each.key;
  const shelf = [now, ...work.shelf.filter(({ sheet }) => sheet !== now.sheet)];
  work = { ...work, past: past.filter(hasPhoto).slice(-STEPS), now, future: future.filter(hasPhoto), shelf };
  work.time = Date.now();
  draft = null;
  unsay("notice");
  save();
}

const step = (now) => arrive([...work.past, work.now], now, []);
export const edit = (strokes) => step({ ...work.now, strokes, time: Date.now() });

export function sketch(strokes) {
  draft = strokes;
  changed();
}

export function undo() {
  if (canUndo()) arrive(work.past.slice(0, -1), work.past.at(-1), [work.now, ...work.future]);
}

export function redo() {
  if (canRedo()) arrive([...work.past, work.now], work.future[0], work.future.slice(1));
}

// The states that one can go back to, this tab's first. Two tabs may have two of one photograph.
export function kept() {
  const states = [];
  for (const each of [...work.shelf, ...elsewhere]) {
    const adds = ({ key, time }) => key !== each.key || (time !== each.time && each.strokes.length);
    if (photoOf(each) && states.every(adds)) states.push(each);
  }
  return states;
}

export function resume(state) {
  if (state === work.now) return;
  const isOwn = work.shelf.includes(state);
  step(isOwn ? state : { ...state, sheet: storage.newId() });
}

// A photograph that was open before comes back with its hints.
export function open(opened) {
  if (photoOf(opened)?.name !== opened.name) photos.set(opened.key, opened);
  if (opened.key === work.now.key) save();
  else resume(kept().find(({ key }) => key === opened.key) ?? { key: opened.key, strokes: [], time: Date.now() });
}

function stripped(work, key) {
  const others = (states) => states.filter((each) => each.key !== key);
  const now = work.now.key === key ? EMPTY : work.now;
  return { ...work, past: others(work.past), now, future: others(work.future), shelf: others(work.shelf) };
}

function drop(key) {
  [work, draft] = [stripped(work, key), null];
  photos.delete(key);
  unsay("notice");
  save();
}

export async function forget(key) {
  drop(key);
  await storage.forget(key, (each) => stripped(each, key)).catch(() => {
    warn("notice", "The browser's storage cannot be changed. To be sure, clear this site's data in its settings.");
  });
}

async function read() {
  const found = await storage.load();
  for (const each of found.photos) if (!photos.has(each.key)) photos.set(each.key, each);
  const others = found.others.filter(({ id }) => !work.sources.includes(id));
  elsewhere = others.flatMap(({ shelf }) => shelf).sort((a, b) => b.time - a.time);
  return found;
}

async function catchUp({ forgotten }) {
  if (forgotten) drop(forgotten);
  const { needsSaving } = await read();
  if (needsSaving && work.shelf.length && storage.isSaved()) save();
  changed();
}

// Takes up this tab's work, or else the latest. Returns whether it was this tab's.
export async function restore() {
  const { own, others } = await read();
  if (own) work = own;
  else if (others.length) work = storage.copyOf(others[0]);
  for (const { key } of work.shelf) if (!photos.has(key)) work = stripped(work, key); // forgotten during a save
  storage.onOtherTab(catchUp);
  await catchUp({});
  return Boolean(own);
}

addEventListener("pageshow", ({ persisted }) => persisted && catchUp({}));
addEventListener("beforeunload", (event) => {
  if (work.shelf.length && !storage.isSaved()) event.preventDefault();
});
