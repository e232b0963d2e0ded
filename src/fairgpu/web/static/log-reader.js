// Reads a log of any size, a stretch at a time. A place in a log is {attempt, offset}, with the offset in bytes.

const { sleep } = await import(document.querySelector("script[src*='/dashboard.js']").src);
const { Screen } = await import(document.querySelector("script[data-screen]").dataset.screen);

// The tab's work is bounded by the weight of rows, and not by bytes, so a bar costs one row however much it writes.
const weigh = ({ runs }) => runs.reduce((sum, { text, style }) => sum + (style ? 1 : 0) + text.length / 100, 1);
const ENOUGH = 1000; // Look back until there is this much to show.
const KEPT = 6000; // Older rows are forgotten as new ones come.
const FULL = 15_000; // While someone is reading the older rows, new ones are added only up to this weight.

const SLICE = 4096; // The browser gets a turn between slices of this many bytes.
const PIECE = 64 << 10; // A search skips pieces of this size that cannot match.
const SEQUENCES = /\x1b\[[0-?]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)/g;
const NEAREST = 256 << 10; // Looking back begins this many bytes away, and gives up at the next.
const FURTHEST = 256 << 20;

/** Consecutive rows of a log, numbered from where reading began. */
export class Transcript {
  first = 0; // This is the number of the oldest row that is kept.
  settled = []; // These rows can no longer change.
  weight = 0;
  marks = []; // Each is a place, with the number of the row that the cursor was in.
  #screen = this.#newScreen();
  #midLine;

  constructor({ attempt, offset }) {
    this.place = { attempt, offset };
    this.#midLine = offset > 0;
  }

  get cursorRow() {
    return this.first + this.settled.length + this.#screen.cursorRow;
  }

  get full() {
    return this.weight >= FULL;
  }

  get start() {
    return this.marks[0] ?? this.place;
  }

  rows() {
    return [...this.settled, ...this.#screen.rows()];
  }

  /** Take in a chunk that was read at `place`. `afterSlice` may return false to leave the rest of it. */
  async add({ bytes, next, dropped }, afterSlice) {
    if (dropped) {
      this.#mark();
      this.#note(new TextDecoder().decode(bytes).trim());
      this.place.offset = next;
      this.#midLine = true;
      return;
    }
    let taken = 0;
    if (this.#midLine) {
      // Skip the rest of the line, which may begin with half of a character or a sequence.
      taken = bytes.subarray(0, SLICE).findIndex((byte) => byte === 10 || byte === 13) + 1;
      this.place.offset += taken;
      this.#midLine = false;
    }
    await new Promise((done) => {
      const step = () => {
        const slice = bytes.subarray(taken, (taken += SLICE));
        if (!slice.length) return done();
        this.#mark();
        this.place.offset += slice.length;
        this.#screen.write(slice, () => (afterSlice() === false ? done() : step()));
      };
      step();
    });
  }

  beginAttempt(attempt) {
    this.#mark();
    this.#note(`--- attempt ${attempt} ---`);
    this.place = { attempt, offset: 0 };
    this.#midLine = false;
  }

  /** Forget the oldest rows. The cut is at a mark, so that it is known where to find them again. */
  trim(weight = KEPT) {
    while (this.weight > weight && this.marks[1]?.row <= this.first + this.settled.length) {
      this.marks.shift();
      for (const row of this.settled.splice(0, this.marks[0].row - this.first)) this.weight -= weigh(row);
      this.first = this.marks[0].row;
    }
  }

  #mark() {
    const row = this.cursorRow;
    if (!this.marks.length || row > this.marks.at(-1).row) this.marks.push({ ...this.place, row });
  }

  #keep(row) {
    this.settled.push(row);
    this.weight += weigh(row);
  }

  #newScreen() {
    return new Screen((row) => this.#keep(row));
  }

  /** Add a remark of our own. What follows it gets a new screen, and so cannot redraw what came before. */
  #note(text) {
    for (const row of this.#screen.rows()) this.#keep(row);
    this.#keep({ runs: [{ text, style: { effects: ["note"] } }], continues: false });
    this.#screen = this.#newScreen();
  }
}

/** The log at `url`, until `signal` aborts. `tell` is given a sentence about any delay, and "" when it is over. */
export class Reader {
  constructor(url, signal, tell) {
    Object.assign(this, { url, signal, tell });
  }

  async chunk({ attempt, offset }, wait = 0) {
    for (let failed = false; ; failed = true) {
      try {
        const address = `${this.url}&attempt=${attempt}&offset=${offset}&wait=${wait}`;
        const response = await fetch(address, { signal: this.signal });
        if (!response.ok) throw new Error((await response.json()).error);
        const bytes = new Uint8Array(await response.arrayBuffer());
        const header = (name) => JSON.parse(response.headers.get(`X-${name}`));
        const [next, end, complete, attempts] = ["Next-Offset", "End-Offset", "Complete", "Attempts"].map(header);
        if (failed) this.tell("");
        return { bytes, next, end, complete, attempts, dropped: next - offset !== bytes.length };
      } catch (error) {
        this.signal.throwIfAborted();
        const cause = error.name === "Error" ? error.message : "the server does not answer";
        this.tell(`The log cannot be read now: ${cause}.`);
        await sleep(3000);
        wait = 0;
      }
    }
  }

  async endOf(attempt) {
    return { attempt, offset: (await this.chunk({ attempt, offset: 0 })).end };
  }

  /** Yield ever longer transcripts that end at `place`, until one has enough rows. */
  async *upTo({ attempt, offset }) {
    for (let back = NEAREST; ; back *= 4) {
      let from = Math.max(offset - back, 0);
      // Only the log's beginning is kept before a gap, and a gap may be of any size.
      if (from && (await this.chunk({ attempt, offset: from })).dropped) from = 0;
      const transcript = new Transcript({ attempt, offset: from });
      for (let left; (left = offset - transcript.place.offset) > 0; ) {
        if (back > NEAREST) this.tell(`Reading earlier output: ${Math.ceil(left / 1e6)} MB to go.`);
        const chunk = await this.chunk(transcript.place);
        if (!chunk.bytes.length) break;
        if (!chunk.dropped) chunk.bytes = chunk.bytes.subarray(0, left);
        await transcript.add(chunk, () => transcript.trim());
      }
      this.signal.throwIfAborted();
      this.tell("");
      yield transcript;
      if (!from || transcript.weight >= ENOUGH || back >= FURTHEST) return;
    }
  }

  /** Yield the rows of an attempt that show `pattern`. Each is `below` so many rows from the cursor's at `place`. */
  async *find(attempt, pattern) {
    let [transcript, skipped, searched, carried, overlap] = [null, null, 0, "", ""];
    const found = [];
    const search = (rows) => {
      for (; searched < transcript.first + rows.length; searched++) {
        const { runs, continues } = rows[searched - transcript.first];
        const text = carried + runs.map((run) => run.text).join("");
        const match = pattern.exec(text);
        carried = continues && !match ? text.slice(-pattern.source.length) : "";
        const place = match && transcript.marks.findLast(({ row }) => row <= searched);
        if (place) found.push({ match, place, below: searched - place.row });
      }
    };
    const drain = () => {
      search(transcript.settled);
      transcript.trim(0);
    };
    for await (const piece of this.#pieces(attempt)) {
      // A terminal is slow, so it gets only the pieces that may match, and the one before.
      const raw = overlap + new TextDecoder().decode(piece.bytes);
      overlap = raw.slice(-SLICE);
      if (pattern.test(raw.replace(SEQUENCES, ""))) {
        if (!transcript) {
          [transcript, searched, carried] = [new Transcript({ attempt, offset: skipped?.offset ?? 0 }), 0, ""];
          if (skipped) await transcript.add(skipped, drain);
        }
        await transcript.add(piece, drain);
      } else {
        if (transcript) search(transcript.rows());
        [transcript, skipped] = [null, piece];
      }
      yield* found.splice(0);
    }
    if (transcript) search(transcript.rows());
    yield* found;
  }

  /** Yield all that an attempt has written so far, in small chunks. */
  async *#pieces(attempt) {
    for (let offset = 0, end = Infinity; offset < end; ) {
      const chunk = await this.chunk({ attempt, offset });
      if (!chunk.bytes.length) return;
      end = Math.min(end, chunk.end);
      this.tell(`Searching: ${Math.floor((100 * offset) / end)}%`);
      for (let from = 0; from < chunk.bytes.length; from += PIECE) {
        yield { ...chunk, offset: offset + from, bytes: chunk.bytes.subarray(from, from + PIECE) };
      }
      offset = chunk.next;
    }
  }
}
