// The status line, the buttons that act on the work, and the list of what the browser keeps.
import { cannotSave } from "./storage.js";
import { $, during, element, jobs, onChange } from "./updates.js";
import { scale } from "./view.js";
import * as work from "./work.js";

const TIME = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" };
let listed = [];

const count = ({ strokes }) => `${strokes.length} stroke${strokes.length === 1 ? "" : "s"}`;

function rowOf(state) {
  const { key, name } = work.photoOf(state);
  const time = new Date(state.time).toLocaleString([], TIME);
  const resume = element("button", { className: "resume", textContent: name, title: name });
  resume.ariaCurrent = state === work.state();
  resume.append(element("small", { textContent: `${count(state)} · ${time}` }));
  resume.onclick = () => work.resume(state);
  const forget = element("button", { className: "forget", textContent: "Forget", ariaLabel: `Forget ${name}` });
  forget.onclick = () => {
    const question = `Forget ${name} and all its hints, in every tab? This cannot be undone. Your files stay.`;
    if (confirm(question)) during("forgetting", () => work.forget(key));
  };
  const row = element("li");
  row.append(resume, forget);
  return row;
}

function showKept() {
  const states = work.kept().sort((a, b) => b.time - a.time);
  $("shelf").hidden = !states.length;
  const sources = [work.state(), work.photo(), ...states];
  if (sources.length === listed.length && sources.every((each, index) => each === listed[index])) return;
  listed = sources;
  const hadFocus = $("kept").contains(document.activeElement);
  $("kept").replaceChildren(...states.map(rowOf));
  if (hadFocus) $("hints").focus();
}

onChange(() => {
  const photo = work.photo();
  const facts = photo ? [photo.name, `${photo.width} × ${photo.height}`, count(work.state())] : [];
  const status = (photo && cannotSave() ? ["Not saved", ...facts] : facts).join(" · ");
  if ($("status").textContent !== status) $("status").textContent = status; // or a screen reader would repeat it
  $("jobs").textContent = jobs.length ? `${jobs[0]}…` : "";
  $("zoom").textContent = photo ? `${Math.round(100 * scale())}%` : "";
  document.title = photo ? `${photo.name} · lit-aug paint` : "lit-aug paint";
  $("stage").ariaBusy = jobs.length > 0;
  $("welcome").hidden = Boolean(photo) || jobs.includes("starting");
  $("undo").disabled = !work.canUndo();
  $("redo").disabled = !work.canRedo();
  $("clear").disabled = !work.state().strokes.length;
  for (const id of ["save-hints", "zoom-in", "zoom-out", "fit"]) $(id).disabled = !photo;
  $("save-picture").disabled = !photo || jobs.includes("downloading");
  showKept();
});

$("undo").onclick = work.undo;
$("redo").onclick = work.redo;
$("clear").onclick = () => work.edit([]);
