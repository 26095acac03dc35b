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
