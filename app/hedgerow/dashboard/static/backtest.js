// Sends a file to be backtested, and makes a live session of the result.

import { call } from "./api.js";
import { clear, complain, page, show, tell } from "./page.js";
import "./panels.js";

const form = document.getElementById("backtest");
const picker = form.querySelector("[type=file]");
const caption = form.querySelector(".drop strong");
const invitation = caption.textContent;
let file, running, readWith;

export function resetBacktest() {
  running?.abort();
  file = undefined;
  caption.textContent = invitation;
  form.reset();
}

function query(selector) {
  const fields = [...form.querySelectorAll(selector)];
  const pairs = fields.flatMap(({ name, value }) => value.split("\n").map((line) => [name, line.trim()]));
  return new URLSearchParams(pairs.filter(([, value]) => value));
}

/** Most refusals name an option to set. */
function offerOptions(error) {
  complain(error);
  if (error.name !== "AbortError") form.querySelector("details").open = true;
}

/** A browser refuses to read a file that was saved again after it was chosen. */
async function upload() {
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Error("The file has changed or moved since it was chosen. Choose it again.");
  });
  return { method: "POST", body: file };
}

async function run(chosen) {
  file = chosen ?? file;
  if (!file) return picker.click();
  running?.abort();
  running = new AbortController();
  clear();
  caption.textContent = file.name;
  tell("busy", "Playing every algorithm over the file. The first run of each takes a few seconds to compile.");
  // The session must read the file as this run does, whatever is typed into the form afterwards.
  readWith = query("[data-history]");
  const response = await call(`dashboard/backtests?${query("[name]")}`, { signal: running.signal, ...(await upload()) });
  show(await response.text());
  tell("busy");
  form.querySelector("details").open = false;
  const name = page.querySelector("[name=session]");
  if (name) name.value = file.name.replace(/\.\w+$/, "").replace(/[^\w.-]+/g, "-").replace(/^[_.-]+/, "").slice(0, 128) || "backtest";
}

async function goLive(live) {
  const id = live.elements.session.value.trim();
  const spec = JSON.parse(live.dataset.specs)[page.querySelector("[name=algorithm]:checked").value];
  const history = [`v1/sessions/${encodeURIComponent(id)}/history?${readWith}`, await upload()];
  const headers = { "Content-Type": "application/json" };
  const created = await call("v1/sessions", { method: "POST", headers, body: `{"id":${JSON.stringify(id)},${spec.slice(1)}` });
  if (created.status !== 201) throw new Error(`There is already a session '${id}'. Choose another id.`);
  try {
    await call(...history);
  } catch (error) {
    await call(`v1/sessions/${encodeURIComponent(id)}`, { method: "DELETE" });
    throw error;
  }
  location.hash = `#/sessions/${encodeURIComponent(id)}`;
}

picker.addEventListener("change", () => {
  const [chosen] = picker.files;
  picker.value = ""; // So that the same file can be chosen again once it is mended.
  if (chosen) run(chosen).catch(offerOptions);
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  run().catch(offerOptions);
});
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (form.hidden || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    form.classList.toggle("dragging", type === "dragover");
    if (type === "drop") run(event.dataTransfer.files[0]).catch(offerOptions);
  });
}
page.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [button, problem] = ["button", "[role=alert]"].map((part) => event.target.querySelector(part));
  button.disabled = true;
  problem.textContent = "";
  await goLive(event.target).catch((error) => (problem.textContent = error.message));
  button.disabled = false;
});
