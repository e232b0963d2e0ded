// The log on a job's page. Its rows are ordinary text, so selecting, copying and screen readers need no help.

const { awake, sleep } = await import(document.querySelector("script[src*='/dashboard.js']").src);
const { Reader, Transcript } = await import(document.querySelector("script[data-reader]").dataset.reader);

const BLOCK = 100; // Rows are grouped, so that a change lays out only its own group.
const FAR_BEHIND = 8 << 20; // Following skips to the end rather than scroll through more bytes than this.
const MAX_MATCHES = 500;

function element(name, className, ...children) {
  const made = document.createElement(name);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const brightness = ([red, green, blue]) => 0.3 * red + 0.59 * green + 0.11 * blue;
const rgb = (colour) => `rgb(${colour.map(Math.round).join(" ")})`;

/** A colour is changed only where it would be hard to read. */
function paint({ text, style }) {
  if (!style) return text;
  const { ink, paper, effects } = style;
  const span = element("span", effects.join(" "), text);
  if (paper) {
    const legible = ink && Math.abs(brightness(ink) - brightness(paper)) > 60;
    span.style.color = legible ? rgb(ink) : brightness(paper) > 128 ? "#000" : "#fff";
    span.style.backgroundColor = rgb(paper);
  } else if (ink) {
    const [darken, lighten] = [105 / brightness(ink), 125 / (255 - brightness(ink))].map((by) => Math.min(by, 1));
    span.classList.add("ink");
    span.style.setProperty("--on-light", rgb(ink.map((level) => level * darken)));
    span.style.setProperty("--on-dark", rgb(ink.map((level) => 255 - (255 - level) * lighten)));
  }
  return span;
}

/** Keeps a box's content in step with a transcript. Rows that have not changed are left alone, with their selection. */
class Drawing {
  #rows = new Map(); // By a row's number: the row, and its element.

  constructor(box, transcript) {
    Object.assign(this, { box, transcript });
    box.replaceChildren();
  }

  element(number) {
    return this.#rows.get(number)?.span;
  }

  update() {
    const [{ first }, rows] = [this.transcript, this.transcript.rows()];
    const { scrollTop, scrollHeight } = this.box;
    this.#remove((number) => number < first);
    const lost = scrollHeight - this.box.scrollHeight;
    this.#remove((number) => number >= first + rows.length);
    rows.forEach((row, index) => this.#draw(first + index, row));
    this.box.classList.toggle("silent", !rows.length);
    if (lost) this.box.scrollTop = scrollTop - lost;
  }

  #remove(unwanted) {
    for (const [number, { span }] of this.#rows) {
      if (!unwanted(number)) continue;
      (span.previousSibling || span.nextSibling ? span : span.parentNode).remove();
      this.#rows.delete(number);
    }
  }

  #draw(number, row) {
    const old = this.#rows.get(number);
    const span = old?.span ?? element("span");
    if (old?.row === row) return;
    this.#rows.set(number, { row, span });
    if (old && JSON.stringify(old.row) === JSON.stringify(row)) return;
    span.replaceChildren(...row.runs.map(paint), row.continues ? "" : "\n");
    if (old) return;
    if (number % BLOCK === 0 || !this.box.lastChild) this.box.append(element("span"));
    this.box.lastChild.append(span);
  }
}

class LogView {
  #tasks = {};
  #drawing;
  #caughtUp = false;

  constructor(root) {
    this.root = root;
    this.only = Number(root.dataset.only); // This is the chosen attempt, or 0 for all of them.
    this.box = root.querySelector("[role=log]");
    this.form = root.querySelector("[role=search]");
    this.matches = root.querySelector(".matches");
    this.buttons = Object.fromEntries([...root.querySelectorAll("button[name]")].map((each) => [each.name, each]));
    for (const [name, button] of Object.entries(this.buttons)) {
      button.addEventListener("click", () => this.#run("view", (reader) => this[name](reader)));
    }
    const search = () => this.#run("search", (reader) => this.#search(reader, this.form.elements.words.value));
    this.form.addEventListener("submit", (event) => (event.preventDefault(), search()));
    this.form.addEventListener("input", ({ target }) => target.value || search());
    this.#run("view", (reader) => this.end(reader));
  }

  close() {
    for (const task of Object.values(this.#tasks)) task.abort();
  }

  /** Start some work, in place of any of the same kind. */
  async #run(kind, work) {
    this.#tasks[kind]?.abort();
    const { signal } = (this.#tasks[kind] = new AbortController());
    const status = this.root.querySelector(`[data-status=${kind}]`);
    const tell = (text) => signal.aborted || (status.textContent = text);
    tell("");
    try {
      await work(new Reader(this.root.dataset.log, signal, tell));
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  async #lastAttempt(reader) {
    return this.only || (await reader.chunk({ attempt: 2 ** 30, offset: 0 })).attempts;
  }

  // The buttons

  async beginning(reader) {
    await this.#show(reader, new Transcript({ attempt: this.only || 1, offset: 0 }), 0);
  }

  async earlier(reader) {
    const { start } = this.#drawing.transcript;
    let transcript;
    for await (transcript of reader.upTo(start.offset ? start : await reader.endOf(start.attempt - 1)));
    await this.#show(reader, transcript, transcript.cursorRow);
  }

  async later(reader) {
    this.#drawing.transcript.trim();
    this.#draw();
    await this.#follow(reader);
  }

  async end(reader) {
    await this.#showEnd(reader);
    await this.#follow(reader);
  }

  // Showing

  get #fromBottom() {
    return this.box.scrollHeight - this.box.scrollTop - this.box.clientHeight;
  }

  /** Whether the view moves on with the output. It does not once someone scrolls up or selects text. */
  get #pinned() {
    const selection = getSelection();
    return this.#caughtUp && this.#fromBottom < 8 && (selection.isCollapsed || !selection.containsNode(this.box, true));
  }

  #draw(transcript = this.#drawing.transcript) {
    if (transcript !== this.#drawing?.transcript) this.#drawing = new Drawing(this.box, transcript);
    const { attempt, offset } = transcript.start;
    this.#drawing.update();
    this.buttons.earlier.disabled = !offset && attempt === (this.only || 1);
    this.root.querySelector("[data-start]").textContent =
      this.only || attempt === 1 ? "" : `This begins in attempt ${attempt}. “Earlier output” leads to those before it.`;
    this.buttons.later.disabled = !transcript.full;
  }

  async #showEnd(reader) {
    let shown = false;
    for await (const transcript of reader.upTo(await reader.endOf(await this.#lastAttempt(reader)))) {
      const fromBottom = shown ? this.#fromBottom : 0;
      this.#draw(transcript);
      this.box.scrollTop = this.box.scrollHeight - this.box.clientHeight - fromBottom;
      this.#caughtUp = shown = true;
    }
  }

  /** Show a transcript and what follows it, with the row of this number in the middle. */
  async #show(reader, transcript, number, isMatch = false) {
    let chunk;
    do {
      chunk = await reader.chunk(transcript.place);
      await transcript.add(chunk, () => !transcript.full);
    } while (chunk.bytes.length && transcript.cursorRow < number && !transcript.full);
    reader.signal.throwIfAborted();
    this.#caughtUp = false;
    this.#draw(transcript);
    const row = this.#drawing.element(number);
    if (isMatch) row?.classList.add("found");
    this.box.scrollTop = row ? row.offsetTop - this.box.clientHeight / 2 : this.box.scrollHeight;
    await this.#follow(reader);
  }

  /** Add what comes next, through every later attempt, until the job ends or the view is full. */
  async #follow(reader) {
    for (let between = false; ; ) {
      const { transcript } = this.#drawing;
      const { first, place } = transcript;
      if (transcript.full) return;
      const chunk = await reader.chunk(between ? { attempt: place.attempt + 1, offset: 0 } : place, 10);
      if (this.#caughtUp) await awake();
      reader.signal.throwIfAborted();
      if (between && chunk.attempts <= place.attempt) {
        if (chunk.complete) return;
        continue;
      }
      if (between) transcript.beginAttempt(place.attempt + 1);
      await transcript.add(chunk, () => {
        if (this.#pinned) transcript.trim();
        return !transcript.full && !reader.signal.aborted;
      });
      reader.signal.throwIfAborted();
      const [pinned, behind] = [this.#pinned, chunk.end - transcript.place.offset];
      if (pinned && transcript.first > first && behind > FAR_BEHIND) await this.#showEnd(reader);
      else this.#draw();
      if (pinned) this.box.scrollTop = this.box.scrollHeight;
      this.#caughtUp = !transcript.full && (this.#caughtUp || behind <= 0);
      between = chunk.complete;
      if (between && this.only) return;
      if (behind <= 0 || transcript.first > first) await sleep(200);
    }
  }

  // Searching

  async #search(reader, words) {
    this.matches.replaceChildren();
    this.box.querySelector(".found")?.classList.remove("found");
    if (!words.trim()) return;
    // A tab in the log is shown as spaces.
    const pattern = new RegExp(words.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+"), "i");
    const [first, last] = [this.only || 1, await this.#lastAttempt(reader)];
    let count = 0;
    for (let attempt = first; attempt <= last; attempt++) {
      for await (const found of reader.find(attempt, pattern)) {
        reader.signal.throwIfAborted();
        if (count === MAX_MATCHES) return reader.tell(`These are the first ${count} lines that match.`);
        const button = this.#listMatch(found, first < last ? `attempt ${attempt}: ` : "");
        if (++count === 1) button.click();
      }
    }
    reader.tell(["No line matches.", "1 line matches."][count] ?? `${count} lines match.`);
  }

  #listMatch({ match, place, below }, label) {
    const { 0: words, index, input } = match;
    const [before, after] = [input.slice(Math.max(index - 40, 0), index), input.slice(index + words.length)];
    const text = [element("span", "muted", label), before, element("mark", "", words), after.slice(0, 200)];
    const button = element("button", "plain", ...text);
    button.addEventListener("click", () => {
      for (const each of this.matches.querySelectorAll("button")) each.ariaCurrent = each === button ? "true" : null;
      this.#run("view", async (reader) => {
        const { value: transcript } = await reader.upTo(place).next();
        await this.#show(reader, transcript, transcript.cursorRow + below, true);
      });
    });
    this.matches.append(element("li", "", button));
    return button;
  }
}

let view;

/** The log appears on the page when the job starts. */
function attach() {
  const root = document.querySelector("[data-log]");
  if (root === (view?.root ?? null)) return;
  view?.close();
  view = root && new LogView(root);
}

new MutationObserver(attach).observe(document.querySelector("main"), { childList: true, subtree: true });
attach();
