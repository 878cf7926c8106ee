// CSV for spreadsheets. Cells are written as `drmon --csv` writes them, and a test compares the two.

/** Text that needs no escape. A number of over 11 digits would be shown and saved with an exponent. */
const PLAIN = /^(?:0|[1-9][0-9]{0,10}|[\p{L}\p{Nl}\p{No}_/].*|)$/u;
/** Words that a spreadsheet reads as a boolean, a date or a number, such as a job named `MARCH1`. */
const CONVERTED = /^(?:true|false|nan|inf|infinity|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ .,/-]*\p{Nd}.*)$/iu;
/** Where the list separator is a semicolon, Excel starts a cell there, even inside quotes. */
const SEMICOLON = /;(?=[\s"]*['=+@-])/g;
const CONTROL = /[\p{C}\p{Zl}\p{Zp}]/gu;
const NAMED_CONTROLS = { "\t": "\\t", "\n": "\\n", "\r": "\\r" };

function escapeControl(character) {
  const code = character.codePointAt(0);
  const [letter, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
  return NAMED_CONTROLS[character] ?? `\\${letter}${code.toString(16).padStart(digits, "0")}`;
}

const quoted = (text) => `"${text.replaceAll('"', '""')}"`;

/** Quotes do not keep a spreadsheet from running or converting a cell. A leading apostrophe does. */
function textCell(raw) {
  const text = raw.replace(CONTROL, escapeControl).replace(SEMICOLON, ";'");
  return quoted(PLAIN.test(text) && !CONVERTED.test(text) ? text : `'${text}`);
}

/** Marks text as drmon's own, such as a day, which a spreadsheet may read as the date that it is. */
export const verbatim = (text) => ({ verbatim: text });

function cell(value) {
  if (value?.verbatim) return quoted(value.verbatim);
  if (typeof value === "number") return Number.isInteger(value) ? String(BigInt(value)) : String(Number(value.toFixed(6)));
  if (typeof value === "boolean") return quoted(String(value));
  return textCell(Array.isArray(value) ? value.join(" ") : value ?? "");
}

/** A column for each of these names of fields. `a.b` is the field `b` of the record `a`. */
export const fields = (names) => names.trim().split(/\s+/).map((name) => [name, (row) => name.split(".").reduce((record, key) => record?.[key], row)]);

/** A column is `[name, value(row)]`. */
export const toCsv = (columns, rows) =>
  [columns.map(([name]) => name), ...rows.map((row) => columns.map(([, value]) => value(row)))].map((values) => `${values.map(cell).join()}\n`).join("");
