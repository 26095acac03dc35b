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

function rowFilter({ subjects, shown }) {
  const isRight = (row, column) => row.verdicts[column?.at]?.right === 1;
  const isWrong = (row, column) => row.verdicts[column?.at]?.right === 0;
  const answers = (row) => shown.filter((column) => row.verdicts[column.at]).map((column) => row.verdicts[column.at].answer);
  const passes = {
    "": (row) => shown.some((column) => row.verdicts[column.at] || row.errors[column.at]),
    disagreement: (row) => distinct(answers(row)).length > 1,
    fixed: (row) => subjects.some((column) => isRight(row, column) && isWrong(row, column.baseline)),
    broken: (row) => subjects.some((column) => isWrong(row, column) && isRight(row, column.baseline)),
    wrong: (row) => subjects.some((column) => isWrong(row, column)),
    unanswered: (row) => subjects.some((column) => row.verdicts[column.at]?.answer === null),
    failed: (row) => subjects.some((column) => row.errors[column.at]),
  }[$("show").value];
  const seed = $("seed").value;
  const draw = $("draw").value;
  return (row) => (!seed || String(row.seed) === seed) && (!draw || String(row.draw) === draw) && passes(row);
}

function rowsWithFind(item, rows, texts, columns, query) {
  if (hasFind([item.gold, ...texts.inputs.map(([, text]) => text)], query)) return rows;
  const words = (row, column) => {
    const verdict = row.verdicts[column.at];
    return verdict ? responseWords(verdict, texts.responses[verdict.position]) : [row.errors[column.at]];
  };
  return rows.filter((row) => columns.some((column) => hasFind(words(row, column), query)));
}

async function matchingItems(run, columns, query) {
  const only = address().get("item");
  const gold = $("label").value;
  const passes = rowFilter(columns);
  const matches = [];
  for (const item of run.items) {
    if ((only && item.id !== only) || (gold && item.gold !== gold)) continue;
    let rows = item.rows.filter(passes);
    if (query && rows.length) rows = rowsWithFind(item, rows, await textsOf(item), columns.shown, query);
    if (rows.length) matches.push({ item, rows });
  }
  return matches;
}

async function itemRows(run, { item, rows }, columns, query) {
  const texts = await textsOf(item);
  const drawn = rows.map((row) => {
    const where = [run.seeds.length > 1 && `seed ${row.seed}`, run.inBlocks && `draw ${row.draw}`].filter((part) => part).join(", ");
    const cells = columns.map((column) => {
      const verdict = row.verdicts[column.at];
      if (!verdict) return element("td", "quiet", row.errors[column.at] ?? "not asked");
      const response = texts.responses[verdict.position];
      const about = [column.target, column.name, where, `item id ${item.id}`].filter((part) => part).join(" · ");
      const onPrompt = () => showPrompt(response.prefix, suffixOf(texts, response), about);
      return responseCell(verdict, response, { where, query, onPrompt });
    });
    return element("tr", "", ...cells);
  });
  const link = element("a", "", `Item ${item.number}`);
  link.href = addressWith({ item: item.id, page: "", at: "cases" });
  const header = exampleHeader(element("p", "", link), texts.inputs, item.gold, query);
  header.rowSpan = rows.length;
  drawn[0].prepend(header);
  return drawn;
}

let latestDrawing = 0;

async function showItems(run) {
  const drawing = ++latestDrawing;
  $("items").ariaBusy = "true";
  const text = $("text").value.trim();
  const query = text && searchPattern(text);
  const columns = chosenColumns(run);
  const matches = await matchingItems(run, columns, query);
  if (drawing !== latestDrawing) return;
  const size = Math.min(ITEMS_ON_A_PAGE, Math.ceil(ROWS_ON_A_PAGE / ($("seed").value ? 1 : run.seeds.length)));
  const bodies = await Promise.all(paged("page", matches, size, "item").map((match) => itemRows(run, match, columns.shown, query)));
  if (drawing !== latestDrawing) return;
  const headings = columns.shown.map((column) => [column.name, run.targets.length > 1 && column.target]);
  fillTable("items", "Item", headings, bodies);
  highlightFinds($("items"), text);
  $("all-items").hidden = !address().get("item");
  $("items").ariaBusy = "false";
}
