// Zoom and pan. A spot is [x, y] in CSS pixels from the stage's corner, and a point is in the photograph's pixels.
import { $, changed, onChange } from "./updates.js";
import { photo } from "./work.js";

const MARGIN = 8;
const MAX_SCALE = 32;
let [shown, magnification, centre] = [undefined, 1, [0, 0]];
let stage = [1, 1];

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const sides = () => [photo().width, photo().height];
const fitScale = () => Math.min(...sides().map((side, axis) => Math.max(1, stage[axis] - 2 * MARGIN) / side));

export const zoom = () => magnification; // 1 shows the whole photograph
export const scale = () => fitScale() * magnification; // CSS pixels to one of the photograph's
export const middle = () => stage.map((side) => side / 2);
export const pointAt = (spot) => spot.map((each, axis) => centre[axis] + (each - stage[axis] / 2) / scale());
export const spotOf = (point) => point.map((each, axis) => stage[axis] / 2 + (each - centre[axis]) * scale());

// The whole pixels that are in view: left, top, right and bottom.
export function visibleBox() {
  const low = pointAt([0, 0]).map((each) => Math.max(0, Math.floor(each + 0.5)));
  const high = pointAt(stage).map((each, axis) => Math.min(sides()[axis], Math.ceil(each + 0.5)));
  return [...low, ...high];
}

function reset() {
  [magnification, centre] = [1, sides().map((side) => (side - 1) / 2)];
}

export function fit() {
  if (photo()) reset();
  changed();
}

// Any point can be brought to the middle, where the keyboard paints.
export function pan(by) {
  if (!photo()) return;
  centre = centre.map((each, axis) => clamp(each - by[axis] / scale(), 0, sides()[axis] - 1));
  changed();
}

// What was at the spot `from` ends at `to`.
export function zoomBy(factor, from = middle(), to = from) {
  if (!photo()) return;
  if (magnification * factor < 1.001 && factor < 1) return fit();
  const point = pointAt(from);
  magnification = clamp(magnification * factor, 1, Math.max(4, MAX_SCALE / fitScale()));
  pan(spotOf(point).map((each, axis) => to[axis] - each));
}

onChange(() => {
  stage = [$("stage").clientWidth, $("stage").clientHeight].map((side) => Math.max(1, side));
  if (photo() && photo().key !== shown) reset();
  shown = photo()?.key;
});
new ResizeObserver(changed).observe($("stage"));
$("zoom-in").onclick = () => zoomBy(1.5);
$("zoom-out").onclick = () => zoomBy(1 / 1.5);
$("fit").onclick = fit;
