// Puts the server's HTML in place, changing only what differs, so that a refresh keeps zoom, scroll and focus.

import { drawCharts } from "./charts.js";
import { sortAgain } from "./tables.js";

const SPANS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en");
const shownAt = new WeakMap();

export const byId = (id) => document.getElementById(id);

export function show(place, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  for (const span of template.content.querySelectorAll("[data-address]")) {
    span.textContent = new URL(span.dataset.address, location.href);
  }
  const focused = document.activeElement;
  patchChildren(place, template.content);
  for (const time of place.querySelectorAll("time[data-age]")) shownAt.set(time, Date.now());
  writeAges();
  sortAgain(place);
  drawCharts();
  focused?.focus({ preventScroll: true }); // A row that is moved loses its focus.
  dispatchEvent(new Event("shown"));
}

export function clear(place) {
  for (const chart of place.querySelectorAll(".js-plotly-plot")) Plotly.purge(chart);
  place.replaceChildren();
}

/** Shows a line of text in the element with this id. Without text, it hides the element. */
export function tell(id, text = "") {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

export function complain(error) {
  if (error.name !== "AbortError" && byId("unlock").hidden) tell("problem", error.message);
}

/** Does the work with its button off. What goes wrong is written in `place`, which is beside the button. */
export async function whileBusy(button, place, work) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true"; // A button that is really disabled loses the focus.
  button.dataset.kept = place.textContent = "";
  await work().catch((error) => (place.textContent = error.message));
  button.ariaDisabled = null;
  delete button.dataset.kept;
}

/** Ages count on from what the server said, so they stay true while it is silent and whatever this clock says. */
function writeAges() {
  for (const time of document.querySelectorAll("time[data-age]")) {
    const seconds = Number(time.dataset.age) + (Date.now() - shownAt.get(time)) / 1000;
    const [unit, size] = SPANS.find(([, size]) => seconds >= size) ?? [];
    const text = unit ? relative.format(-Math.floor(seconds / size), unit) : "just now";
    if (time.textContent !== text) time.textContent = text;
  }
}

/** An element with a `data-name` is matched by that name, and any other with the next of its kind.
 * One with `data-kept` holds what a script put there, and is left alone. */
function patchChildren(old, fresh) {
  const kind = (node) => `${node.nodeName} ${node.dataset?.name ?? ""}`;
  const spare = Map.groupBy(old.childNodes, kind);
  const wanted = [...fresh.childNodes].map((node) => patch(spare.get(kind(node))?.shift(), node));
  for (const nodes of spare.values()) for (const node of nodes) node.remove();
  // Moving an element takes its focus away, so text is moved around the elements.
  const elements = wanted.filter((node) => node instanceof Element);
  elements.forEach((node, place) => old.children[place] === node || old.insertBefore(node, old.children[place] ?? null));
  wanted.reduceRight((next, node) => {
    if (!(node instanceof Element) && (node.parentNode !== old || node.nextSibling !== next)) old.insertBefore(node, next);
    return node;
  }, null);
}

function patch(old, fresh) {
  if (!old || old.isEqualNode(fresh)) return old ?? fresh;
  if (!(old instanceof Element)) old.data = fresh.data;
  else if ("kept" in old.dataset) return old;
  else if (old.dataset.figure && fresh.dataset.figure) old.dataset.figure = fresh.dataset.figure;
  else {
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
    patchChildren(old, fresh);
  }
  return old;
}

setInterval(writeAges, 1000);
