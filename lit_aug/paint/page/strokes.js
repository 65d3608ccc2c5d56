// A stroke is { color, size, points }, and is never changed, so that the steps of Undo can share it.
// Points are [x, y] in the photograph's pixels; a whole number is a pixel's centre. Old hints have the size null.

export const hintsOf = (strokes) =>
  strokes.flatMap(({ color, size, points }) => points.map((point) => [...point, color, size]));
export const widthOf = (stroke, photo) => stroke.size ?? photo.hintSize;
export const fillsObject = (stroke, photo) => stroke.size === null || stroke.size >= photo.objectSize;
export const distance = ([x, y], [otherX, otherY]) => Math.hypot(x - otherX, y - otherY);

export function strokesOf(hints, photo) {
  const strokes = [];
  for (const [x, y, color, size] of hints) {
    const last = strokes.at(-1);
    const gap = size === null ? photo.hintSize : size / 2;
    const goesOn = last?.color === color && last.size === size && distance(last.points.at(-1), [x, y]) <= gap;
    if (goesOn) last.points.push([x, y]);
    else strokes.push({ color, size, points: [[x, y]] });
  }
  return strokes;
}

// The stroke's points within `reach` of the line between two others.
export function pointsNear(stroke, from, to, reach) {
  const [dx, dy] = [to[0] - from[0], to[1] - from[1]];
  return stroke.points.filter(([x, y]) => {
    const along = ((x - from[0]) * dx + (y - from[1]) * dy) / (dx * dx + dy * dy || 1);
    const share = Math.min(1, Math.max(0, along));
    return (x - from[0] - share * dx) ** 2 + (y - from[1] - share * dy) ** 2 <= reach ** 2;
  });
}

// What is left of the strokes without a set of their points. One that is cut becomes several.
export function without(strokes, removed) {
  return strokes.flatMap((stroke) => {
    if (!stroke.points.some((point) => removed.has(point))) return [stroke];
    const pieces = [[]];
    for (const point of stroke.points) {
      if (removed.has(point)) pieces.push([]);
      else pieces.at(-1).push(point);
    }
    return pieces.filter((points) => points.length).map((points) => ({ ...stroke, points }));
  });
}
