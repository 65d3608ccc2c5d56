// The chosen tool, colour and width, and the outline under the pointer.
import { $, changed, onChange } from "./updates.js";
import { scale, zoom } from "./view.js";
import { photo } from "./work.js";

const [slider, outline] = [$("size"), $("outline")];
let [chosen, isHeldToMove, spot, shown] = ["brush", false, null, undefined];

export const tool = () => (isHeldToMove ? "move" : chosen);
export const color = () => $("color").value;
// The slider is the logarithm of the width with the whole photograph in view.
export const size = () => Math.max(1, Math.round(2 ** slider.value / zoom()));

export function choose(name) {
  chosen = name;
  if (name === "eraser" || name === "recolor") $("show").checked = true;
  changed();
}

export function holdToMove(isHeld) {
  isHeldToMove = isHeld;
  changed();
}

export function resize(steps) {
  slider.stepUp(steps);
  changed();
}

export function showOutline(at) {
  spot = at;
  outline.hidden = !(spot && photo()) || tool() === "move";
  if (outline.hidden) return;
  const width = tool() === "recolor" ? 8 : size() * scale();
  Object.assign(outline.style, { left: `${spot[0]}px`, top: `${spot[1]}px`, width: `${width}px` });
}

function effect(isDetail) {
  if (chosen === "eraser") return "Rubs out the hints that it touches.";
  if (chosen === "recolor") return "Click a hint to give it the chosen colour.";
  if (isDetail) return "Colours only the detail under it. Go wider to fill an object.";
  return "Fills the object that it is on. Zoom in or go thinner for a detail.";
}

function showWidth() {
  const { key, objectSize } = photo();
  slider.max = Math.ceil(Math.log2(Math.max(2, 4 * objectSize)));
  if (key !== shown) slider.value = Math.log2(Math.ceil(1.2 * objectSize));
  shown = key;
  const isDetail = size() < objectSize;
  $("width").textContent = slider.ariaValueText = `${size()} px`;
  $("effect").textContent = effect(isDetail);
  outline.classList.toggle("detail", isDetail);
}

onChange(() => {
  slider.disabled = !photo();
  if (photo()) showWidth();
  else $("width").textContent = $("effect").textContent = "";
  for (const button of $("tools").children) button.ariaPressed = button.value === tool();
  for (const swatch of $("swatches").children) swatch.ariaPressed = swatch.value === color();
  $("hints").classList.toggle("moving", tool() === "move");
  showOutline(spot);
});

const useColor = () => choose(chosen === "recolor" ? chosen : "brush");
for (const button of $("tools").children) button.onclick = () => choose(button.value);
for (const swatch of $("swatches").children) {
  swatch.style.setProperty("--swatch", swatch.value);
  swatch.onclick = () => {
    $("color").value = swatch.value;
    useColor();
  };
}
$("color").oninput = useColor;
slider.oninput = changed;
