// The forms that change a budget: form[data-change], with its preview.

// Import it by the address that the page used, or the module would run twice.
const { call, refresh, sleep } = await import(document.querySelector("script[src*='/dashboard.js']").src);
const form = document.querySelector("form[data-change]");
const panel = document.querySelector("#preview");

function target() {
  return [form.dataset.path, form.elements.name?.value].filter(Boolean).join("/");
}

function terms() {
  const { share, duration } = form.elements;
  if (form.dataset.request) return { request: Number(form.dataset.request) };
  return { path: target(), share: share.valueAsNumber, duration: Number(duration?.value) || undefined };
}

/** Only what was touched, so that a retry cannot put back what someone else has changed. */
function edits() {
  const names = (text) => text.split(/[\s,]+/).filter(Boolean);
  const read = { share: Number, purpose: String, members: names, managers: names };
  const touched = [...form.elements].filter((field) => field.name in read && field.value !== field.defaultValue);
  return Object.fromEntries(touched.map((field) => [field.name, read[field.name](field.value)]));
}

function order(action) {
  const reason = form.elements.reason.value;
  const based = { reason, version: Number(form.dataset.version) };
  const request = `/v1/requests/${form.dataset.request}`;
  if (action === "approve") return ["POST", `${request}/approve`, based];
  if (action === "decline") return ["POST", `${request}/decline`, { reason }];
  if (action === "request") return ["POST", "/v1/requests", { ...terms(), reason }];
  if (action === "grant") return ["POST", "/v1/grants", { ...terms(), ...based }];
  return ["PATCH", `/v1/budgets/${encodeURIComponent(target())}`, { ...edits(), ...based }];
}

function notice(text) {
  return Object.assign(document.createElement("p"), { className: "notice", textContent: text });
}

let newest = 0;

function clearPreview(...content) {
  newest++;
  panel.querySelector("progress").hidden = true;
  panel.lastElementChild.replaceChildren(...content);
}

async function preview() {
  if (![form.elements.name, form.elements.share].every((field) => field?.reportValidity() ?? true)) return;
  clearPreview();
  const [turn, bar] = [newest, panel.querySelector("progress")];
  bar.removeAttribute("value");
  bar.hidden = false;
  panel.scrollIntoView({ block: "nearest" });
  let content;
  try {
    let run = await call("POST", "/v1/previews", terms());
    while (run.state === "running" && turn === newest) {
      if (run.progress) bar.value = run.progress;
      await sleep(250);
      run = await call("GET", `/v1/previews/${run.id}`);
    }
    const response = await fetch(`/budgets/previews/${run.id}`);
    if (!response.ok) throw new Error(run.error ?? "the result is gone: preview it again");
    content = new DOMParser().parseFromString(await response.text(), "text/html").body.childNodes;
  } catch (error) {
    content = [notice(error.message)];
  }
  if (turn === newest) clearPreview(...content);
}

async function submit(event) {
  event.preventDefault();
  const alert = form.querySelector("[role=alert]");
  const action = event.submitter?.value || form.dataset.change;
  alert.hidden = form.inert = true;
  try {
    const [method, path, body] = order(action);
    if (action === "add" && (await call("GET", "/v1/budgets")).some((budget) => budget.path === target())) {
      throw new Error(`there is already a budget ${target()}: choose another name`);
    }
    const answer = await call(method, path, body);
    location.assign(action === "request" ? `/budgets/requests/${answer.id}` : "/budgets");
  } catch (error) {
    alert.textContent = error.message;
    if (error.status === 409) await explainConflict(alert);
    alert.hidden = false;
  }
  form.inert = false;
  event.submitter?.focus();
}

/** The server has said what changed meanwhile, so the next try is made knowingly. */
async function explainConflict(alert) {
  const lead = Object.assign(document.createElement("b"), { textContent: "Someone got there first, so nothing was saved: " });
  alert.prepend(lead);
  await refresh();
  form.dataset.version = document.querySelector("#heading").dataset.version ?? form.dataset.version;
  if (panel) clearPreview(notice("The budgets have changed: preview it again."));
}

function showFraction() {
  const share = form.elements.share.valueAsNumber || 0;
  const fraction = share && share / (share + Number(form.dataset.others));
  form.querySelector("output").value = `${(100 * fraction).toFixed(1)}%`;
}

if (form) {
  const invitation = panel?.lastElementChild.firstElementChild;
  form.addEventListener("submit", submit);
  form.querySelector("[data-preview]")?.addEventListener("click", preview);
  for (const field of [form.elements.share, form.elements.name, form.elements.duration]) {
    field?.addEventListener("input", () => {
      showFraction();
      clearPreview(invitation);
    });
  }
  if (form.elements.share) showFraction();
  if (form.querySelector("button.primary") && form.dataset.request) preview();
}
