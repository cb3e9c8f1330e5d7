// Puts the server's HTML in place, changing only what differs, so that a refresh keeps zoom, scroll and focus.

import { drawCharts } from "./charts.js";
import { sortAgain } from "./tables.js";

export const page = document.getElementById("page");

export function show(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  patchChildren(page, template.content);
  sortAgain(page);
  drawCharts(page);
}

export function clear() {
  for (const chart of page.querySelectorAll(".js-plotly-plot")) Plotly.purge(chart);
  page.replaceChildren();
  tell("problem");
  tell("busy");
}

/** Shows a line of text as the `problem` or as what the page is `busy` with; without text, hides it. */
export function tell(id, text = "") {
  Object.assign(document.getElementById(id), { textContent: text, hidden: !text });
}

export function complain(error) {
  if (error.name === "AbortError") return;
  tell("busy");
  if (document.getElementById("unlock").hidden) tell("problem", error.message);
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  wanted.forEach((node, place) => (old.childNodes[place] ? patch(old.childNodes[place], node) : old.append(node)));
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || !(old instanceof Element)) return old.replaceWith(fresh);
  if (old.dataset.figure && fresh.dataset.figure) return void (old.dataset.figure = fresh.dataset.figure);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  patchChildren(old, fresh);
}
