// Taking things away: a prompt, a table, a plot, or the page on paper.
async function copy(button, text) {
  button.dataset.label ??= button.textContent;
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  } catch {
    button.textContent = "The browser refused";
  }
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
}

function savePlot(name) {
  const svg = new XMLSerializer().serializeToString($("plot-" + name).firstElementChild);
  const link = element("a");
  link.href = URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));
  link.download = name + ".svg";
  link.click();
}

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
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.copy !== undefined) copy(target, target.dataset.copy);
  if (target.dataset.save) savePlot(target.dataset.save);
});
$("close-prompt").addEventListener("click", () => $("prompt").close());

addEventListener("beforeprint", () => {
  const closed = all("details.further:not([open])");
  for (const details of closed) details.open = true;
  addEventListener("afterprint", () => closed.forEach((details) => (details.open = false)), { once: true });
});
