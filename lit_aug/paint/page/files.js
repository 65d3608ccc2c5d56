// Opening and downloading.
import { isShown, say, unsay, warn } from "./messages.js";
import * as server from "./server.js";
import { recall, remember } from "./storage.js";
import { hintsOf, strokesOf } from "./strokes.js";
import { $, during, element } from "./updates.js";
import * as work from "./work.js";

let queue = Promise.resolve();
let waiting = null; // hints that wait for their photograph, as long as their message is shown

const stemOf = ({ name }) => name.replace(/\.[^.]*$/, "");
const isNamedFor = (table, photo) => table.name.startsWith(`${stemOf(photo)}-hints`);

// Files open in the order in which they were given.
function inTurn(job, action) {
  const before = queue;
  queue = during(job, () => before.then(action).catch((error) => warn("notice", error.message)));
}

// A copy, because a file cannot be read again once it has changed on disk.
async function copyOf(file, kind) {
  const limit = (await server.settings()).maxBytes[kind];
  if (file.size > limit) throw new Error(`${file.name} is too large: the limit is ${limit / 1e6} MB`);
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read. Is it a folder, or was it moved?`);
  });
  return { name: file.name, blob: new Blob([bytes]) };
}

function show(photo) {
  const before = work.strokes().length ? work.photo() : null;
  work.open(photo);
  if (before && before.key !== photo.key) say("notice", `${before.name} and its hints are kept.`, { Undo: work.undo });
}

function wait(table) {
  waiting = table && { ...table, state: work.state() };
}

async function openHints(table, isWithPhoto) {
  const photo = work.photo();
  wait(table);
  const hints = await server.readHints(table, photo);
  if (work.photo() !== photo) return openHints(table, false);
  if (!photo) return say("notice", `Now open the photograph for ${table.name}.`);
  const replaces = work.strokes().length > 0;
  work.edit(strokesOf(hints, photo));
  // Hints that were downloaded for another photograph may fit this one by chance.
  const mayBeMisplaced = !isWithPhoto && table.name.includes("-hints") && !isNamedFor(table, photo);
  wait(mayBeMisplaced ? { ...table, isPlaced: true } : null);
  const instead = replaces ? ", in place of those that were here" : "";
  const text = `${photo.name} now has the hints of ${table.name}${instead}.`;
  if (replaces || mayBeMisplaced) say("notice", text, { Undo: work.undo });
}

function openFiles(files, isTable) {
  if (!files.length) return;
  const [tables, pictures] = [files.filter(isTable), files.filter((file) => !isTable(file))];
  inTurn("opening", async () => {
    let table = isShown("notice") && waiting?.state === work.state() ? waiting : null;
    waiting = null;
    unsay("notice");
    if (tables.length > 1 || pictures.length > 1) throw new Error("Open one photograph and one hints file at a time.");
    if (tables.length) table = await copyOf(tables[0], "hints");
    if (table?.isPlaced) {
      table = isNamedFor(table, pictures[0]) ? { ...table, isPlaced: false } : null;
      if (table) work.undo();
    }
    if (pictures.length) {
      wait(table); // for the next try, if this is no photograph
      const { name, blob } = await copyOf(pictures[0], "photo");
      show({ ...(await server.upload(name, blob)), name, blob });
    }
    if (table) await openHints(table, pictures.length > 0);
  });
}

// A new tab opens the command's photograph, once for each run of the server. A tab with work is only offered it.
export function start() {
  inTurn("starting", async () => {
    const isOwn = await work.restore();
    const { run, first } = await server.settings();
    if (!first) return;
    const openFirst = async () => {
      show({ ...first, blob: work.photoOf(first)?.blob ?? (await server.pixels(first)) });
      remember("localStorage", "run", run);
    };
    const isNew = recall("localStorage", "run") !== run;
    if (!work.photo() && !recall("sessionStorage", "work")) return openFirst();
    if (isNew && (!isOwn || work.photo()?.key === first.key)) return openFirst();
    if (isNew || !work.photo()) {
      say("notice", `lit-aug paint was started with ${first.name}.`, { "Open it": () => inTurn("opening", openFirst) });
    }
  });
}

function download(blob, photo, ending) {
  const link = element("a", { href: URL.createObjectURL(blob), download: stemOf(photo) + ending });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

$("save-picture").onclick = async () => {
  const photo = work.photo();
  unsay("notice");
  try {
    const picture = await during("downloading", () => server.colored("picture", photo, work.strokes()));
    download(picture, photo, "-colorized.png");
  } catch (error) {
    warn("notice", error.message);
  }
};
$("save-hints").onclick = () => {
  const rows = [["x", "y", "color", "size"], ...hintsOf(work.strokes())].map((row) => `${row.join(",")}\n`);
  download(new Blob(rows, { type: "text/csv" }), work.photo(), "-hints.csv");
};

const isNamedAsTable = (file) => /\.(csv|tsv|tab|txt|json)$/i.test(file.name);
const isNoPicture = (file) => !file.type.startsWith("image/");
for (const [input, isTable] of [[$("file"), isNamedAsTable], [$("hints-file"), isNoPicture]]) {
  input.onchange = () => {
    const files = [...input.files];
    if (input === $("hints-file") && files.length && !files.some(isTable)) {
      warn("notice", `${files[0].name} is a picture, and this page takes hints only as CSV or JSON.`);
    } else openFiles(files, isTable);
    input.value = ""; // so that the same file can be chosen again
  };
}
$("open").onclick = $("begin").onclick = () => $("file").click();
$("open-hints").onclick = () => $("hints-file").click();
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  openFiles([...event.dataTransfer.files], isNamedAsTable);
});
