// Keeps a page up to date, and sends its forms to the API. Templates opt in with attributes:
//   form[data-api="POST /v1/…"]  is sent as JSON, after data-confirm if it has one; then the page refreshes, or goes
//                                to data-then. The form gets a "reply" event, with the API's answer as its detail.
//   form[data-filter]            is submitted when a choice changes.
//   [data-keep]                  belongs to a script, so updates leave it alone.
//   [id]                         keeps its element, and so its focus, when its siblings come and go.

const EVERY = 3000;
const main = document.querySelector("main");
const live = document.querySelector("#live");
const toast = document.querySelector("#toast");
const paused = () => document.hidden || live.ariaPressed === "true";
export const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

export async function awake() {
  while (paused()) await sleep(250);
}

// Updates

const alike = (a, b) => a.nodeName === b.nodeName && a.id === b.id && a.dataset?.api === b.dataset?.api;

function selected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

/** Make `old` look like `fresh` with as few changes as will do. What the reader typed, opened or selected stays. */
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue && !selected(old)) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const unused = new Set(old.childNodes);
  const pairs = [...fresh.childNodes].map((child) => {
    for (const match of unused) if (alike(match, child) && unused.delete(match)) return [match, child];
    return [child, null];
  });
  for (const gone of unused) gone.remove();
  let next = old.firstChild;
  for (const [node, model] of pairs) {
    // Moving an element would cost it its focus and selection, so the others move round it.
    if (node === next || (model && (node.contains(document.activeElement) || selected(node)))) next = node.nextSibling;
    else old.insertBefore(node, next);
    if (model) morph(node, model);
  }
}

function localize(root) {
  const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  const format = new Intl.DateTimeFormat(undefined, style);
  for (const time of root.querySelectorAll("time")) {
    const text = format.format(new Date(time.dateTime));
    if (time.classList.contains("clock")) time.textContent = text;
    else time.title = text;
  }
}

let newest = 0;

export async function refresh(headers = {}) {
  const turn = ++newest;
  try {
    const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(20000) });
    if (response.status === 401) return location.reload();
    if (response.status >= 429) throw new Error(response.statusText);
    // A form's subject may have been moved meanwhile, and an error page must not take away what was typed.
    if (!response.ok && main.querySelector("form[data-change]")) return;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (turn !== newest) return;
    localize(page);
    morph(main, page.querySelector("main"));
    document.title = page.title;
    live.classList.remove("offline");
  } catch {
    live.classList.add("offline");
  }
  showLiveness();
}

function showLiveness() {
  live.textContent = live.ariaPressed === "true" ? "Paused" : live.classList.contains("offline") ? "Offline" : "Live";
}

async function keepFresh() {
  for (;;) {
    await sleep(EVERY);
    await awake();
    await refresh();
  }
}

// Forms

function fieldsOf(form) {
  const value = (field) => ({ checkbox: field.checked, number: field.valueAsNumber })[field.type] ?? field.value;
  const given = [...form.elements].filter((f) => f.name && f.value !== "" && (f.type !== "radio" || f.checked));
  return Object.fromEntries(given.map((field) => [field.name, value(field)]));
}

/** The API's answer. A refusal is thrown, in the server's words. */
export async function call(method, path, body, headers = {}) {
  const request = { method, headers: { "Content-Type": "application/json", ...headers }, body: JSON.stringify(body) };
  const response = await fetch(path, request).catch(() => {
    throw new Error("the server cannot be reached: check whether this took effect, and try again");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  const { status } = response;
  throw Object.assign(new Error(answer?.error ?? `the server answered with status ${status}`), { status });
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const { api, confirm: question, then } = form.dataset;
  if (!api) return;
  event.preventDefault();
  if (form.inert || (question && !confirm(question))) return;
  toast.textContent = "";
  form.inert = true;
  try {
    const answer = await call(...api.split(" "), fieldsOf(form));
    form.dispatchEvent(new CustomEvent("reply", { bubbles: true, detail: answer }));
    if (then) location.assign(then);
    else await refresh({ "Cache-Control": "no-cache" });
  } catch (error) {
    toast.textContent = error.message;
  }
  form.inert = false;
  if (document.activeElement === document.body) event.submitter?.focus();
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("form[data-filter] select")) target.form.requestSubmit();
});

// After Back, a browser restores the choice that led away from the page, although the page shows another.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted && performance.getEntriesByType("navigation")[0]?.type !== "back_forward") return;
  setTimeout(() => document.querySelectorAll("form[data-filter]").forEach((form) => form.reset()));
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "Escape") toast.textContent = "";
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

toast.addEventListener("click", () => (toast.textContent = ""));
live?.addEventListener("click", () => {
  live.ariaPressed = String(live.ariaPressed !== "true");
  showLiveness();
});

localize(document);
if (live) keepFresh();
