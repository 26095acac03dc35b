// Every confusion of a condition. There may be thousands, so the list is made only when it is asked for.
function givenAnswers(run) {
  const answers = new Set();
  for (const item of run.items) {
    for (const row of item.rows) row.verdicts.forEach((verdict) => answers.add(verdict.answer));
  }
  answers.delete(null);
  return [...answers];
}

function listConfusions(run, button) {
  const { target, condition } = button.dataset;
  const column = run.columns.find((each) => each.target === target && each.name === condition);
  const mistakes = run.items.flatMap((item) => {
    const wrong = item.rows.map((row) => row.verdicts[column.at]).filter((verdict) => verdict?.right === 0);
    return wrong.map((verdict) => [item.gold, verdict.answer]);
  });
  const confusions = [...Map.groupBy(mistakes, (pair) => JSON.stringify(pair)).values()].sort((a, b) => b.length - a.length);
  const rows = confusions.map((own) => {
    const [label, answer] = own[0];
    const link = element("a", "", String(own.length));
    const show = answer === null ? "unanswered" : "wrong";
    link.href = "#" + new URLSearchParams({ target, condition, label, show, answer: answer ?? "", at: "cases" });
    const given = answer === null ? [element("i", "", "unanswered")] : breakable(answer);
    return element("tr", "", element("td", "", ...breakable(label)), element("td", "", ...given), element("td", "", link));
  });
  const body = button.parentElement.querySelector("tbody");
  body.replaceChildren(body.firstElementChild, ...rows);
  button.hidden = true;
}
