// The keyboard.
import { choose, holdToMove, resize, showOutline } from "./brush.js";
import { cancel, tap } from "./pointer.js";
import { $ } from "./updates.js";
import { fit, middle, pan, zoomBy } from "./view.js";
import { redo, undo } from "./work.js";

const ARROWS = { arrowleft: [1, 0], arrowright: [-1, 0], arrowup: [0, 1], arrowdown: [0, -1] };
const ANYWHERE = {
  b: () => choose("brush"),
  e: () => choose("eraser"),
  r: () => choose("recolor"),
  m: () => choose("move"),
  h: () => $("show").click(),
  "[": () => resize(-3),
  "]": () => resize(3),
  "+": () => zoomBy(1.5),
  "=": () => zoomBy(1.5),
  "-": () => zoomBy(1 / 1.5),
  0: fit,
  escape: cancel,
};

function actionOf(event) {
  const key = event.key.toLowerCase();
  const isTyped = event.getModifierState("AltGraph"); // as brackets are on many keyboards
  if ((event.ctrlKey || event.metaKey || event.altKey) && !isTyped) {
    if (event.altKey) return null;
    return { z: event.shiftKey ? redo : undo, y: event.ctrlKey && redo }[key];
  }
  if (key in ANYWHERE) return ANYWHERE[key];
  // Buttons and the slider have their own use for the other keys.
  if (event.target !== $("hints") && event.target !== document.body) return null;
  if (key === " ") return () => holdToMove(true);
  if (key !== "enter" && !(key in ARROWS)) return null;
  return () => {
    showOutline(middle());
    if (key === "enter") tap(middle());
    else pan(ARROWS[key].map((sign) => sign * (event.shiftKey ? 4 : 40)));
  };
}

addEventListener("keydown", (event) => {
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("keyup", (event) => event.key === " " && holdToMove(false));
addEventListener("blur", () => holdToMove(false));
// After a click with the mouse, Space should move the photograph and not press that button again.
addEventListener("click", (event) => {
  if (event.detail && event.target.closest("button, #show")) $("hints").focus();
});
