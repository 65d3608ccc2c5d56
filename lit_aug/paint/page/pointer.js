// Mouse, pen, fingers and wheel on the stage.
import { color, showOutline, size, tool } from "./brush.js";
import { say } from "./messages.js";
import { distance } from "./strokes.js";
import * as tools from "./tools.js";
import { $ } from "./updates.js";
import { pan, pointAt, scale, zoomBy } from "./view.js";
import * as work from "./work.js";

const canvas = $("hints");
const spots = new Map(); // of the pointers that are down
let drag = null; // the use of a tool; pointers without one move the view

function begin(spot, miss) {
  const [state, last] = [work.state(), pointAt(spot)];
  const settings = { photo: work.photo(), strokes: state.strokes, color: color(), size: size(), slack: miss / scale() };
  drag = { state, last, name: tool(), next: tools[tool()](settings) };
  extend(spot);
}

function extend(spot) {
  if (drag.state !== work.state()) return; // Undo, or a file that has opened, ended it
  const from = drag.last;
  drag.last = pointAt(spot);
  work.sketch(drag.next(from, drag.last));
}

function finish() {
  const { state, name } = drag;
  drag = null;
  if (state !== work.state()) return;
  if (work.strokes() !== state.strokes) return work.edit(work.strokes());
  if (name === "eraser") say("notice", "There is no hint to rub out there.");
  if (name === "recolor") say("notice", "There is no hint of another colour there.");
}

export function cancel() {
  drag = null;
  work.sketch(null);
}

export function tap(spot) {
  if (!work.photo() || tool() === "move" || spots.size) return;
  begin(spot, 4);
  finish();
}

function spotOf(event) {
  const { left, top } = canvas.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

canvas.onpointerdown = (event) => {
  if (!work.photo()) return;
  canvas.setPointerCapture(event.pointerId);
  spots.set(event.pointerId, spotOf(event));
  const paints = spots.size === 1 && event.isPrimary && event.button === 0 && tool() !== "move";
  if (paints) begin(spotOf(event), event.pointerType === "touch" ? 8 : 4);
  else cancel(); // the first finger of a pinch was no hint
};

canvas.onpointermove = (event) => {
  const [from, to] = [spots.get(event.pointerId), spotOf(event)];
  showOutline(drag || !from ? to : null);
  if (!from) return;
  spots.set(event.pointerId, to);
  const other = [...spots.values()].find((spot) => spot !== to);
  const between = (spot) => spot.map((each, axis) => (each + other[axis]) / 2);
  if (drag) extend(to);
  else if (other) zoomBy((distance(to, other) || 1) / (distance(from, other) || 1), between(from), between(to));
  else pan([to[0] - from[0], to[1] - from[1]]);
};

canvas.onpointerup = () => drag && finish();
canvas.onlostpointercapture = (event) => {
  spots.delete(event.pointerId);
  if (drag) cancel(); // the system took the pointer before it was lifted
};
canvas.onpointerleave = () => showOutline(null);
canvas.oncontextmenu = (event) => event.preventDefault(); // the right button pans

function wheel(event) {
  event.preventDefault();
  if (drag) return;
  const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
  const [x, y] = [event.deltaX * unit, event.deltaY * unit];
  if (event.shiftKey || Math.abs(x) > Math.abs(y)) return pan([-x, -y]);
  // A touchpad's pinch comes as small turns with Ctrl.
  const doublings = -y / (event.ctrlKey ? 70 : 300);
  zoomBy(2 ** Math.max(-1, Math.min(1, doublings)), spotOf(event));
}
canvas.addEventListener("wheel", wheel, { passive: false });
