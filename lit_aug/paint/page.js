// The body of gr.HTML's js_on_load, which provides `element`.
const $ = (id) => element.querySelector(`#${id}`);
const canvas = $("hints");
const swatches = [...$("swatches").children];

let photo = null; // the server's description, and the file if it was uploaded
let strokes = []; // each a colour and its points, in the photograph's pixels
let history = []; // earlier values of `strokes`
let pen = null; // the stroke that is being drawn
let previewIsStale = false;
let lastChoice = null; // of several files that are opening, this one wins
const jobs = new Set(); // what is under way, in words
const started = request("start").then((response) => response.json());

// The server

async function request(path, options) {
  const response = await fetch(`paint/${path}`, options).catch(() => {
    throw new Error("lit-aug paint does not answer. Is it still running?");
  });
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(message ?? "That failed; the terminal says why."), { status: response.status });
}

async function upload(file) {
  const { maxBytes } = await started;
  if (file.size > maxBytes) throw new Error(`${file.name} is too large: the limit is ${maxBytes / 1e6} MB`);
  const response = await request(`photo?name=${encodeURIComponent(file.name)}`, { method: "PUT", body: file });
  return { ...(await response.json()), file };
}

async function colored(kind) {
  const own = photo;
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(hints()) };
  const response = await request(`${own.key}/${kind}`, options).catch(async (error) => {
    if (error.status !== 404 || !own.file) throw error;
    own.key = (await upload(own.file)).key; // the server keeps only a few photographs
    return request(`${own.key}/${kind}`, options);
  });
  return response.blob();
}

async function run(job, work) {
  jobs.add(job);
  showState();
  try {
    await work();
  } catch (error) {
    say(error.message);
  }
  jobs.delete(job);
  showState();
}

// One request at a time, with all the hints: none is lost, and no old answer replaces a newer one.
function refresh() {
  previewIsStale = true;
  drawHints();
  showState();
  if (jobs.has("colouring")) return;
  run("colouring", async () => {
    while (previewIsStale) {
      previewIsStale = false;
      const own = photo;
      const picture = await colored("preview");
      if (own !== photo) continue;
      URL.revokeObjectURL($("preview").src);
      $("preview").src = URL.createObjectURL(picture);
      await $("preview").decode();
      $("preview").hidden = own !== photo;
    }
  });
}

// Opening and saving

function show(opened) {
  [photo, strokes, history, pen] = [opened, [], [], null];
  $("frame").style.setProperty("--aspect", photo.width / photo.height);
  $("welcome").hidden = $("preview").hidden = true;
  $("frame").hidden = false;
  refresh();
}

function openFile(file) {
  if (!file) return;
  say("");
  lastChoice = file;
  run(`opening ${file.name}`, async () => {
    const opened = await upload(file);
    if (file === lastChoice) show(opened);
  });
}

function save(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

const stem = () => photo.name.replace(/\.[^.]*$/, "");
const hints = () => strokes.flatMap(({ color, points }) => points.map((point) => [...point.map(Math.floor), color]));

$("open").onclick = () => $("file").click();
$("file").onchange = () => {
  openFile($("file").files[0]);
  $("file").value = ""; // so that the same file can be chosen again
};
element.ondragover = (event) => event.preventDefault();
element.ondrop = (event) => {
  event.preventDefault();
  openFile(event.dataTransfer.files[0]);
};
$("save-picture").onclick = () => {
  const name = `${stem()}-colorized.png`;
  run("saving", async () => save(await colored("picture"), name));
};
$("save-hints").onclick = () => {
  const rows = [["x", "y", "color"], ...hints()].map((row) => `${row.join(",")}\n`);
  save(new Blob(rows, { type: "text/csv" }), `${stem()}-hints.csv`);
};

// Painting

function change(next) {
  history.push(strokes);
  strokes = next;
  say("");
  refresh();
}

function undo() {
  if (!history.length) return;
  [strokes, pen] = [history.pop(), null];
  refresh();
}

function pointOf(event) {
  const box = canvas.getBoundingClientRect();
  const [x, y] = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  return [x * photo.width, y * photo.height];
}

function addPoint([x, y]) {
  if (x >= 0 && y >= 0 && x < photo.width && y < photo.height) pen.points.push([x, y]);
  pen.end = [x, y];
}

canvas.onpointerdown = (event) => {
  if (event.button !== 0 || !event.isPrimary) return;
  canvas.setPointerCapture(event.pointerId);
  pen = { color: $("color").value, points: [] };
  addPoint(pointOf(event));
  change([...strokes, pen]);
};
canvas.onpointermove = (event) => {
  if (!pen || !event.isPrimary) return;
  // Points half a hint apart join up, however fast the pointer moves.
  const [[x, y], [toX, toY], spacing] = [pen.end, pointOf(event), Math.max(1, photo.hintSize / 2)];
  const steps = Math.hypot(toX - x, toY - y) / spacing;
  for (let step = 1; step <= steps; step++) addPoint([x + ((toX - x) * step) / steps, y + ((toY - y) * step) / steps]);
  if (steps >= 1) refresh();
};
canvas.onlostpointercapture = () => (pen = null);

$("undo").onclick = undo;
$("clear").onclick = () => change([]);
document.addEventListener("keydown", (event) => {
  if ((event.ctrlKey || event.metaKey) && !event.shiftKey && event.key.toLowerCase() === "z") undo();
});
for (const swatch of swatches) {
  swatch.style.setProperty("--swatch", swatch.value);
  swatch.onclick = () => {
    $("color").value = swatch.value;
    showState();
  };
}

// Showing

function drawHints() {
  canvas.width = canvas.clientWidth * devicePixelRatio; // which also clears it
  canvas.height = canvas.clientHeight * devicePixelRatio;
  if (!photo || !$("show").checked) return;
  const context = Object.assign(canvas.getContext("2d"), { lineCap: "round", lineJoin: "round" });
  const scale = canvas.width / photo.width;
  const width = Math.max(photo.hintSize * scale, 6 * devicePixelRatio);
  for (const { color, points } of strokes) {
    context.beginPath();
    points.forEach(([x, y], index) => {
      const [left, top] = [x * scale, y * scale];
      const [lastX, lastY] = points[index - 1] ?? [Infinity, Infinity];
      // A stroke starts, or comes back from outside the picture.
      if (Math.hypot(x - lastX, y - lastY) > photo.hintSize + 2) context.moveTo(left - 0.01, top);
      context.lineTo(left, top);
    });
    // The rim shows a hint on an area that has taken its colour.
    Object.assign(context, { strokeStyle: "white", lineWidth: width + 3 * devicePixelRatio }).stroke();
    Object.assign(context, { strokeStyle: color, lineWidth: width }).stroke();
  }
}

function showState() {
  const count = `${strokes.length} stroke${strokes.length === 1 ? "" : "s"}`;
  const facts = photo ? [photo.name, `${photo.width} × ${photo.height}`, count] : [];
  $("status").textContent = [...facts, ...[...jobs].map((job) => `${job}…`)].join(" · ");
  $("stage").ariaBusy = jobs.size > 0;
  $("undo").disabled = !history.length;
  $("clear").disabled = !strokes.length;
  $("save-hints").disabled = !photo;
  $("save-picture").disabled = !photo || jobs.has("saving");
  for (const swatch of swatches) swatch.ariaPressed = swatch.value === $("color").value;
}

function say(message) {
  Object.assign($("message"), { textContent: message, hidden: !message });
}

$("message").onclick = () => say("");
$("color").oninput = showState;
$("show").onchange = drawHints;
new ResizeObserver(drawHints).observe(canvas);
run("starting", async () => {
  const { first } = await started;
  if (first && !photo) show(first);
});
