// Draws each element that carries a figure, once it is visible, in the page's colours and at the reader's zoom.

const CONFIG = { displayModeBar: false, showTips: false, showSendToCloud: false, doubleClick: "autosize" };
/** How each button moves the two ends of the range, as shares of its width. */
const MOVES = { in: [0.25, -0.25], out: [-0.5, 0.5], earlier: [-0.5, -0.5], later: [0.5, 0.5] };
const resizing = new ResizeObserver((entries) => entries.forEach((entry) => draw(entry.target)));
/** By chart: the reader's zoom, the lines that they switched on or off by name, and what was drawn last. */
const views = new WeakMap();
let loading;

export function drawCharts() {
  resizing.disconnect();
  for (const chart of document.querySelectorAll(".chart")) resizing.observe(chart);
}

function viewOf(chart) {
  if (!views.has(chart)) views.set(chart, { zoom: {}, shown: new Map() });
  return views.get(chart);
}

function draw(chart) {
  if (!chart.clientWidth) return;
  if (!window.Plotly) return void (loading ??= loadPlotly());
  const view = viewOf(chart);
  const style = getComputedStyle(chart);
  const [muted, ink, surface, rule] = ["muted", "ink", "surface", "rule"].map((name) => style.getPropertyValue(`--${name}`));
  const boxes = [...chart.parentNode.querySelectorAll(".key input")];
  for (const box of boxes) box.checked = view.shown.get(box.value) ?? box.defaultChecked;
  const off = boxes.filter((box) => !box.checked).map((box) => box.value);
  const state = JSON.stringify([chart.clientWidth, chart.clientHeight, ink, off, view.zoom]) + chart.dataset.figure;
  if (view.drawn === state) return;
  const isFirst = view.drawn === undefined;
  view.drawn = state;

  const { data, layout } = JSON.parse(chart.dataset.figure);
  for (const trace of data) trace.visible = !off.includes(trace.legendgroup ?? trace.name);
  for (const [axis, range] of Object.entries(view.zoom)) layout[axis].range = [...range];
  layout.xaxis.nticks = Math.floor(chart.clientWidth / 90);
  layout.font.color = muted;
  Object.assign(layout.hoverlabel, { bgcolor: surface, bordercolor: rule, font: { color: ink } });
  Object.assign(layout, { width: chart.clientWidth, height: chart.clientHeight, showlegend: false });
  // On a touch screen, a drag must scroll the page. The buttons zoom there.
  if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
  chart.classList.toggle("zoomed", Object.keys(view.zoom).length > 0);
  Plotly.react(chart, data, layout, CONFIG);
  // Rounds keep coming while the chart is zoomed, and its buttons must reach them.
  const ends = data.flatMap((trace) => (trace.x ?? []).slice(-1)).map(placeOf).filter(Number.isFinite);
  view.whole = view.zoom.xaxis ? [view.whole[0], Math.max(view.whole[1], ...ends)] : rangeOf(chart);
  if (isFirst) chart.on("plotly_relayout", (change) => keepZoom(chart, change));
}

/** A drag zooms in, and a double click zooms out. */
function keepZoom(chart, change) {
  const view = viewOf(chart);
  const dragged = ["xaxis", "yaxis"].filter((axis) => `${axis}.range[0]` in change || `${axis}.range[1]` in change);
  for (const axis of dragged) view.zoom[axis] = [...chart.layout[axis].range];
  if (change["xaxis.autorange"]) Object.assign(view, { zoom: {}, drawn: "" });
  draw(chart);
}

/** A place on the horizontal axis as a number. Plotly writes a time as text, on a clock without a zone. */
function placeOf(x) {
  return typeof x === "string" ? Date.parse(`${x.replace(" ", "T")}${"0000-00-00T00:00".slice(x.length)}Z`) : x;
}

function rangeOf(chart) {
  return chart.layout.xaxis.range.map(placeOf);
}

function move(chart, [left, right]) {
  const view = viewOf(chart);
  const [[low, high], [first, last]] = [rangeOf(chart), view.whole];
  const width = (high - low) * (1 + right - left);
  // The first zoom keeps the latest rounds in view, since those are what a reader usually wants.
  const wanted = view.zoom.xaxis ? low + left * (high - low) : last;
  const start = Math.max(Math.min(wanted, Math.max(last, high) - width), first);
  const written = (end) => (chart.layout.xaxis.type === "date" ? new Date(end).toISOString().slice(0, -1) : end);
  view.zoom = width < 0.99 * (last - first) ? { ...view.zoom, xaxis: [start, start + width].map(written) } : {};
  draw(chart);
}

/** It is megabytes long, so a page without charts does not wait for it. */
function loadPlotly() {
  const script = document.createElement("script");
  Object.assign(script, { src: "static/plotly/plotly.min.js", onload: drawCharts, onerror: () => (loading = undefined) });
  return document.head.appendChild(script);
}

/** A browser runs no observer before it prints, so the page takes the paper's width and is drawn at once. */
function drawForPaper(isPrinting) {
  document.documentElement.classList.toggle("paper", isPrinting);
  document.querySelectorAll(".chart").forEach(draw);
}

const chartBeside = (control) => control.closest(".card").querySelector(".chart");
document.addEventListener("change", ({ target }) => {
  if (!target.closest(".key")) return;
  viewOf(chartBeside(target)).shown.set(target.value, target.checked);
  draw(chartBeside(target));
});
document.addEventListener("click", ({ target }) => {
  if (target.dataset.move && chartBeside(target).layout) move(chartBeside(target), MOVES[target.dataset.move]);
});
addEventListener("beforeprint", () => drawForPaper(true));
addEventListener("afterprint", () => drawForPaper(false));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
