// Shows the page that the address names, and keeps it fresh.

import { call, forgetKey, hasKey, isLocked, keepKey } from "./api.js";
import { resetBacktest } from "./backtest.js";
import { clear, complain, page, show, tell } from "./page.js";

const REFRESH_MS = 3000;
const byId = (id) => document.getElementById(id);
const search = byId("sessions").querySelector("input");
const unlock = byId("unlock");
let visit, typing;

function route() {
  visit?.abort();
  visit = new AbortController();
  const [path, query = ""] = location.hash.slice(1).split("?");
  const id = path.match(/^\/sessions\/([^/]+)$/)?.[1];
  const view = isLocked() ? "unlock" : path === "/backtest" ? "backtest" : id ? "session" : "sessions";
  if (view !== "sessions" || byId("sessions").hidden) clear();
  if (view !== "sessions") clearTimeout(typing);
  resetBacktest();
  for (const name of ["unlock", "sessions", "backtest"]) byId(name).hidden = name !== view;
  byId("lock").hidden = !hasKey();
  byId("to-sessions").ariaCurrent = view.startsWith("session") ? "page" : null;
  byId("to-backtest").ariaCurrent = view === "backtest" ? "page" : null;
  document.title = view === "session" ? `${id} · Hedgerow` : "Hedgerow";
  if (view === "unlock") unlock.querySelector("input").focus();
  if (view === "sessions" && document.activeElement !== search) search.value = new URLSearchParams(query).get("search") ?? "";
  if (view.startsWith("session")) watch(id ? `dashboard/sessions/${id}` : `dashboard/sessions?${query}`, visit.signal);
}

async function watch(path, signal) {
  let version;
  if (!page.hasChildNodes()) tell("busy", "Loading…");
  while (!signal.aborted) {
    const started = performance.now();
    try {
      if (!document.hidden || !page.hasChildNodes()) {
        const response = await call(path, { signal, headers: version ? { "If-None-Match": version } : {} });
        if (response.status !== 304) show(await response.text());
        version = response.headers.get("ETag");
        tell("problem");
        tell("busy");
      }
    } catch (error) {
      complain(error);
    }
    // A page that is slow to make is asked for less often, so that watching never burdens the server.
    await new Promise((wake) => setTimeout(wake, Math.max(REFRESH_MS, 10 * Math.min(performance.now() - started, REFRESH_MS))));
  }
}

async function download({ download: path, filename }) {
  const href = URL.createObjectURL(await (await call(path)).blob());
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  URL.revokeObjectURL(href);
}

search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => location.replace(`#/?${new URLSearchParams({ search: search.value.trim() })}`), 200);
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
page.addEventListener("click", ({ target }) => target.dataset.download && download(target.dataset).catch(complain));
addEventListener("refused", () => {
  document.documentElement.dataset.access = "key";
  unlock.querySelector("[role=alert]").textContent = "The server did not accept that key.";
  route();
});
addEventListener("hashchange", () => {
  scrollTo(0, 0);
  route();
});
route();
