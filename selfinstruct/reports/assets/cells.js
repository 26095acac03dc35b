// A text with its answer marked. A long one is folded, but for its start and what lies around its answer and a search match.
const LONGEST_UNFOLDED = 600;
const AROUND = 130;

const searchPattern = (text, flags = "i") => new RegExp(text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"), flags);

function passage(response, query, tag = "div") {
  const node = element(tag, "passage");
  const unfold = () => node.replaceChildren(...markedParts(response, 0, response.text.length));
  let shownTo = 0;
  const fold = (characters) => element("span", "fold", smallButton(`… ${counted(characters, "more character")}`, unfold));
  const foldUpTo = (at) => at > shownTo && node.append(fold(at - shownTo));
  for (const [from, to] of unfoldedRanges(response, query)) {
    foldUpTo(from);
    node.append(...markedParts(response, from, to));
    shownTo = to;
  }
  foldUpTo(response.text.length);
  return node;
}

function unfoldedRanges({ text, span, runOn }, query) {
  if (text.length <= LONGEST_UNFOLDED) return [[0, text.length]];
  const end = runOn ?? text.length;
  const wanted = [[0, AROUND / 2], span ?? [end, end]];
  const found = query && query.exec(text);
  if (found) wanted.push([found.index, found.index + found[0].length]);
  // Never cut between the two halves of a surrogate pair.
  const edge = (at) => Math.max(0, Math.min(text.length, /[\udc00-\udfff]/.test(text[at] ?? "") ? at + 1 : at));
  const ranges = [];
  for (const [from, to] of wanted.sort((a, b) => a[0] - b[0])) {
    const last = ranges.at(-1);
    if (last && from - 2 * AROUND <= last[1]) last[1] = Math.max(last[1], edge(to + AROUND));
    else ranges.push([edge(from - AROUND), edge(to + AROUND)]);
  }
  return ranges;
}

// Under the last-word rule, the answer may stand inside the run-on.
function markedParts({ text, span = [], runOn = text.length }, from, to) {
  const inner = [...span, runOn].filter((at) => from < at && at < to);
  const edges = distinct([from, ...inner, to]).sort((a, b) => a - b);
  return edges.slice(0, -1).map((start, at) => {
    const words = text.slice(start, edges[at + 1]);
    const shown = start ? words : words.trimStart();
    const marked = span[0] <= start && start < span[1] ? element("mark", "", shown) : shown;
    return start < runOn ? marked : element("span", "run-on", marked);
  });
}

function highlightMatches(root, text) {
  const matches = new Highlight();
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const pattern = searchPattern(text, "gi");
  while (text && walker.nextNode()) {
    const node = walker.currentNode;
    for (const found of node.data.matchAll(pattern)) {
      const ends = { startOffset: found.index, endOffset: found.index + found[0].length };
      matches.add(new StaticRange({ startContainer: node, endContainer: node, ...ends }));
    }
  }
  CSS.highlights.set("found", matches);
}

// One response in the table of items, and the words in it that a search looks through.
const answerWords = (answer) => answer ?? "unanswered";

function voteWords(samples, answer) {
  const votes = Map.groupBy(samples.filter((sample) => sample.answer !== null), (sample) => sample.answer);
  const most = votes.get(answer)?.length ?? 0;
  const rivals = [...votes.keys()].filter((other) => other !== answer && votes.get(other).length === most);
  const tie = rivals.length ? `, tied with ${rivals.join(" and ")}; the first sampled wins` : "";
  return `${most} of ${samples.length} samples${tie}`;
}

const sampleWords = (sample) => [answerWords(sample.answer), sample.ending, sample.text];

function responseWords(verdict, response) {
  const vote = response.samples ? [voteWords(response.samples, verdict.answer), ...response.samples.flatMap(sampleWords)] : [];
  return [answerWords(verdict.answer), response.ending, response.text, response.scores, ...vote];
}

const hasMatch = (words, query) => words.some((text) => text && query.test(text));

function sampleList(samples, answer, query) {
  const shown = samples.map((sample, at) => {
    const ending = sample.ending && element("span", "quiet", sample.ending);
    const line = element("p", "verdict", element("span", "quiet", `sample ${at + 1}`), answerWords(sample.answer), ending);
    return element("div", "sample", line, passage(sample, query));
  });
  const list = element("details", "samples", element("summary", "", voteWords(samples, answer)), ...shown);
  list.open = Boolean(query) && hasMatch(samples.flatMap(sampleWords), query);
  return list;
}

function responseCell(verdict, response, { where, query, onPrompt }) {
  const outcome = element("span", verdict.right ? "right" : "wrong", (verdict.right ? "✓ " : "✗ ") + answerWords(verdict.answer));
  const line = element("p", "verdict", outcome, response.ending && element("span", "quiet", response.ending));
  const foot = element("p", "foot", where, where && onPrompt && " · ", onPrompt && smallButton("prompt", onPrompt));
  const scores = response.scores && element("small", "", response.scores);
  const samples = response.samples && sampleList(response.samples, verdict.answer, query);
  return element("td", "", line, passage(response, query), scores, samples, foot);
}
