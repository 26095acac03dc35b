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

const hasFind = (words, query) => words.some((text) => text && query.test(text));

function sampleList(samples, answer, query) {
  const shown = samples.map((sample, at) => {
    const ending = sample.ending && element("span", "quiet", sample.ending);
    const line = element("p", "verdict", element("span", "quiet", `sample ${at + 1}`), answerWords(sample.answer), ending);
    return element("div", "sample", line, passage(sample, query));
  });
  const list = element("details", "samples", element("summary", "", voteWords(samples, answer)), ...shown);
  list.open = Boolean(query) && hasFind(samples.flatMap(sampleWords), query);
  return list;
}

function responseCell(verdict, response, { where, query, onPrompt }) {
  const outcome = element("span", verdict.right ? "right" : "wrong", (verdict.right ? "✓ " : "✗ ") + answerWords(verdict.answer));
  const line = element("p", "verdict", outcome, response.ending && element("span", "quiet", response.ending));
  const foot = element("p", "foot", where && where + " · ", smallButton("prompt", onPrompt));
  const scores = response.scores && element("small", "", response.scores);
  const samples = response.samples && sampleList(response.samples, verdict.answer, query);
  return element("td", "", line, passage(response, query), scores, samples, foot);
}
