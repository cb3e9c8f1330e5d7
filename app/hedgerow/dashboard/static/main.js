// Shows the page that the address names, and keeps it fresh.

import { call, forgetKey, hasKey, isLocked, keepKey } from "./api.js";
import { forgetBacktest, showBacktest } from "./backtest.js";
import { byId, clear, complain, show, tell } from "./page.js";
import "./steering.js";

const REFRESH_MS = 3000;
/** After so long without an answer, the page says that it is out of date. */
const PATIENCE_MS = 5000;
/** After so long, the connection is taken for dead and another is tried. */
const DEADLINE_MS = 120_000;
const [page, filters, unlock] = ["page", "sessions", "unlock"].map(byId);
/** How far down each address was last read, for Back. */
const depths = new Map();
let visit, typing, shownPath, wantedDepth;

function route() {
  visit?.abort();
  visit = new AbortController();
  const [path, query = ""] = location.hash.slice(1).split("?");
  const id = path.match(/^\/sessions\/([^/]+)$/)?.[1];
  const view = isLocked() ? "unlock" : path === "/backtest" ? "backtest" : id ? "session" : "sessions";
  // A page stays while only its query changes, so that the focus and the scroll position do too.
  if (shownPath !== (id ?? view) || view === "unlock") {
    clear(page);
    scrollTo(0, 0);
    wantedDepth = history.state?.wasShown && depths.get(location.hash);
  }
  history.replaceState({ wasShown: true }, "");
  shownPath = id ?? view;
  tell("problem");
  page.classList.remove("stale");
  if (view !== "sessions") clearTimeout(typing);
  if (view === "unlock") forgetBacktest();
  for (const name of ["unlock", "sessions"]) byId(name).hidden = name !== view;
  showBacktest(view === "backtest");
  byId("lock").hidden = !hasKey();
  byId("loading").hidden = !view.startsWith("session") || page.hasChildNodes();
  byId("to-sessions").ariaCurrent = view.startsWith("session") ? "page" : null;
  byId("to-backtest").ariaCurrent = view === "backtest" ? "page" : null;
  document.title = view === "session" ? `${id} · Hedgerow` : "Hedgerow";
  if (view === "unlock") unlock.querySelector("input").focus();
  for (const field of filters.elements) {
    if (field !== document.activeElement) field.value = new URLSearchParams(query).getAll(field.name).join(", ");
  }
  if (view.startsWith("session")) watch(`dashboard/sessions${id ? `/${id}` : ""}?${query}`, visit.signal);
}

async function watch(path, signal) {
  let version, answeredAt;
  const warn = (reason) => {
    if (signal.aborted) return;
    page.classList.add("stale");
    complain(new Error(answeredAt ? `${reason} This page is from ${answeredAt.toLocaleString()}.` : reason));
  };
  while (!signal.aborted) {
    const started = performance.now();
    const silence = setTimeout(() => warn("The server is not answering."), PATIENCE_MS);
    try {
      if (!document.hidden || !answeredAt) {
        const headers = version ? { "If-None-Match": version } : {};
        const response = await call(path, { headers, signal: AbortSignal.any([signal, AbortSignal.timeout(DEADLINE_MS)]) });
        if (response.status !== 304) show(page, await response.text());
        byId("loading").hidden = true;
        if (wantedDepth) scrollTo(0, wantedDepth);
        wantedDepth = undefined;
        [version, answeredAt] = [response.headers.get("ETag"), new Date()];
        page.classList.remove("stale");
        tell("problem");
      }
    } catch (error) {
      warn(error.message);
    }
    clearTimeout(silence);
    if (!signal.aborted) byId("loading").hidden = true;
    // A page that is slow to make is asked for less often, so that watching never burdens the server.
    const took = Math.min(performance.now() - started, REFRESH_MS);
    await new Promise((wake) => setTimeout(wake, Math.max(REFRESH_MS, 10 * took)));
  }
}

async function download({ download: path, filename }) {
  const href = URL.createObjectURL(await (await call(path)).blob());
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  URL.revokeObjectURL(href);
}

filters.addEventListener("submit", (event) => event.preventDefault());
filters.addEventListener("input", () => {
  const parts = (name, value) => (name === "tag" ? value.split(",") : [value]).map((part) => [name, part.trim()]);
  const given = [...new FormData(filters)].flatMap((pair) => parts(...pair)).filter(([, value]) => value);
  clearTimeout(typing);
  typing = setTimeout(() => location.replace(`#/?${new URLSearchParams(given)}`), 200);
});
unlock.addEventListener("submit", (event) => {
  event.preventDefault();
  keepKey(unlock.querySelector("input").value.trim());
  unlock.reset();
  unlock.querySelector("[role=alert]").textContent = "";
  route();
});
byId("lock").addEventListener("click", () => {
  forgetKey();
  route();
});
page.addEventListener("click", ({ target }) => {
  if (target.dataset.download) download(target.dataset).catch(complain);
  if (target.closest("#page > .pages a")) scrollTo(0, 0);
});
page.addEventListener("submit", (event) => {
  event.preventDefault();
  if ("query" in event.target.dataset) location.hash = `${location.hash.split("?")[0]}?${new URLSearchParams(new FormData(event.target))}`;
});
addEventListener("refused", () => {
  document.documentElement.dataset.access = "key";
  unlock.querySelector("[role=alert]").textContent = "The server did not accept that key.";
  route();
});
history.scrollRestoration = "manual";
addEventListener("hashchange", ({ oldURL }) => depths.set(new URL(oldURL).hash, scrollY));
for (const type of ["hashchange", "steered"]) addEventListener(type, route);
route();
