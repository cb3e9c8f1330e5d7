// Sends a file to be backtested, and makes a live session of the result. The result stays while other pages are shown.

import { inWords, post } from "./api.js";
import { drawCharts } from "./charts.js";
import { byId, clear, complain, show, tell, whileBusy } from "./page.js";
import "./ranking.js";

const [view, result] = ["backtest", "result"].map(byId);
const form = view.querySelector("form");
const fields = [...form.querySelectorAll("[name]:not([type=file])")];
/** The files that are chosen, by their part: `table`, `outcomes` or `prices`. */
const files = new Map();
/** The last run's files, the value of each field in it, and the options that a session takes too. */
let last, running;
const labelOf = (name) => form.elements.namedItem(name)?.dataset.label;

export function showBacktest(isShown) {
  view.hidden = !isShown;
  if (!isShown) return result.remove();
  view.append(result);
  drawCharts();
}

export function forgetBacktest() {
  running?.abort();
  last = undefined;
  for (const part of [...files.keys()]) put(part);
  form.reset();
  clear(result);
  tell("cleared");
}

/** Puts a file in its place, or without one empties the place. A result of other files must not stay to go live. */
function put(part, file) {
  const place = form.querySelector(`[data-part=${part}]`);
  const caption = place.querySelector("strong");
  if (file) files.set(part, file);
  else files.delete(part);
  caption.textContent = file?.name ?? caption.dataset.invitation;
  place.querySelector("button").hidden = !file;
  running?.abort();
  clear(result);
}

function choose(part, file) {
  put(part, file);
  if (part !== "table") return;
  tell("cleared");
  if (last) clearLeftovers(last, file);
  run();
}

function query(chosen) {
  const pairs = chosen.flatMap(({ name, value }) => value.split("\n").map((line) => [name, line.trim()]));
  return new URLSearchParams(pairs.filter(([, value]) => value));
}

/** The last run's other files belong to its table, and its options to a table of that name. What was given since stays. */
function clearLeftovers({ file, others, values }, next) {
  const stale = fields.filter((field) => file.name !== next.name && field.value && field.value === values.get(field));
  const left = others.filter(([part, other]) => files.get(part) === other);
  for (const field of stale) field.value = "";
  for (const [part] of left) put(part);
  const names = stale.map((field) => field.name).join(", ");
  const said = [names && `The options that were set for ${file.name} are cleared: ${names}.`];
  tell("cleared", [...said, ...left.map(([part, other]) => `The file of ${part}, ${other.name}, is removed.`)].join(" ").trim());
}

/** Posts the files. Meanwhile `status` shows how much is sent, and then for how long the server has worked. */
async function send(path, { file, others }, status, work, signal) {
  const form = new FormData();
  for (const [name, part] of [["table", file], ...others]) {
    // A browser refuses to read a file that was saved again after it was chosen.
    await part.slice(0, 1).arrayBuffer().catch(() => {
      throw new Error(`${part.name} has changed or moved since it was chosen. Choose it again.`);
    });
    form.append(name, part);
  }
  const [bar, text] = status.children;
  const started = Date.now();
  let sent = 0;
  const update = () => {
    if (sent < 1) bar.value = sent;
    else bar.removeAttribute("value");
    const seconds = Math.floor((Date.now() - started) / 1000);
    text.textContent = sent < 1 ? `Sending the file: ${Math.floor(100 * sent)}%` : `${work} ${seconds} s`;
    status.hidden = false;
  };
  const ticking = setInterval(update, 1000);
  try {
    return await post(path, others.length ? form : file, { signal, onProgress: (share) => update((sent = share)) });
  } finally {
    clearInterval(ticking);
    status.hidden = true;
  }
}

async function run() {
  const file = files.get("table");
  if (!file) return byId("table-file").click();
  running?.abort();
  running = new AbortController();
  tell("problem");
  // A session must be set up as this run is, whatever is typed into the form afterwards.
  const setup = query(fields.filter((field) => "setup" in field.dataset));
  const others = [...files].filter(([part]) => part !== "table");
  last = { file, others, setup, values: new Map(fields.map((field) => [field, field.value])) };
  clear(result);
  try {
    const work = "Playing every algorithm over the file…";
    const response = await send(`dashboard/backtests?${query(fields)}`, last, byId("running"), work, running.signal);
    show(result, await response.text());
  } catch (error) {
    if (error.name === "AbortError") return;
    form.querySelector("details").open = true; // Most refusals name an option to set.
    return complain(error.cause ? new Error(inWords(error.cause, labelOf)) : error);
  }
  form.querySelector("details").open = false;
  const name = result.querySelector("[name=session]");
  if (name) name.value = file.name.replace(/\.\w+$/, "").replace(/[^\w.-]+/g, "-").replace(/^[_.-]+/, "").slice(0, 128) || "backtest";
}

/** One call makes the session and teaches it, so a reload leaves all of it or nothing, and a retry is safe. */
async function goLive(live) {
  const id = live.elements.session.value.trim();
  const algorithm = result.querySelector("[name=algorithm]:checked").value;
  const path = `v1/sessions/from-table?${new URLSearchParams([["id", id], ["algorithm", algorithm], ...last.setup])}`;
  await send(path, last, live.querySelector("[role=status]"), "Learning from the file…");
  location.hash = `#/sessions/${encodeURIComponent(id)}`;
}

form.addEventListener("change", ({ target }) => {
  const [chosen] = target.files ?? [];
  if (!chosen) return;
  target.value = ""; // So that the same file can be chosen again once it is mended.
  choose(target.name, chosen);
});
form.addEventListener("click", ({ target }) => {
  if (!target.matches(".place button")) return;
  put(target.parentNode.dataset.part);
  target.parentNode.querySelector("input").focus();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  run();
});
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (view.hidden || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    form.classList.toggle("dragging", type === "dragover");
    if (type === "drop") choose(event.target.closest?.("[data-part]")?.dataset.part ?? "table", event.dataTransfer.files[0]);
  });
}
result.addEventListener("submit", (event) => {
  event.preventDefault();
  const live = event.target;
  whileBusy(live.querySelector("button"), live.querySelector("[role=alert]"), () => goLive(live));
});
