// Fetches the coloured photograph as far as it is in view, and draws it and the hints.
import { unsay, warn } from "./messages.js";
import { colored, pause, updateSizes } from "./server.js";
import { widthOf } from "./strokes.js";
import { $, changed, during, onChange } from "./updates.js";
import { scale, spotOf, visibleBox } from "./view.js";
import * as work from "./work.js";

const MAX_PIXELS = 2 ** 20;
let latest = null; // { photo, strokes, box, size, bitmap }
let backdrop = null; // the last one of the whole photograph, which shows around `latest` during a pan
let isFetching = false;

// What to ask for next, or null if the preview is up to date.
function wanted() {
  const [photo, strokes] = [work.photo(), work.strokes()];
  if (!photo) return null;
  const isSmall = photo.width * photo.height <= MAX_PIXELS; // so it is sent whole, and zooming needs no request
  const box = isSmall ? [0, 0, photo.width, photo.height] : visibleBox();
  const sides = [box[2] - box[0], box[3] - box[1]];
  const share = isSmall ? 1 : Math.min(1, scale() * devicePixelRatio, Math.sqrt(MAX_PIXELS / sides[0] / sides[1]));
  const size = sides.map((side) => Math.max(1, Math.round(side * share)));
  const hasHints = latest?.photo === photo && latest.strokes === strokes;
  return hasHints && `${[latest.box, latest.size]}` === `${[box, size]}` ? null : { photo, strokes, box, size };
}

async function fetchPart(part) {
  const { photo, strokes, box, size } = part;
  if (latest?.photo !== photo) await updateSizes(photo);
  const bitmap = await createImageBitmap(await colored("preview", photo, strokes, { box, size }));
  const earlier = [latest, backdrop];
  latest = { ...part, bitmap };
  if (`${box}` === `${[0, 0, photo.width, photo.height]}`) backdrop = latest;
  for (const each of earlier) if (each !== backdrop) each?.bitmap.close();
}

// One request at a time, with all the hints: none is lost, and no old answer replaces a newer one.
async function fetchParts() {
  for (let part = wanted(); part; part = wanted()) {
    try {
      await fetchPart(part);
      unsay("preview");
      changed();
    } catch (error) {
      warn("preview", `The picture cannot be coloured. ${error.message}`);
      await pause(2);
    }
  }
  unsay("preview");
  isFetching = false;
}

// A cleared context whose unit is a CSS pixel.
function contextOf(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

function drawPicture() {
  const context = contextOf($("preview"));
  for (const part of new Set([backdrop, latest])) {
    if (!part || part.photo.key !== work.photo()?.key) continue;
    const [left, top, right, bottom] = part.box;
    context.imageSmoothingEnabled = scale() < 12; // from there on, single pixels are what one aims at
    const corner = spotOf([left - 0.5, top - 0.5]);
    context.drawImage(part.bitmap, ...corner, (right - left) * scale(), (bottom - top) * scale());
  }
}

function drawHints() {
  const context = Object.assign(contextOf($("hints")), { lineCap: "round", lineJoin: "round" });
  if (!work.photo() || !$("show").checked) return;
  const [[left, top], factor] = [spotOf([0, 0]), scale()];
  for (const stroke of work.strokes()) {
    const [firstX, firstY] = stroke.points[0];
    context.beginPath();
    context.moveTo(left + firstX * factor - 0.01, top + firstY * factor); // a line of no length would not be drawn
    for (const [x, y] of stroke.points) context.lineTo(left + x * factor, top + y * factor);
    const width = Math.max(2, widthOf(stroke, work.photo()) * factor);
    // The rim shows a hint on an area that has taken its colour.
    Object.assign(context, { strokeStyle: "white", lineWidth: width + 2 }).stroke();
    Object.assign(context, { strokeStyle: stroke.color, lineWidth: width }).stroke();
  }
}

onChange(() => {
  drawPicture();
  drawHints();
  if (isFetching || !wanted()) return;
  isFetching = true;
  during("colouring", fetchParts);
});
$("show").onchange = changed;
