// A run's controls: the prompt's dialog, the filters, and the history.
async function showPrompt(prefixId, suffix, about) {
  const prefix = (await pack("prefixes"))[prefixId];
  const messages = [...prefix.turns, { role: "user", content: prefix.text + suffix }];
  const turns = messages.flatMap((turn) => [element("p", "legend", prefix.chat ? turn.role : "raw text"), element("pre", "", turn.content)]);
  const how = prefix.compression;
  const stood = how && `All before the item was replaced by ${how.tokens} tokens (${how.method}${how.source ? ", of another prefix" : ""}).`;
  $("prompt-text").replaceChildren(element("p", "legend", about), element("p", "wrong", stood), ...turns);
  const asText = prefix.chat ? messages.map((turn) => `[${turn.role}]\n${turn.content}`).join("\n\n") : prefix.text + suffix;
  $("copy-text").dataset.copy = asText;
  $("copy-messages").dataset.copy = JSON.stringify(messages, null, 2);
  $("prompt").showModal();
  $("close-prompt").focus(); // not by `autofocus`, which Chromium complains of when the address has a fragment
}

$("close-prompt").addEventListener("click", () => $("prompt").close());

// Fill the controls, tie them to the address, and show the view that it names.
const loaded = Promise.all([pack("index"), pack("demos")]).then(([index, demos]) => {
  const run = readIndex(index);
  const byNumber = (a, b) => a - b;
  const draws = run.inBlocks ? distinct(run.items.flatMap((item) => item.rows.map((row) => row.draw))) : [];
  fillSelect("demoDraw", distinct(demos.map((demo) => demo.draw)).sort(byNumber), "all");
  fillSelect("target", run.targets.slice(1), run.targets[0]);
  $("target").add(new Option("all, side by side", ALL_TARGETS));
  $("target").parentElement.hidden = run.targets.length < 2;
  fillSelect("condition", distinct(run.columns.map((column) => column.name)), "all");
  fillSelect("seed", run.seeds, "all");
  fillSelect("draw", draws.sort(byNumber), "all");
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  fillSelect("label", distinct(run.items.map((item) => item.gold)).sort(byName), "any");
  fillSelect("answer", "classes" in $("answer").dataset ? givenAnswers(run).sort(byName) : [], "any");
  return { run, demos };
});

async function showView() {
  const { run, demos } = await loaded;
  const view = address();
  for (const control of all("[data-key]")) {
    const value = view.get(control.dataset.key) ?? "";
    if (control.value !== value) control.value = value;
    if (control.selectedIndex === -1) control.value = ""; // an address from another run
  }
  showDemonstrations(demos, run.inBlocks);
  await showItems(run);
}

function enter(section) {
  section.scrollIntoView();
  section.focus({ preventScroll: true });
}

async function arrive() {
  const kept = history.state;
  await showView();
  const section = $(address().get("at"));
  if (kept) scrollers().forEach((node, at) => node.scrollTo(...kept[at]));
  else if (section?.matches("section")) enter(section);
}

for (const control of all("[data-key]")) {
  const { key } = control.dataset;
  const section = control.closest("section");
  const firstPage = { [section.querySelector(".pager").dataset.pager]: "" };
  control.addEventListener("input", () => {
    section.querySelector(".sheet").scrollTop = 0;
    // Typing one search is one step back.
    go({ [key]: control.value, ...firstPage, at: section.id }, { replace: key === "text" && address().has("text") });
  });
}

for (const button of all("[data-step]")) {
  const pager = button.parentElement;
  const section = button.closest("section");
  button.addEventListener("click", async () => {
    const page = Number(pager.dataset.page) + Number(button.dataset.step);
    await go({ [pager.dataset.pager]: page > 1 ? page : "", at: section.id });
    section.querySelector(".sheet").scrollTop = 0;
    section.querySelector(".pager").scrollIntoView({ block: "nearest" });
  });
}

for (const link of all("[data-at]")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    history.pushState(null, "", addressWith({ at: link.dataset.at }));
    enter($(link.dataset.at));
  });
}

for (const button of all("[data-confusions]")) {
  button.addEventListener("click", async () => listConfusions((await loaded).run, button));
}

$("all-items").addEventListener("click", () => go({ item: "" }));
history.scrollRestoration = "manual"; // the browser would restore it before the tables are filled
for (const type of ["click", "input", "scrollend"]) document.addEventListener(type, keepPlace, { capture: true });
addEventListener("popstate", arrive);
addEventListener("pageshow", (event) => event.persisted && showView());
arrive();
