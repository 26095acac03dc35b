// Elements, packs of data, and the view in the address. Users' text only ever enters the page as text nodes.
const $ = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const distinct = (values) => [...new Set(values)];

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child));
  return node;
}

// A name may break after its punctuation, and so need not break inside a word.
const breakable = (name) => name.split(/(?<=[[,=_/:])/).flatMap((part) => [part, element("wbr")]);

function smallButton(text, onClick) {
  const button = element("button", "small", text);
  button.addEventListener("click", onClick);
  return button;
}

const openedPacks = new Map();

function pack(name) {
  if (!openedPacks.has(name)) {
    const binary = atob($("pack-" + name).textContent);
    const bytes = new Uint8Array(binary.length);
    for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
    openedPacks.set(name, new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json());
  }
  return openedPacks.get(name);
}

// The address is the only state. Controls write to it, and are set from it.
const address = () => new URLSearchParams(location.hash.slice(1));

function addressWith(changes) {
  const view = address();
  for (const [key, value] of Object.entries(changes)) {
    if (value) view.set(key, value);
    else view.delete(key);
  }
  return "#" + view;
}

function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](place(), "", addressWith(changes));
  return showView();
}

// How far the page and its sheets are scrolled. Each step of the history keeps its own.
const scrollers = () => [document.scrollingElement, ...all(".sheet")];
const place = () => scrollers().map((node) => [node.scrollLeft, node.scrollTop]);
const keepPlace = () => history.replaceState(place(), "");

// `first` names the option that leaves the address empty.
function fillSelect(id, values, first) {
  $(id).add(new Option(first, ""));
  for (const value of values) $(id).add(new Option(value, value));
  $(id).parentElement.hidden = values.length < 2;
}

// The entries on the page that the address asks for. It also sets the pagers at both ends.
function paged(key, entries, size, noun) {
  const pages = Math.max(1, Math.ceil(entries.length / size));
  const page = Math.min(pages, Math.max(1, parseInt(address().get(key)) || 1));
  const first = (page - 1) * size;
  const shown = entries.slice(first, first + size);
  for (const pager of all(`[data-pager="${key}"]`)) {
    const [previous, next, count] = pager.children;
    pager.dataset.page = page;
    previous.disabled = page === 1;
    next.disabled = page === pages;
    previous.hidden = next.hidden = pages === 1;
    count.value = shown.length ? `${first + 1}–${first + shown.length} of ${counted(entries.length, noun)}` : `No ${noun} to show`;
  }
  return shown;
}

// Each heading is a name and a line beneath it. Each body is the rows of one item.
function fillTable(id, corner, headings, bodies) {
  const cells = headings.map(([name, beneath]) => element("th", "", ...breakable(name), beneath && element("small", "", beneath)));
  for (const row of bodies.flat()) {
    row.querySelectorAll("td").forEach((cell, at) => (cell.dataset.column = headings[at].filter((part) => part).join(" · ")));
  }
  const head = element("thead", "", element("tr", "", element("th", "", corner), ...cells));
  $(id).replaceChildren(head, ...bodies.map((rows) => element("tbody", "", ...rows)));
}

function exampleHeader(title, inputs, gold, query) {
  const field = (name, content) => element("p", "", element("span", "quiet", name + ": "), content);
  const fields = inputs.map(([name, text]) => field(name, passage({ text }, query, "span")));
  return element("th", "", element("div", "", title, ...fields, field("label", element("b", "", gold))));
}
