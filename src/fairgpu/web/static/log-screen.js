// Turns a job's output into rows of styled text, with xterm.js as the terminal. Its headless build has no title,
// clipboard, links or keyboard for a log to reach, and needs no inline styles, which our pages forbid.

const { Terminal } = await import(document.querySelector("script[data-xterm]").dataset.xterm);

const COLUMNS = 1024; // A progress bar must fit, or each update would take new rows.
const ROWS = 64; // Output can redraw only this many of the latest rows.
const HARMLESS = "@BCDEGKPXm"; // These sequences set a style, move on, or edit the current row.

/** Ignore every sequence that a progress bar does not need, such as those that clear the screen or jump about in it. */
function restrict({ parser, buffer }) {
  const tooFar = ([rows]) => rows > buffer.active.cursorY;
  const ignored = { A: tooFar, F: tooFar, J: ([part]) => part !== 0 };
  const always = () => true;
  for (let code = 0x30; code < 0x7f; code++) {
    const final = String.fromCharCode(code);
    for (const intermediates of ["", ..."#()*+-./"]) parser.registerEscHandler({ intermediates, final }, always);
    if (code < 0x40) continue;
    if (!HARMLESS.includes(final)) parser.registerCsiHandler({ final }, ignored[final] ?? always);
    for (const prefix of "?>") parser.registerCsiHandler({ prefix, final }, always);
    for (const intermediates of " !\"$'") parser.registerCsiHandler({ intermediates, final }, always);
  }
  parser.registerOscHandler(8, always); // xterm.js would remember every link.
}

const NAMED = [
  0x000000, 0xdc3232, 0x23a046, 0xc8a000, 0x2d6edc, 0xb446c8, 0x14a0b4, 0xd2d2d2,
  0x787878, 0xff5a5a, 0x46d264, 0xf5d73c, 0x64a0ff, 0xe678f0, 0x46d7e6, 0xffffff,
];

/** Red, green and blue, for a true colour or one of the 256 in a terminal's palette. */
function channels(colour, isTrue) {
  if (isTrue) return [colour >> 16, (colour >> 8) & 255, colour & 255];
  if (colour < 16) return channels(NAMED[colour], true);
  if (colour >= 232) return Array(3).fill(8 + 10 * (colour - 232));
  return [36, 6, 1].map((step) => Math.floor((colour - 16) / step) % 6).map((level) => level && 55 + 40 * level);
}

function styleOf(cell) {
  const ink = cell.isFgDefault() ? null : channels(cell.getFgColor(), cell.isFgRGB());
  const paper = cell.isBgDefault() ? null : channels(cell.getBgColor(), cell.isBgRGB());
  const effects = [
    cell.isBold() && "bold",
    cell.isDim() && "dim",
    cell.isItalic() && "italic",
    cell.isUnderline() && "underline",
    cell.isStrikethrough() && "struck",
  ].filter(Boolean);
  return cell.isInverse() ? { ink: paper, paper: ink ?? channels(7), effects } : { ink, paper, effects };
}

const sameStyle = (a, b) =>
  a.getFgColor() === b.getFgColor() &&
  a.getBgColor() === b.getBgColor() &&
  a.getFgColorMode() === b.getFgColorMode() &&
  a.getBgColorMode() === b.getBgColorMode() &&
  a.isBold() === b.isBold() &&
  a.isDim() === b.isDim() &&
  a.isItalic() === b.isItalic() &&
  a.isUnderline() === b.isUnderline() &&
  a.isStrikethrough() === b.isStrikethrough() &&
  a.isInverse() === b.isInverse();

/** A row is {runs: [{text, style}], continues}. It continues if its line was too long, and goes on in the next row. */
export class Screen {
  #terminal = new Terminal({
    cols: COLUMNS,
    rows: ROWS,
    scrollback: 1,
    convertEol: true,
    allowProposedApi: true,
    logLevel: "off",
  });
  #buffer = this.#terminal.buffer.active;
  #cells = [this.#buffer.getNullCell(), this.#buffer.getNullCell()];
  #decoder = new TextDecoder();

  /** `keep` is given each row that scrolls off the top, and so can no longer change. */
  constructor(keep) {
    restrict(this.#terminal);
    this.#terminal.onScroll(() => keep(this.#row(0)));
  }

  get cursorRow() {
    return this.#buffer.cursorY;
  }

  /** The bytes may end in the middle of a character or a sequence. */
  write(bytes, then) {
    // CAN ends any open sequence. Without it, one that is never closed would swallow the rest of the log.
    this.#terminal.write(this.#decoder.decode(bytes, { stream: true }).replaceAll("\n", "\x18\n"), then);
  }

  /** The rows that may still change, down to the last that has any text. */
  rows() {
    const rows = Array.from({ length: ROWS }, (_, y) => this.#row(this.#buffer.baseY + y));
    return rows.slice(0, rows.findLastIndex(({ runs }) => runs.some(({ text }) => text.trim())) + 1);
  }

  #row(y) {
    const line = this.#buffer.getLine(y);
    const runs = [];
    let [cell, previous] = this.#cells;
    for (let x = 0, left = line.translateToString(true).length; left > 0 && x < COLUMNS; x++) {
      if (!line.getCell(x, cell).getWidth() && !cell.getChars()) continue; // It is the second half of a wide character.
      const text = cell.getChars() || " ";
      const plain = cell.isAttributeDefault();
      if (!runs.length || (plain ? !previous.isAttributeDefault() : !sameStyle(cell, previous))) {
        runs.push({ text: "", style: plain ? null : styleOf(cell) });
      }
      runs.at(-1).text += text.slice(0, 16); // One cell can hold any number of accents.
      left -= text.length;
      [cell, previous] = [previous, cell];
    }
    return { runs, continues: this.#buffer.getLine(y + 1)?.isWrapped ?? false };
  }
}
