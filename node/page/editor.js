// Editing the rules, and trying the edit on the history. Nothing here changes the program.

import * as api from "./api.js";
import { ask, failure, notesOf, onSubmit } from "./asking.js";
import { byId, html, link } from "./dom.js";
import { count } from "./format.js";
import { itemLink } from "./why.js";

const text = /** @type {HTMLTextAreaElement} */ (byId("source"));
const chooser = /** @type {HTMLSelectElement} */ (byId("file"));
/** The place in a message of the compiler. */
const PLACE = /^ *--> (.+):(\d+):(\d+)$/m;

/** The files of each program that has been edited, so that a look at another loses no edit. @type {Map<string, api.File[]>} */
const drafts = new Map();
/** @type {api.File[]} */
let files = [];
let program = "";

function showFile() {
  text.value = files[chooser.selectedIndex]?.text ?? "";
  text.disabled = !files.length;
}

/** @param {api.File[]} all */
function showFiles(all) {
  files = all;
  chooser.replaceChildren(...files.map(({ name }) => new Option(name)));
  showFile();
}

/** Shows the draft of a program, or else the rules that it runs. @param {string} name */
export function openEditor(name, hasNewRules = false) {
  program = name;
  if (hasNewRules && drafts.has(name)) {
    const warning = "The running rules have changed since you began this edit, which lacks that change.";
    byId("comparison").replaceChildren(html("p", "error", warning));
    return;
  }
  showFiles(drafts.get(name) ?? []);
  if (drafts.has(name)) return;
  void ask("comparison", api.files, (all) => {
    showFiles(all);
    return [];
  });
}

/** Selects from this place to the end of its word. @param {string} name @param {number} line @param {number} column */
function point(name, line, column) {
  chooser.selectedIndex = Math.max(0, files.findIndex((it) => it.name === name));
  showFile();
  const lines = text.value.split("\n");
  const before = [...lines.slice(0, line - 1), [...(lines[line - 1] ?? "")].slice(0, column - 1).join("")].join("\n");
  const word = /^\(?[^\s()]*/.exec(text.value.slice(before.length))?.[0] ?? "";
  text.focus();
  text.setSelectionRange(before.length, before.length + word.length);
  text.scrollTop = (line - 4) * parseFloat(getComputedStyle(text).lineHeight);
}

/** Each error with a link to its place, and the cursor at the first. @param {unknown} error */
function showErrors(error) {
  if (!(error instanceof api.Refusal) || !PLACE.test(error.message)) return failure(error);
  return error.message.split(/\n+(?=error)/).flatMap((message, index) => {
    const [, name, line, column] = PLACE.exec(message) ?? [];
    const go = () => point(name, Number(line), Number(column));
    if (name && index === 0) go();
    return [name && link(`${name}, line ${line}`, `Go to line ${line} of ${name}`, go), html("pre", "error", message)];
  });
}

/** @param {string} id @param {api.Differences} differences */
function side(id, { total, first }) {
  const items = first.map((it) =>
    html("li", "", it.id !== null && itemLink(it.id), html("span", "when", it.time), html("samp", "", it.text)),
  );
  const some = first.length < total && html("small", "", `the first ${first.length}`);
  const list = Object.assign(html("ul", "scroll lines", ...items), { tabIndex: total ? 0 : -1 });
  return html("div", id, html("h3", "", `${count(total, "item")} would ${id}`, some), list);
}

/** @param {api.Comparison} comparison */
function present(comparison) {
  const { since, same, appear, vanish } = comparison;
  return [
    html("p", "", `On the input since ${since ?? "the start"}, ${count(same, "item")} would stay.`),
    html("div", "sides", side("appear", appear), side("vanish", vanish)),
    ...notesOf(comparison),
  ];
}

text.addEventListener("input", () => {
  files[chooser.selectedIndex].text = text.value;
  drafts.set(program, files);
});
text.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("try").click();
});
chooser.addEventListener("change", showFile);
onSubmit("editor", () => void ask("comparison", (name) => api.whatIf(name, files), present, { refused: showErrors }));
byId("revert").addEventListener("click", () => {
  if (drafts.has(program) && !confirm("Drop your edit, and show the rules that are running?")) return;
  drafts.delete(program);
  openEditor(program);
});
byId("save").addEventListener("click", () => {
  const href = URL.createObjectURL(new Blob([text.value], { type: "text/plain" }));
  Object.assign(html("a", ""), { href, download: chooser.value.split(/[/\\]/).pop() }).click();
  URL.revokeObjectURL(href);
});
