// The forms that change a budget: form[data-change], with its outlook and its preview.

// Import it by the address that the page used, or the module would run twice.
const { call, refresh, sleep } = await import(document.querySelector("script[src*='/dashboard.js']").src);
const form = document.querySelector("form[data-change]");
const panel = document.querySelector("#preview");
const outlook = document.querySelector("#outlook > div");
const outcome = document.querySelector("#outcome");
const LIMITS = { min_gpus: 1, max_gpus: 1, max_gpu_hours: 1, preempt_after: 60 }; // The API's units in one of the form's.
const ROLES = ["members", "managers"];
const typed = new Set(); // A value that was typed counts even if it is the one that the page came with.
let key; // The server makes a change once for each key, however often it is sent.

const names = (text) => text.split(/[\s,;]+/).filter(Boolean);
const without = (some, others) => some.filter((name) => !others.includes(name));
const percent = (fraction) => `${(100 * fraction).toFixed(1)}%`;
const isTouched = (field) => typed.has(field) || field.value !== field.defaultValue;

function target() {
  const { name, parent } = form.elements;
  return [parent?.value ?? form.dataset.path, name?.value].filter(Boolean).join("/");
}

function terms() {
  const { share, duration } = form.elements;
  if (form.dataset.request) return { request: Number(form.dataset.request) };
  return { path: target(), share: share.valueAsNumber, duration: Number(duration?.value) || undefined };
}

function turnover(field) {
  const [before, after] = [names(field.defaultValue), names(field.value)];
  return [without(after, before), without(before, after)];
}

/** Only what was touched, and of a list only who joins and who leaves, so that others' changes are kept. */
function edits() {
  const body = {};
  for (const field of [...form.querySelectorAll("input")].filter(isTouched)) {
    const { name, value, dataset: { pool } } = field;
    if (ROLES.includes(name)) [body[`add_${name}`], body[`remove_${name}`]] = turnover(field);
    else if (name in LIMITS) body.limits = { ...body.limits, [name]: value ? value * LIMITS[name] : null };
    else if (pool) body.pool_shares = { ...body.pool_shares, [pool]: value ? Number(value) : null };
    else if (name === "share") body.share = Number(value);
    else if (name === "purpose") body.purpose = value;
  }
  return body;
}

function order(action) {
  const reason = form.elements.reason.value;
  const based = { reason, version: Number(form.dataset.version) };
  const request = `/v1/requests/${form.dataset.request}`;
  const budget = (path) => `/v1/budgets/${encodeURIComponent(path)}`;
  if (action === "approve") return ["POST", `${request}/approve`, based];
  if (action === "decline") return ["POST", `${request}/decline`, { reason }];
  if (action === "request") return ["POST", "/v1/requests", { ...terms(), reason }];
  if (action === "grant") return ["POST", "/v1/grants", { ...terms(), ...based }];
  if (action === "add") return ["PATCH", budget(target()), { ...edits(), reason, new: true }];
  if (action === "edit") return ["PATCH", budget(target()), { ...edits(), ...based }];
  return ["POST", `${budget(form.dataset.path)}/${action}`, { ...based, to: action === "move" ? target() : undefined }];
}

function paragraph(text, className = "") {
  const style = { dateStyle: "medium", timeStyle: "short" };
  const local = text.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, (time) => {
    return Number.isNaN(Date.parse(time)) ? time : new Date(time).toLocaleString(undefined, style);
  });
  return Object.assign(document.createElement("p"), { className, textContent: local.replaceAll(" -> ", " → ") });
}

const notice = (text) => paragraph(text, "notice");

let asked = 0;

/** Have the server say what the change would do, once the typing pauses. */
async function showOutlook() {
  const turn = ++asked;
  await sleep(250);
  if (!outlook || turn !== asked) return;
  const action = form.dataset.change;
  const [method, path, body] = order(action);
  const { name, share } = form.elements;
  const isReady = [name, share].every((field) => field?.validity.valid ?? true);
  const isSame = action === "edit" ? !Object.keys(edits()).length : body.to === form.dataset.path && body.to;
  let content = [paragraph("Nothing yet.", "muted")];
  try {
    if (isReady && !isSame) {
      const answer = await call(method, path, { ...body, version: undefined, dry_run: true });
      const first = (lines) => [...lines.slice(0, 12), ...(lines.length > 12 ? [`and ${lines.length - 12} more`] : [])];
      content = [paragraph(first(answer.changes).join("\n") || "Nothing yet.")];
      if (answer.claims.length) content.push(paragraph(["Claims on the GPUs:", ...first(answer.claims)].join("\n"), "muted"));
      content.push(...answer.warnings.map(notice));
    }
  } catch (error) {
    content = [notice(error.message)];
  }
  if (turn === asked) outlook.replaceChildren(...content);
}

let newest = 0;

function clearPreview(...content) {
  newest++;
  panel.querySelector("progress").hidden = true;
  panel.lastElementChild.replaceChildren(...content);
}

async function preview() {
  if (![...form.querySelectorAll("input:not([name=reason])")].every((field) => field.reportValidity())) return;
  clearPreview();
  const [turn, bar] = [newest, panel.querySelector("progress")];
  bar.removeAttribute("value");
  bar.hidden = false;
  panel.scrollIntoView({ block: "nearest" });
  let content;
  try {
    // A share that was not touched stays out, since someone else may have changed it.
    const { share, pool_shares, limits } = edits();
    let run = await call("POST", "/v1/previews", { ...terms(), ...((pool_shares || limits) && { share, pool_shares, limits }) });
    while (run.state === "running" && turn === newest) {
      if (run.progress) bar.value = run.progress;
      await sleep(250);
      run = await call("GET", `/v1/previews/${run.id}`);
    }
    const response = await fetch(`/budgets/previews/${run.id}`);
    if (!response.ok) throw new Error(run.error ?? "the result is gone: preview it again");
    const { children } = new DOMParser().parseFromString(await response.text(), "text/html").body;
    content = [...children].map((part) => (part.matches(".notice") ? notice(part.textContent) : part));
  } catch (error) {
    content = [notice(error.message)];
  }
  if (turn === newest) clearPreview(...content);
}

/** A form that has been saved stays inert until the next page replaces it. */
async function submit(event) {
  event.preventDefault();
  if (form.inert) return;
  const alert = form.querySelector("[role=alert]");
  const action = event.submitter?.value || form.dataset.change;
  alert.hidden = form.inert = true;
  key ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
  try {
    const answer = await call(...order(action), { "Idempotency-Key": key });
    sessionStorage.warnings = JSON.stringify(answer.warnings ?? []);
    location.assign(action === "request" ? `/budgets/requests/${answer.id}` : "/budgets");
  } catch (error) {
    alert.textContent = error.message;
    if (error.status === 409) await explainConflict(alert);
    alert.hidden = form.inert = false;
    event.submitter?.focus();
  }
}

/** The server has said what changed meanwhile, so the next try is made knowingly. */
async function explainConflict(alert) {
  const lead = Object.assign(document.createElement("b"), { textContent: "Someone got there first, so nothing was saved: " });
  alert.prepend(lead);
  const html = await fetch(location.href).then((response) => response.text(), () => "");
  const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("form[data-change]");
  if (fresh) rebase(fresh);
  await refresh();
  if (panel) clearPreview(notice("The budgets have changed: preview it again."));
}

/** Lay what was typed over the budget as it is now. */
function rebase(fresh) {
  Object.assign(form.dataset, fresh.dataset);
  for (const field of form.querySelectorAll("input")) {
    const now = fresh.elements[field.name]?.defaultValue ?? field.defaultValue;
    let value = isTouched(field) ? field.value : now;
    if (ROLES.includes(field.name)) {
      const [joining, leaving] = turnover(field);
      value = [...new Set([...without(names(now), leaving), ...joining])].join(", ");
    }
    Object.assign(field, { defaultValue: now, value });
  }
  showClaim();
  showOutlook();
}

function showClaim() {
  const { share, duration } = form.elements;
  if (!share) return;
  let claim = 0;
  for (const [pool, size, part, others, standing] of JSON.parse(form.dataset.stakes)) {
    const field = form.elements[`share in ${pool}`];
    const own = field ? (field.value ? field.valueAsNumber : null) : duration?.value ? null : standing;
    const weight = Math.max(own ?? (share.valueAsNumber || 0), 0);
    const ofPool = weight && (part * weight) / (weight + others);
    field?.closest("div").querySelectorAll("output").forEach((output, n) => (output.value = percent(n ? size * ofPool : ofPool)));
    claim += size * ofPool;
  }
  form.querySelector("output").value = percent(claim);
}

function showWarnings(warnings = []) {
  outcome.replaceChildren(...warnings.map(notice));
  if (warnings.length) outcome.scrollIntoView({ block: "center" });
}

showWarnings(JSON.parse(sessionStorage.warnings ?? "[]"));
sessionStorage.removeItem("warnings");
document.addEventListener("reply", ({ detail }) => showWarnings(detail?.warnings));

if (form) {
  const invitation = panel?.lastElementChild.firstElementChild;
  form.addEventListener("submit", submit);
  form.querySelector("[data-preview]")?.addEventListener("click", preview);
  form.addEventListener("input", ({ target: field }) => {
    key = undefined;
    typed.add(field);
    if (field.name === "reason") return;
    showClaim();
    showOutlook();
    if (panel && (field.type === "number" || ["name", "duration"].includes(field.name))) clearPreview(invitation);
  });
  addEventListener("pageshow", (event) => event.persisted && form.inert && location.reload());
  showClaim();
  if (outlook) showOutlook();
  if (form.querySelector("button.primary") && form.dataset.request) preview();
}
