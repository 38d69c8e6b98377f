// The page keeps the points and the settings, and draws what the server says of them. It does no SVM mathematics.

const WIDTH = 900, HEIGHT = 600, UNIT = 100;  // The plot's view box, and one unit of the data in it.
const PAUSE = 150;  // Milliseconds of quiet before the slower parts of the page catch up.
const SLOW = 1500;  // Milliseconds. No fit takes so long unless it compiles.
const MEASURES = { classes: "margin", regression: "error", outliers: "f(x)" };
const CASES = ["zero", "free", "bound"];

const $ = id => document.getElementById(id);
const all = selector => [...document.querySelectorAll(selector)];
const clamp = (x, low, high) => Math.min(high, Math.max(low, x));
const minus = text => text.replace(/^-/, "−");
const digits = (x, count = 4) => minus(String(+x.toPrecision(count)));
const fixed = x => minus((Math.abs(x) < 5e-4 ? 0 : x).toFixed(3));
const polyline = points => "M" + points.join(" ");

const { examples, mostPoints } = await (await fetch("setup")).json();
let scene;  // The points and the settings.
let view = {};  // The server's answer. With no model, it holds only a note.
let history = null;  // The objectives at each step, once they have come.
let step = null;  // Null at the optimum.
let chosen = null;  // The number of the point under the pointer or the keyboard.
let order = [];  // The points, as the table lists them.
let dragging = false, playing = false, busy = false, stale = false;
let historyTimer, listTimer;

// ---- Asking the server

async function ask(kind) {
  const slow = setTimeout(() => ($("note").textContent = "Compiling the solver. Only a first fit takes this long."), SLOW);
  try {
    return await (await fetch(kind, { method: "POST", body: JSON.stringify({ scene, step }) })).json();
  } catch {
    return { note: "The server has stopped. Run dualsvm play again." };
  } finally {
    clearTimeout(slow);
    $("note").textContent = view.note ?? "";
  }
}

// One question is under way at a time. Changes made meanwhile become one more.
async function refresh() {
  stale = true;
  if (busy) return;
  busy = true;
  while (stale) {
    stale = false;
    const count = scene.points.length;
    const answer = await ask("view");
    if (count === scene.points.length) {
      view = answer;
      draw();
    }
  }
  busy = false;
}

function changed() {
  step = history = null;
  play(false);
  if (view.a?.length !== scene.points.length) view = {};  // Its numbers belong to other points.
  refresh();
  clearTimeout(historyTimer);
  if (dragging) return;  // A dragged point moves with its boundary, in one frame.
  drawPoints();
  drawSolver();
  historyTimer = setTimeout(fetchHistory, PAUSE);
}

async function fetchHistory() {
  const asked = JSON.stringify(scene);
  const answer = await ask("history");
  if (asked !== JSON.stringify(scene)) return;
  history = answer.steps ? answer : null;
  drawSolver();
}

// ---- Drawing

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);  // Or it is laid out again.
  }
}

// Give `parent` this many children, and return them. Those that it has are used again.
function children(parent, count, markup) {
  while (parent.children.length > count) parent.lastElementChild.remove();
  parent.insertAdjacentHTML("beforeend", markup.repeat(count - parent.children.length));
  return [...parent.children];
}

const onPlot = ([x, y]) => [WIDTH / 2 + UNIT * (x - scene.centre[0]), HEIGHT / 2 - UNIT * (y - scene.centre[1])];
const classOf = point => (scene.task === "classes" ? point[2] : -1);
const share = i => Math.abs(view.a[i]) / (view.largest || 1);
const dotSize = () => (scene.points.length > 120 ? 0.8 : 1) * (innerWidth < 600 ? 1.6 : 1);

function draw() {
  const paths = view.paths ?? { bands: [], boundary: "", margins: "" };
  children($("bands"), paths.bands.length, "<path/>").forEach((band, at) => set(band, { d: paths.bands[at] }));
  set($("boundary"), { d: paths.boundary });
  set($("margins"), { d: paths.margins });
  $("note").textContent = view.note ?? "";
  $("summary").textContent = view.a ? `${view.a.filter(Boolean).length} support vectors of ${view.a.length}` : "";
  $("primal").textContent = view.a ? digits(view.primal, 6) : "–";
  $("dual").textContent = view.a ? digits(view.dual, 6) : "–";
  $("gap").textContent = view.a ? fixed(view.primal - view.dual) : "–";
  drawPoints();
  drawSolver();
  // The long lists cost more than the picture, so during a drag they wait for the pointer to rest.
  clearTimeout(listTimer);
  if (dragging) listTimer = setTimeout(drawLists, PAUSE);
  else drawLists();
}

function drawLists() {
  order = (view.a ?? []).map((_, i) => i).sort((i, j) => share(j) - share(i));
  $("python").textContent = view.python ?? "";
  drawTable();
  drawFormula();
}

function drawAxes() {
  const [left, top] = onPlot([0, 0]);
  set($("plane"), { transform: `matrix(${UNIT} 0 0 ${-UNIT} ${left} ${top})` });
  const marks = Array.from({ length: 21 }, (_, at) => at - 10);
  set($("grid"), { d: marks.map(at => `M${at} -10V10M-10 ${at}H10`).join("") });
  const label = (at, x, y) => `<text x="${x}" y="${y}" class="middle">${digits(at)}</text>`;
  const across = marks.map(at => label(at, onPlot([at, 0])[0], HEIGHT - 8));
  const up = marks.filter(at => Math.abs(at - scene.centre[1]) < 3).map(at => label(at, 14, onPlot([0, at])[1] + 4));
  $("ticks").innerHTML = [...across, ...up].join("");
}

// One path for each kind of mark: hundreds of elements would be slow to paint.
function drawPoints() {
  const size = dotSize();
  const disc = r => `m${-r} 0a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
  const triangle = `m0 ${-8.5 * size}l${8 * size} ${14 * size}h${-16 * size}z`;
  const marks = { negative: "", positive: "", rings: "" };
  scene.points.forEach((point, i) => {
    const start = `M${onPlot(point)}`;
    if (classOf(point) > 0) marks.positive += start + triangle;
    else marks.negative += start + disc(6.5 * size);
    if (view.a?.[i]) marks.rings += start + disc(size * (10.5 + 6 * Math.sqrt(share(i))));
  });
  for (const [id, d] of Object.entries(marks)) set($(id), { d });
  drawChosen();
}

function drawTable() {
  children($("rows"), order.length, "<tr><td></td><td></td><td></td><td></td></tr>").forEach((row, at) => {
    const i = order[at];
    const texts = [i, digits(Math.abs(view.a[i])), fixed(view.measure[i]), view.broken[i] ? "not met" : CASES[view.case[i]]];
    texts.forEach((text, column) => (row.cells[column].textContent = text));
    row.dataset.class = classOf(scene.points[i]);
    row.cells[1].style.setProperty("--share", `${100 * share(i)}%`);
    row.cells[3].className = view.broken[i] ? "broken" : "";
  });
  all("#cases output").forEach((count, kind) => (count.value = view.case?.filter(c => c === kind).length ?? ""));
  drawChosen();
}

function drawChosen() {
  const point = scene.points[chosen];
  const [cx, cy] = point ? onPlot(point) : [0, 0];
  set($("chosen"), { cx, cy, r: point ? 21 * dotSize() : 0 });
  [...$("rows").children].forEach((row, at) => row.classList.toggle("chosen", order[at] === chosen));
  all("#cases li").forEach((item, kind) => item.classList.toggle("chosen", view.case?.[chosen] === kind));
  if (!point || !view.a) {
    $("point").textContent = "Point at a dot or a row to see its multiplier, α, and its KKT case.";
    return;
  }
  const verdict = view.broken[chosen] ? '<b class="broken">Its condition is not met yet.</b>' : "Its condition holds.";
  $("point").innerHTML = `<b>Point ${chosen}</b> has α = <b>${digits(Math.abs(view.a[chosen]))}</b> and
    ${MEASURES[scene.task]} <b>${fixed(view.measure[chosen])}</b>. ${verdict}`;
}

function drawFormula() {
  if (!view.a) return $("formula").replaceChildren();
  const signed = x => `${x < 0 ? "−" : "+"} ${digits(Math.abs(x))}`;
  const place = point => (scene.task === "regression" ? digits(point[0]) : `(${digits(point[0])}, ${digits(point[1])})`);
  const terms = order.filter(i => view.a[i]).map(i => `${signed(view.a[i])} k(${place(scene.points[i])}, x)`);
  const lines = [`k(x, z) = ${view.kernel}`, `f(x) = ${[digits(view.b), ...terms].join("\n       ")}`];
  if (view.w) lines.splice(1, 0, `f(x) = ${digits(view.b)} ${view.w.map((w, j) => `${signed(w)} x${j}`).join(" ")}`);
  $("formula").textContent = lines.join("\n\n");
}

function drawSolver() {
  const total = history?.steps.at(-1) ?? 0;
  all("#solver button, #step").forEach(control => (control.disabled = !history));
  $("step").max = total;
  $("step").value = step ?? total;
  $("total").textContent = history ? total : "";
  $("story").innerHTML = history ? story(total) : "";
  set($("pair"), { d: view.move ? polyline(view.move.points.map(i => onPlot(scene.points[i]))) : "" });
  drawHistory(total);
  drawBox(view.move);
}

function drawHistory(total) {
  if (!history) return all("#history path[id]").forEach(path => set(path, { d: "" }));
  const low = Math.min(...history.dual);
  const best = history.dual.at(-1);
  const high = Math.min(Math.max(...history.primal), best + 3 * (best - low));  // An early primal may dwarf the rest.
  const x = count => 4 + (292 * Math.log1p(count)) / Math.log1p(total || 1);
  const y = value => Math.max(-10, 118 - (110 * (value - low)) / (high - low || 1));
  const [primal, dual] = [history.primal, history.dual].map(values => values.map((v, at) => [x(history.steps[at]), y(v)]));
  set($("primal-curve"), { d: polyline(primal) });
  set($("dual-curve"), { d: polyline(dual) });
  set($("between"), { d: polyline([...primal, ...dual.toReversed()]) });
  set($("now"), { d: step === null ? "" : `M${x(step)} 4V120` });
}

function drawBox(move) {
  $("box").classList.toggle("idle", !move);
  $("across").textContent = move?.points[0] ?? "i";
  $("up").textContent = move?.points[1] ?? "j";
  const wall = scene.task === "outliers" ? "1" : scene.task === "classes" && scene.hard ? "" : "C";
  all(".wall").forEach(label => (label.textContent = wall));
  if (!move) return;
  const side = move.C ?? 1.25 * Math.max(...move.before, ...move.after);
  const [from, to] = [move.before, move.after].map(([i, j]) => [(100 * i) / side, 100 - (100 * j) / side]);
  const along = t => [to[0] + t * move.direction[0], to[1] - t * move.direction[1]];
  set($("line"), { d: polyline([along(-100), along(100)]) });
  set($("move"), { d: polyline([from, to]) });
  set($("from"), { cx: from[0], cy: from[1] });
  set($("to"), { cx: to[0], cy: to[1] });
}

function story(total) {
  if (step === null) {
    const length = history.finished ? `gets here in <b>${total}</b> steps` : `needs more than the ${total} steps kept`;
    return `This is the optimum. SMO moves two multipliers at a time, and ${length}. Press <b>Play</b> or <b>Step</b> to watch.`;
  }
  if (!view.move) {
    const start = scene.task === "outliers" ? "The first points share a total of nu × n" : "Every multiplier is 0";
    return `<b>The start.</b> ${start}. That is allowed, but ${total ? "not" : "already"} optimal.`;
  }
  const { points: [i, j], violation, clipped } = view.move;
  const end = clipped ? "until one meets a wall of the box" : "to where the dual is highest";
  return `<b>Step ${step} of ${total}.</b> Points ${i} and ${j} broke the KKT conditions most, by ${digits(violation, 3)}.
    Their multipliers slid along the line that keeps the balance, ${end}.`;
}

// ---- The settings

const sliders = all("#settings [type=range]");
const valueOf = slider => ("log" in slider.dataset ? +(10 ** slider.value).toPrecision(2) : +slider.value);

function showSettings() {
  document.body.className = scene.task;
  for (const key of ["task", "kernel"]) {
    all(`[data-${key}]`).forEach(element => (element.hidden = !element.dataset[key].split(" ").includes(scene[key])));
  }
  for (const slider of sliders) {
    slider.disabled = slider.name === "C" && scene.hard && scene.task === "classes";
    slider.ariaValueText = slider.previousElementSibling.value = slider.disabled ? "∞" : scene[slider.name];
  }
  $("measure").textContent = MEASURES[scene.task];
}

function load(name) {
  scene = structuredClone(examples[name]);
  view = {};
  chosen = null;
  const names = Object.keys(examples).filter(other => examples[other].task === scene.task);
  $("example").replaceChildren(...names.map(other => new Option(other, other, false, other === name)));
  document.querySelector(`[name=task][value=${scene.task}]`).checked = true;
  document.querySelector("[name=tool]").checked = true;
  document.querySelector("[name=kernel]").value = scene.kernel;
  document.querySelector("[name=hard]").checked = scene.hard;
  sliders.forEach(slider => (slider.value = "log" in slider.dataset ? Math.log10(scene[slider.name]) : scene[slider.name]));
  showSettings();
  drawAxes();
  changed();
}

$("settings").oninput = ({ target }) => {
  if (target.id === "example") return load(target.value);
  scene[target.name] = target.type === "range" ? valueOf(target) : target.type === "checkbox" ? target.checked : target.value;
  showSettings();
  changed();
};
for (const radio of all("[name=task]")) {
  radio.onchange = () => load(Object.keys(examples).find(name => examples[name].task === radio.value));
}
$("copy").onclick = () => navigator.clipboard.writeText(view.python ?? "");

// ---- The points

const tool = () => document.querySelector("[name=tool]:checked").value;

// Two decimals, so that the Python on the page holds the points exactly.
function within([x, y]) {
  const limits = [WIDTH / 2 / UNIT - 0.1, HEIGHT / 2 / UNIT - 0.1];
  return [x, y].map((v, axis) => +clamp(v, scene.centre[axis] - limits[axis], scene.centre[axis] + limits[axis]).toFixed(2));
}

function placeOf({ clientX, clientY }) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform($("plane").getScreenCTM().inverse());
  return within([x, y]);
}

function pointAt(event) {
  const [x, y] = placeOf(event);
  const reach = ((event.pointerType === "mouse" ? 11 : 18) * WIDTH) / UNIT / $("plot").clientWidth;
  const distances = scene.points.map(point => Math.hypot(point[0] - x, point[1] - y));
  const least = Math.min(...distances);
  return least < reach ? distances.lastIndexOf(least) : null;
}

function choose(i, reveal = false) {
  chosen = i;
  drawChosen();
  const row = $("rows").children[order.indexOf(i)];
  if (reveal && row) $("list").scrollTop = row.offsetTop - $("list").clientHeight / 2;
}

function add(place) {
  if (scene.points.length >= mostPoints) {
    $("note").textContent = `The playground takes ${mostPoints} points at most.`;
    return;
  }
  chosen = scene.points.push([...place, tool() === "1" ? 1 : -1]) - 1;
  changed();
}

function remove(i) {
  if (i === null) return;
  scene.points.splice(i, 1);
  chosen = null;
  changed();
}

function move(place) {
  scene.points[chosen].splice(0, 2, ...place);
  changed();
}

let grabbed = null;  // The point that the last press landed on.
$("plot").onpointerdown = event => {
  grabbed = pointAt(event);
  if (grabbed === null || event.button === 1) return;
  if (event.button === 2 || tool() === "erase") return remove(grabbed);
  dragging = true;
  $("plot").setPointerCapture(event.pointerId);
  choose(grabbed, true);
};
$("plot").onpointermove = event => {
  if (dragging) return move(placeOf(event));
  const i = pointAt(event);
  $("plot").classList.toggle("over", i !== null);
  if (i !== null && i !== chosen) choose(i, true);
};
$("plot").onlostpointercapture = () => {
  dragging = false;
  if (!history) fetchHistory();
};
$("plot").onclick = event => grabbed === null && tool() !== "erase" && add(placeOf(event));
$("plot").oncontextmenu = event => event.preventDefault();
// A finger on a point drags it. Anywhere else, it scrolls the page.
$("plot").addEventListener("touchstart", event => dragging && event.preventDefault(), { passive: false });
$("plot").onkeydown = event => {
  if (event.ctrlKey || event.metaKey || event.altKey || dragging) return;
  const point = scene.points[chosen];
  const count = scene.points.length;
  const stride = event.shiftKey ? 0.5 : 0.1;
  const shifted = (x, y) => within([point[0] + stride * x, point[1] + stride * y]);
  const always = {
    n: () => count && choose(((chosen ?? -1) + 1) % count, true),
    p: () => count && choose(((chosen ?? 0) + count - 1) % count, true),
    enter: () => add(point ? shifted(3, 0) : scene.centre),
  };
  const onPoint = point && {
    arrowleft: () => move(shifted(-1, 0)),
    arrowright: () => move(shifted(1, 0)),
    arrowup: () => move(shifted(0, 1)),
    arrowdown: () => move(shifted(0, -1)),
    delete: () => remove(chosen),
    backspace: () => remove(chosen),
    c: () => { point[2] *= -1; changed(); },
  };
  const action = { ...always, ...onPoint }[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
};
$("clear").onclick = () => {
  scene.points = [];
  chosen = null;
  changed();
};
$("rows").onpointermove = $("rows").onclick = ({ target }) => choose(order[target.closest("tr")?.sectionRowIndex] ?? chosen);
$("list").onkeydown = event => {
  const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!direction || !order.length) return;
  event.preventDefault();
  choose(order[clamp(order.indexOf(chosen) + direction, 0, order.length - 1)], true);
};

// ---- The steps

function go(count) {
  step = count === null || count > history.steps.at(-1) ? null : Math.max(0, count);
  return refresh();
}

function play(on) {
  clearTimeout(playing);
  playing = on && setTimeout(async () => {
    // Late steps change little, so the film speeds up.
    await go(step === null ? 0 : step + 1 + Math.floor(step / 25));
    play(playing && step !== null);
  }, step === null ? 0 : Math.max(70, 600 - 40 * step));
  $("run").textContent = on ? "Pause" : "Play";
}

const targets = {
  first: () => 0,
  back: () => (step === null ? history.steps.at(-1) : step - 1),
  forward: () => (step === null ? 0 : step + 1),
  last: () => null,
  step: () => +$("step").value,
};
for (const [id, target] of Object.entries(targets)) {
  $(id).addEventListener(id === "step" ? "input" : "click", () => {
    play(false);
    go(target());
  });
}
$("run").onclick = () => play(!playing);

load(Object.keys(examples)[0]);
