// What every page does: copying, saving, printing and the theme.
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
  const shown = all(`#plot-${name} svg`).find((svg) => svg.checkVisibility());
  const svg = new XMLSerializer().serializeToString(shown);
  const link = element("a");
  link.href = URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));
  link.download = name + ".svg";
  link.click();
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.copy !== undefined) copy(target, target.dataset.copy);
  if (target.dataset.save) savePlot(target.dataset.save);
});

addEventListener("beforeprint", () => {
  const closed = all("details.further:not([open])");
  for (const details of closed) details.open = true;
  addEventListener("afterprint", () => closed.forEach((details) => (details.open = false)), { once: true });
});

// A table that is wider than its box says how many columns are out of sight.
for (const box of all(":is(.scroll, .sheet):has(> table)")) {
  const hint = element("p", "more-columns");
  const update = () => {
    const edge = box.getBoundingClientRect().right + 1;
    const beyond = [...box.querySelectorAll("tr:first-child > th")].filter((cell) => cell.getBoundingClientRect().right > edge);
    hint.textContent = beyond.length ? `${counted(beyond.length, "more column")} →` : "";
    hint.classList.toggle("scrolls", box.scrollWidth > box.clientWidth + 1);
  };
  box.before(hint);
  box.addEventListener("scroll", update);
  const observer = new ResizeObserver(() => requestAnimationFrame(update));
  for (const node of [box, box.querySelector("table")]) observer.observe(node);
}

$("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});
