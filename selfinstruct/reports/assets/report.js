"use strict";
// Users' text only ever enters the page as text nodes.
const PAGE_SIZE = 25;
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const baselines = new Map(data.conditions);
const cells = new Map(data.cells.map((cell) => [JSON.stringify(cell.place), cell]));
const errors = new Map(data.errors.map((error) => [JSON.stringify(error.slice(0, 4)), error[4]]));
let page = 0;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child));
  return node;
}

function fillSelect(id, values, any) {
  if (any) $(id).add(new Option(any, ""));
  for (const value of values) $(id).add(new Option(value, value));
  $(id).parentElement.hidden = values.length < 2;
}

function fillTable(id, corner, columns, rows) {
  const head = element("tr", "", ...[corner, ...columns].map((name) => element("th", "", name)));
  for (const row of rows) columns.forEach((name, index) => (row.children[index + 1].dataset.column = name));
  $(id).replaceChildren(element("thead", "", head), element("tbody", "", ...rows));
}

function itemHeader(item) {
  const fields = [...item.inputs, ["gold", element("b", "", item.label)]];
  return element("th", "", ...fields.map(([name, text]) => element("p", "", element("span", "quiet", name + ": "), text)));
}

function showDemonstrations() {
  const demos = data.demos.filter((demo) => demo.draw === $("demo-draw").value);
  const differs = (demo) => demo.rationale || demo.shown_label !== demo.label;
  const columns = [...new Set(demos.filter(differs).map((demo) => demo.condition))];
  const rows = [...Map.groupBy(demos, (demo) => demo.id).values()].map((uses) => {
    const shown = columns.map((name) => {
      const demo = uses.find((use) => use.condition === name);
      const relabelled = demo && demo.shown_label !== demo.label && element("p", "wrong", "shown as " + demo.shown_label);
      if (!demo) return element("td", "quiet", "not shown");
      return element("td", "", element("div", "response", demo.rationale), relabelled, scores(demo.quality, demo.masked));
    });
    return element("tr", "", itemHeader(uses[0]), ...shown);
  });
  fillTable("demos", "demonstration", columns, rows);
}

function placeOf(condition) {
  return [$("target").value, condition, $("seed").value];
}

function showPrompt(prefix, suffix) {
  const last = { role: prefix.chat ? "user" : "raw text", content: prefix.text + data.suffixes[suffix] };
  const turns = [...prefix.turns, last].flatMap((turn) => [element("p", "quiet", turn.role), element("pre", "", turn.content)]);
  const how = prefix.compression;
  const stood = how && `All before the item was replaced by ${how.tokens} tokens (${how.method}${how.source ? ", of another prefix" : ""}).`;
  $("prompt-text").replaceChildren(element("p", "wrong", stood), ...turns);
  $("prompt").showModal();
}

function markedResponse(text, span, runOnAt) {
  const characters = Array.from(text); // offsets count code points
  const part = (from, to) => characters.slice(from, to).join("");
  const end = runOnAt ?? characters.length;
  const [from, to] = span ?? [end, end];
  const mark = span && element("mark", "", part(from, to));
  const runOn = runOnAt !== null && element("span", "run-on", part(end));
  return element("div", "response", part(0, from).trimStart(), mark, part(to, end), runOn);
}

function scores(quality, masked) {
  return typeof quality === "number" && element("p", "quiet", `quality ${quality.toFixed(2)}, masked ${masked.toFixed(2)}`);
}

function sampleList(samples, answer) {
  if (!samples.length) return null;
  const agreeing = samples.filter(([own]) => own !== null && own === answer).length;
  const rows = samples.map(([own, text]) => element("p", "response", element("b", "", (own ?? "unanswered") + ": "), text));
  return element("details", "", element("summary", "quiet", `${agreeing} of ${samples.length} samples`), ...rows);
}

function responseCell(condition, cell, index) {
  const item = data.items[index];
  if (!cell?.rows[index]) {
    const error = errors.get(JSON.stringify([...placeOf(condition), item.id]));
    return element("td", "quiet", error ? "error: " + error : "not run");
  }
  const [text, answer, right, span, runOnAt, ending, prefix, suffix, samples, quality, masked] = cell.rows[index];
  const button = element("button", "", "prompt");
  button.addEventListener("click", () => showPrompt(data.prefixes[prefix], suffix));
  const note = { length: "cut off", reasoning_length: "cut off while reasoning", refusal: "refused" }[ending];
  const verdict = element("span", right ? "right" : "wrong", (right ? "✓ " : "✗ ") + (answer ?? "unanswered"));
  const line = element("p", "verdict", verdict, note && element("span", "quiet", note), button);
  return element("td", "", line, markedResponse(text, span, runOnAt), scores(quality, masked), sampleList(samples, answer));
}

function showItems() {
  const chosen = $("condition").value;
  const names = [...baselines.keys()];
  const columns = chosen ? names.filter((name) => name === chosen || name === baselines.get(chosen)) : names;
  const cellOf = new Map(names.map((name) => [name, cells.get(JSON.stringify(placeOf(name)))]));
  const [show, label, text] = [$("show").value, $("label").value, $("text").value.toLowerCase()];

  function passes(item, index) {
    const rowOf = (name) => cellOf.get(name)?.rows[index];
    const isRight = (name) => rowOf(name)?.[2];
    const isWrong = (name) => rowOf(name) && !isRight(name);
    const anyCondition = (test) => (chosen ? [chosen] : names).some(test);
    const rows = columns.map(rowOf).filter((row) => row);
    const shows = {
      all: () => true,
      disagreement: () => new Set(rows.map((row) => row[1])).size > 1,
      fixed: () => anyCondition((name) => isRight(name) && isWrong(baselines.get(name))),
      broken: () => anyCondition((name) => isWrong(name) && isRight(baselines.get(name))),
      unanswered: () => anyCondition((name) => rowOf(name)?.[1] === null),
    };
    const texts = () => [item.id, ...item.inputs.map((field) => field[1]), ...rows.map((row) => row[0])];
    const wasAsked = rows.length || columns.some((name) => errors.has(JSON.stringify([...placeOf(name), item.id])));
    return wasAsked && (!label || item.label === label) && shows[show]() && (!text || texts().some((t) => t.toLowerCase().includes(text)));
  }

  const matches = [...data.items.keys()].filter((index) => passes(data.items[index], index));
  const first = page * PAGE_SIZE;
  const rows = matches.slice(first, first + PAGE_SIZE).map((index) => {
    return element("tr", "", itemHeader(data.items[index]), ...columns.map((name) => responseCell(name, cellOf.get(name), index)));
  });
  fillTable("items", "item", columns, rows);
  $("count").value = matches.length ? `${first + 1}–${first + rows.length} of ${matches.length} items` : "No item matches";
  $("previous").disabled = page === 0;
  $("next").disabled = first + PAGE_SIZE >= matches.length;
}

function turnTo(number) {
  page = number;
  showItems();
}

fillSelect("demo-draw", [...new Set(data.demos.map((demo) => demo.draw))]);
fillSelect("target", data.targets);
fillSelect("seed", data.seeds);
fillSelect("condition", [...baselines.keys()], "all");
fillSelect("label", [...new Set(data.items.map((item) => item.label))].sort(), "any");
$("demo-draw").addEventListener("input", showDemonstrations);
$("filters").addEventListener("input", () => turnTo(0));
$("previous").addEventListener("click", () => turnTo(page - 1));
$("next").addEventListener("click", () => turnTo(page + 1));
$("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});
showDemonstrations();
showItems();
