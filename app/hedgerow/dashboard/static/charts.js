// Draws each element that carries a figure, once it is visible, in the page's colours.

const CONFIG = { displayModeBar: false, showTips: false, showSendToCloud: false, doubleClick: "reset" };
const resizing = new ResizeObserver((entries) => entries.forEach((entry) => draw(entry.target)));
const drawn = new WeakMap();
let loading;

export function drawCharts(root) {
  resizing.disconnect();
  for (const chart of root.querySelectorAll(".chart")) resizing.observe(chart);
}

async function draw(chart) {
  if (!chart.clientWidth) return;
  await (loading ??= loadPlotly());
  const style = getComputedStyle(chart);
  const [muted, ink, surface, rule] = ["muted", "ink", "surface", "rule"].map((name) => style.getPropertyValue(`--${name}`));
  const off = [...chart.parentNode.querySelectorAll(".key input:not(:checked)")].map((box) => box.value);
  const state = [chart.clientWidth, chart.clientHeight, ink, off, chart.dataset.figure].join();
  if (!chart.clientWidth || drawn.get(chart) === state) return;
  drawn.set(chart, state);
  const { data, layout } = JSON.parse(chart.dataset.figure);
  data.forEach((trace, place) => (trace.visible = !off.includes(trace.legendgroup ?? `${place}`)));
  layout.font.color = muted;
  Object.assign(layout.hoverlabel, { bgcolor: surface, bordercolor: rule, font: { color: ink } });
  Object.assign(layout, { width: chart.clientWidth, height: chart.clientHeight, uirevision: "kept" });
  // On a touch screen, a drag must scroll the page.
  if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
  await Plotly.react(chart, data, layout, CONFIG);
}

/** It is megabytes long, so a page without charts does not wait for it. */
function loadPlotly() {
  return window.Plotly ?? new Promise((onload) => {
    const onerror = () => (loading = undefined);
    const src = "static/plotly/plotly.min.js";
    document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
  });
}

document.addEventListener("change", ({ target }) => target.closest(".key") && drawCharts(document));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawCharts(document));
