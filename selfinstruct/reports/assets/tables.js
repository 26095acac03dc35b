// The demonstrations, with a column for each kind of rationale.
const DEMOS_ON_A_PAGE = 6;

function showDemonstrations(everyDemo, inBlocks) {
  const draw = $("demoDraw").value;
  const demos = everyDemo.filter((demo) => !draw || String(demo.draw) === draw);
  const examples = [...Map.groupBy(demos, (demo) => demo.id).values()];
  const shown = paged("demoPage", examples, DEMOS_ON_A_PAGE, "demonstration");
  const conditions = distinct(demos.filter((demo) => demo.rationale || demo.shownAs).map((demo) => demo.condition));
  const bodies = shown.map((uses) => {
    const draws = distinct(uses.filter((use) => !use.retrievedFor).map((use) => use.draw));
    const more = draws.length > 8 ? ", …" : "";
    const items = distinct(uses.map((use) => use.retrievedFor).filter((id) => id));
    const drawn = draws.length && `${inBlocks ? "draw" : "seed"} ${draws.slice(0, 8).join(", ")}${more}`;
    const retrieved = items.length && `retrieved for ${counted(items.length, "item")}`;
    const title = element("small", "", [drawn, retrieved].filter((part) => part).join(" · "));
    const cells = conditions.map((name) => demoCell(uses.filter((use) => use.condition === name)));
    return [element("tr", "", exampleHeader(title, uses[0].inputs, uses[0].label), ...cells)];
  });
  fillTable("demos", "Demonstration", conditions.map((name) => [name]), bodies);
}

// An ablation can show one example in another way in each draw.
function demoCell(uses) {
  if (!uses.length) return element("td", "quiet", "not in this condition");
  const versions = [...Map.groupBy(uses, (use) => JSON.stringify([use.rationale, use.shownAs])).values()];
  const shown = versions.map(([demo]) => {
    const relabelled = demo.shownAs && element("p", "wrong", "shown as " + demo.shownAs);
    const scores = demo.scores && element("small", "", demo.scores);
    return element("div", versions.length > 1 ? "sample" : "", passage({ text: demo.rationale ?? "" }), relabelled, scores);
  });
  return element("td", "", ...shown);
}

// Every item, with a row for each seed and a column for each condition.
const ITEMS_ON_A_PAGE = 25;
const ROWS_ON_A_PAGE = 75;
const ALL_TARGETS = "*";

function readIndex(index) {
  const columns = index.columns.map(([target, name, baseline], at) => ({ at, target, name, baselineName: baseline }));
  for (const column of columns) {
    column.baseline = columns.find((other) => other.target === column.target && other.name === column.baselineName);
  }
  const items = index.items.map(([id, gold, where, verdicts, errors], at) => {
    const rows = new Map();
    const rowOf = (seed, draw) => rows.get(seed) ?? rows.set(seed, { seed, draw, verdicts: [], errors: [] }).get(seed);
    verdicts.forEach(([column, seed, draw, answer, right], position) => (rowOf(seed, draw).verdicts[column] = { answer, right, position }));
    for (const [column, seed, draw, message] of errors) rowOf(seed, draw).errors[column] = "request failed: " + message;
    return { id, gold, where, number: at + 1, rows: index.seeds.map((seed) => rows.get(seed)).filter((row) => row) };
  });
  return { ...index, columns, items, targets: distinct(columns.map((column) => column.target)) };
}

async function textsOf(item) {
  const [number, position] = item.where;
  return (await pack("texts-" + number))[position];
}

// A prompt's ending. Where it holds a long input, it comes in parts, which name that input.
function suffixOf(texts, response) {
  const inputs = new Map(texts.inputs.toReversed()); // an input comes before an option of the same name
  return [texts.suffixes[response.suffix]].flat().map((part) => (part.input === undefined ? part : inputs.get(part.input))).join("");
}

// The columns that the filters are about, and those shown: a chosen condition brings its baseline.
function chosenColumns(run) {
  const target = $("target").value || run.targets[0];
  const name = $("condition").value;
  const ofTarget = run.columns.filter((column) => target === ALL_TARGETS || column.target === target);
  const subjects = ofTarget.filter((column) => !name || column.name === name);
  const shown = ofTarget.filter((column) => subjects.some((each) => each === column || each.baseline === column));
  return { subjects, shown };
}

// Gives the number of a row's responses that pass the filters.
function responseCounter({ subjects, shown }) {
  const isRight = (row, column) => row.verdicts[column?.at]?.right === 1;
  const isWrong = (row, column) => row.verdicts[column?.at]?.right === 0;
  const answers = (row) => shown.filter((column) => row.verdicts[column.at]).map((column) => row.verdicts[column.at].answer);
  const [columns, passes] = {
    "": [shown, (row, column) => row.verdicts[column.at] || row.errors[column.at]],
    "label-error": [shown, (row, column) => row.verdicts[column.at]],
    disagreement: [shown, (row, column) => row.verdicts[column.at] && distinct(answers(row)).length > 1],
    fixed: [subjects, (row, column) => isRight(row, column) && isWrong(row, column.baseline)],
    broken: [subjects, (row, column) => isWrong(row, column) && isRight(row, column.baseline)],
    wrong: [subjects, isWrong],
    unanswered: [subjects, (row, column) => row.verdicts[column.at]?.answer === null],
    failed: [subjects, (row, column) => row.errors[column.at]],
  }[$("show").value];
  const seed = $("seed").value;
  const draw = $("draw").value;
  const isChosen = (row) => (!seed || String(row.seed) === seed) && (!draw || String(row.draw) === draw);
  const answer = $("answer").value;
  const gives = (row, column) => !answer || (subjects.includes(column) && row.verdicts[column.at]?.answer === answer);
  return (row) => (isChosen(row) ? columns.filter((column) => passes(row, column) && gives(row, column)).length : 0);
}

// An id is matched in whole words, since any short number occurs in some hash.
const matchesId = (id, query) => new RegExp(`(?<![a-z0-9])${query.source}(?![a-z0-9])`, "i").test(id);

function rowsWithMatch(item, rows, texts, columns, query) {
  if (matchesId(item.id, query) || hasMatch([item.gold, ...texts.inputs.map(([, text]) => text)], query)) return rows;
  const words = (row, column) => {
    const verdict = row.verdicts[column.at];
    return verdict ? responseWords(verdict, texts.responses[verdict.position]) : [row.errors[column.at]];
  };
  return rows.filter((row) => columns.some((column) => hasMatch(words(row, column), query)));
}

async function matchingItems(run, columns, query) {
  const only = address().get("item");
  const gold = $("label").value;
  const suspects = $("show").value === "label-error" && new Set(JSON.parse($("label-errors").dataset.ids));
  const passing = responseCounter(columns);
  const matches = [];
  for (const item of run.items) {
    if ((only && item.id !== only) || (gold && item.gold !== gold) || (suspects && !suspects.has(item.id))) continue;
    let rows = item.rows.filter(passing);
    if (query && rows.length) rows = rowsWithMatch(item, rows, await textsOf(item), columns.shown, query);
    if (rows.length) matches.push({ item, rows, responses: sum(rows.map(passing)) });
  }
  return matches;
}

async function itemRows(run, { item, rows }, columns, query) {
  const texts = await textsOf(item);
  const drawn = rows.map((row) => {
    const where = [run.seeds.length > 1 && `${run.seedWord} ${row.seed}`, run.inBlocks && `draw ${row.draw}`].filter((part) => part).join(", ");
    const cells = columns.map((column) => {
      const verdict = row.verdicts[column.at];
      if (!verdict) return element("td", "quiet", row.errors[column.at] ?? (run.seedWord === "seed" ? "not asked" : "no response"));
      const response = texts.responses[verdict.position];
      const about = [column.target, column.name, where, `item id ${item.id}`].filter((part) => part).join(" · ");
      const onPrompt = response.prefix && (() => showPrompt(response.prefix, suffixOf(texts, response), about));
      return responseCell(verdict, response, { where, query, onPrompt });
    });
    return element("tr", "", ...cells);
  });
  const link = element("a", "", `Item ${item.number}`);
  link.href = addressWith({ item: item.id, page: "", at: "cases" });
  const header = exampleHeader(element("p", "", link, element("span", "quiet", ` · id ${item.id}`)), texts.inputs, item.gold, query);
  header.rowSpan = rows.length;
  drawn[0].prepend(header);
  return drawn;
}

function heading(run, column, shown) {
  const compared = shown.filter((other) => other.baseline);
  const own = compared.filter((other) => other.baseline === column).map((other) => other.name);
  const isOnlyBaseline = compared.every((other) => other.baselineName === column.name);
  const role = own.length && (isOnlyBaseline ? "baseline" : `baseline of ${own.join(", ")}`);
  return [column.name, [role, run.targets.length > 1 && column.target].filter((part) => part).join(" · ")];
}

let latestRender = 0;

async function showItems(run) {
  const render = ++latestRender;
  $("items").ariaBusy = "true";
  const text = $("text").value.trim();
  const query = text && searchPattern(text);
  const columns = chosenColumns(run);
  const matches = await matchingItems(run, columns, query);
  if (render !== latestRender) return;
  const size = Math.min(ITEMS_ON_A_PAGE, Math.ceil(ROWS_ON_A_PAGE / ($("seed").value ? 1 : run.seeds.length)));
  const bodies = await Promise.all(paged("page", matches, size, "item").map((match) => itemRows(run, match, columns.shown, query)));
  if (render !== latestRender) return;
  fillTable("items", "Item", columns.shown.map((column) => heading(run, column, columns.shown)), bodies);
  const responses = sum(matches.map((match) => match.responses));
  $("responses").value = run.seeds.length > 1 && responses ? `· ${counted(responses, "response")}` : "";
  highlightMatches($("items"), text);
  $("all-items").hidden = !address().get("item");
  $("items").ariaBusy = "false";
}
