// What a drag does to the strokes. A tool starts from { photo, strokes, color, size, slack }, where `slack` is how far
// a hand may miss. It returns a function from the pointer's next line to the strokes so far.
import { distance, fillsObject, pointsNear, widthOf, without } from "./strokes.js";

const SPACING = 0.45; // of the size, so that points are still at most half of it apart once rounded

// Whether `upper` is a detail on `lower`, and no correction of it.
function isDetailOn(upper, lower, photo) {
  if (fillsObject(upper, photo)) return false;
  return fillsObject(lower, photo) || lower.size > 2 * upper.size;
}

function rounded(point) {
  // A file with nothing but fractions up to 1 is refused, as shares of the size.
  const parts = point.every((each) => each <= 1) ? 1 : 100;
  return point.map((each) => Math.max(0, Math.round(each * parts) / parts));
}

export function brush({ photo, strokes, color, size, slack }) {
  const points = [];
  const removed = new Set();
  const rivals = strokes.filter((stroke) => stroke.color !== color && !isDetailOn({ size }, stroke, photo));
  let [end, result] = [null, strokes];

  return (from, to) => {
    const places = end ? [] : [to];
    const start = end ?? to;
    const steps = distance(start, to) / (SPACING * size);
    for (let step = 1; step <= steps; step++) {
      places.push(start.map((each, axis) => each + ((to[axis] - each) * step) / steps));
    }
    end = places.at(-1) ?? end;

    const inside = [];
    for (const [x, y] of places) {
      const point = rounded([x, y]);
      points.push(point);
      if (x >= -0.5 && y >= -0.5 && x < photo.width - 0.5 && y < photo.height - 0.5) inside.push(point);
      else removed.add(point);
    }
    if (!inside.length) return result;

    for (const rival of rivals) {
      // Hints that merely touch both stay, as on the two sides of an edge.
      const reach = Math.max(slack, size / 2, 0.4 * (size + Math.min(widthOf(rival, photo), 2 * size)));
      for (const point of pointsNear(rival, inside[0], inside.at(-1), reach)) removed.add(point);
    }
    result = without([...strokes, { color, size, points: [...points] }], removed);
    return result;
  };
}

export function eraser({ photo, strokes, size, slack }) {
  const [fine, broad] = [new Set(), new Set()];
  return (from, to) => {
    for (const stroke of strokes) {
      const touched = isDetailOn({ size }, stroke, photo) ? broad : fine;
      const reach = Math.max(slack, (size + widthOf(stroke, photo)) / 2);
      for (const point of pointsNear(stroke, from, to, reach)) touched.add(point);
    }
    // A fine eraser that meets a detail leaves the broad hint under it.
    const removed = fine.size ? fine : broad;
    return removed.size ? without(strokes, removed) : strokes;
  };
}

export function recolor({ photo, strokes, color, slack }) {
  const chosen = new Set();
  return (from, to) => {
    const isWithin = (stroke, margin) => pointsNear(stroke, from, to, widthOf(stroke, photo) / 2 + margin).length > 0;
    const near = strokes.filter((stroke) => isWithin(stroke, slack));
    const under = near.findLast((stroke) => isWithin(stroke, 0));
    // A thin line is hard to hit, so it wins over the broad hint that it lies on.
    const top = near.findLast((each) => !under || each === under || isDetailOn(each, under, photo));
    for (const stroke of near) {
      // Also the same colour painted twice, which would be left beneath.
      if (stroke.color === top.color && stroke.color !== color && !isDetailOn(top, stroke, photo)) chosen.add(stroke);
    }
    return chosen.size ? strokes.map((stroke) => (chosen.has(stroke) ? { ...stroke, color } : stroke)) : strokes;
  };
}
