// Sends the forms that change a session, and shows what other algorithms would have done.

import { call } from "./api.js";
import { byId, clear, show, tell, whileBusy } from "./page.js";

const boundsIn = (form) => new Map(Object.entries(JSON.parse(form.dataset.bounds)));
/** By kind of form, the body that its fields make. */
const BODIES = {
  switch: ({ algorithm }, form) => ({ algorithm, params: JSON.parse(form.querySelector(":checked").dataset.params) }),
  bounds: (fields, form) => ({ bounds: { [fields.expert]: "lift" in fields ? null : checkedEnds(fields, form) } }),
  tags: ({ tags }) => ({ tags: tags.split(",").map((tag) => tag.trim()).filter(Boolean) }),
};
/** The cap that the reader was last warned of, and the session's version when the open ranking was made. */
let warnedOf, rankedAt;

/** An end that is left empty stays as it is. A cap that would stop the next round has to be asked for twice. */
function checkedEnds({ expert, low, high }, form) {
  if (!low && !high) throw new Error("Give a low or a high end, or press Lift.");
  const bounds = boundsIn(form);
  const ends = (bounds.get(expert) ?? [0, 1]).map((end, side) => ([low, high][side] ? [low, high][side] / 100 : end));
  bounds.set(expert, ends);
  const room = JSON.parse(form.dataset.awake).reduce((sum, name) => sum + (bounds.get(name)?.[1] ?? 1), 0);
  if (room < 1 - 1e-9 && warnedOf !== `${expert} ${ends}`) {
    warnedOf = `${expert} ${ends}`;
    const share = Math.floor(100 * room);
    throw new Error(`The experts who are awake could have only ${share}% of the weight, so the next round would be refused. Press Set bounds again to go on.`);
  }
  return ends;
}

async function steer(form, button) {
  const fields = Object.fromEntries(new FormData(form, button));
  const body = JSON.stringify({ ...BODIES[form.dataset.steer](fields, form), reason: fields.reason.trim() || null });
  const headers = { "Content-Type": "application/json" };
  await call(`v1/sessions/${encodeURIComponent(form.dataset.session)}`, { method: "PATCH", headers, body });
  form.reset();
  if (fields.algorithm) {
    clear(byId("what-if"));
    tell("what-if-state", `The session now uses ${fields.algorithm}.`);
    byId("what-if-state").focus();
  }
  dispatchEvent(new Event("steered"));
}

async function rank(button) {
  const version = button.dataset.version;
  const ranking = await (await call(button.dataset.whatIf)).text();
  rankedAt = version;
  tell("what-if-state");
  show(byId("what-if"), ranking);
}

document.addEventListener("submit", ({ target: form, submitter }) => {
  if (form.dataset.steer) whileBusy(submitter, form.querySelector("[role=alert]"), () => steer(form, submitter));
});
document.addEventListener("click", ({ target: button }) => {
  if (button.dataset.whatIf) whileBusy(button, byId("what-if"), () => rank(button));
});
document.addEventListener("input", ({ target }) => {
  if (target.name !== "expert" || !target.form.dataset.bounds) return;
  const ends = boundsIn(target.form).get(target.value);
  ["low", "high"].forEach((name, side) => {
    target.form.elements[name].placeholder = ends ? `Now ${+(100 * ends[side]).toFixed(2)}%` : `${side ? "High" : "Low"} %`;
  });
});
addEventListener("shown", () => {
  if (byId("what-if")?.childElementCount && document.querySelector("[data-what-if]").dataset.version !== rankedAt) {
    tell("what-if-state", "The session has moved on since this ranking. Rank the algorithms again.");
  }
});
