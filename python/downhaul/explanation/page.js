// Everything that can be chosen has an origin: its source lines, their callers, and its kernels.
// A choice is some lines or one kernel, and lights up each origin that has any of it.

const data = JSON.parse(document.getElementById("data").textContent);
const ROW_HEIGHT = 18;
const MARKS = 200;
const HINT = "Choose a marked line, a kernel or an op to light up the rest. " +
  "Arrow keys move, n and p go to the next lit lines, and Escape clears.";
const PYTHON = new RegExp([
  /(?<comment>#.*)/,
  /(?<string>""".*|"[^"]*"|'[^']*')/,
  /\b(?<keyword>def|class|return|for|while|if|elif|else|in|import|from|with|as|lambda|and|or|not)\b/,
].map((part) => part.source).join("|"), "g");
const IR = /(?<string>"[^"]*")|(?<comment>(?:\/\/|# ).*)|(?<keyword>@[\w.]+|^[\w.$]+:)/g;

/** For each origin, 0 if it is dark. Otherwise, the less else it has, the nearer this is to 1. */
let lit = data.origins.map(() => 0);

function create(tag, properties = {}) {
  return Object.assign(document.createElement(tag), properties);
}

function coloured(text, pattern) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(pattern)) {
    const className = Object.keys(match.groups).find((name) => match.groups[name]);
    parts.push(text.slice(end, match.index), create("span", { className, textContent: match[0] }));
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}

/** Tabs of listings. Only the rows in view exist, since a stage may have very many. */
class Pane {
  constructor(id, listings, pattern, first) {
    Object.assign(this, { id, listings, pattern });
    this.section = document.getElementById(id);
    const copyOf = (template) => document.getElementById(template).content.cloneNode(true);
    this.section.querySelector(".view").append(copyOf("listing"));
    this.section.querySelector(".toolbar").append(copyOf("buttons"));
    this.scroller = this.section.querySelector(".scroller");
    this.rows = this.section.querySelector(".rows");
    this.tabs = listings.map((listing, index) => create("button", {
      role: "tab",
      textContent: listing.name,
      title: listing.path ?? "",
      onclick: () => this.open(index),
    }));
    this.section.querySelector(".tabs").append(...this.tabs);
    for (const button of this.section.querySelectorAll("[data-step]")) {
      button.onclick = () => this.goToLit(Number(button.dataset.step));
    }
    this.scroller.onscroll = () => this.draw();
    this.scroller.onkeydown = (event) => this.press(event);
    this.rows.onclick = ({ target }) => {
      const row = target.closest(".row[data-origin]");
      if (row && getSelection().isCollapsed) this.chooseRow(Number(row.dataset.index));
    };
    new ResizeObserver(() => this.draw()).observe(this.scroller);
    this.open(first);
  }

  get rowsInView() {
    return Math.floor(this.scroller.clientHeight / ROW_HEIGHT);
  }

  open(index) {
    this.listing = this.listings[index] ?? { name: "", lines: [], origins: [] };
    const { name, lines, numbers, origins, shares = {} } = this.listing;
    this.tabs.forEach((tab, each) => { tab.ariaSelected = each === index; });
    const tab = this.tabs[index];
    tab?.parentNode.scrollTo(tab.offsetLeft + (tab.offsetWidth - tab.parentNode.clientWidth) / 2, 0);
    this.rows.classList.toggle("timed", Object.values(shares).some(Boolean));
    this.scroller.ariaLabel = name;
    const digits = String(numbers?.at(-1) ?? lines.length).length;
    const longest = lines.reduce((most, line) => Math.max(most, line.length), 0);
    this.rows.style.setProperty("--digits", digits);
    this.rows.style.height = `${lines.length * ROW_HEIGHT}px`;
    this.rows.style.width = `${digits + longest + 10}ch`;
    this.cursor = -1;
    this.scrollTo(this.bestLitRow() ?? origins.findIndex(Boolean));
    this.relight();
  }

  /** Shows what a choice made elsewhere has lit. */
  reveal() {
    const hasLit = ({ origins }) => origins.some((origin) => lit[origin]);
    const other = this.listings.findIndex(hasLit);
    if (hasLit(this.listing)) this.scrollTo(this.bestLitRow());
    else if (this.id === "source" && other >= 0) this.open(other);
  }

  /** Where the view would hold most of the choice. A kernel counts for more than its launch. */
  bestLitRow() {
    const { origins, host: [begin, end] = [0, 0] } = this.listing;
    const weight = (row) => (lit[origins[row]] ?? 0) * (row >= begin && row < end ? 0.01 : 1);
    const length = Math.max(this.rowsInView - 4, 1);
    let best, most = 0, sum = 0;
    for (let row = origins.length - 1; row >= 0; row--) {
      sum += weight(row) - weight(row + length);
      if (weight(row) && sum > most - 1e-6) [best, most] = [row, sum];
    }
    return best;
  }

  scrollTo(row) {
    this.scroller.scrollTo(0, (row - 3) * ROW_HEIGHT);
    this.draw();
  }

  /** Goes to the nearest lit row that is out of view, round the end if need be. */
  goToLit(step) {
    const { origins } = this.listing;
    const top = Math.floor(this.scroller.scrollTop / ROW_HEIGHT);
    const start = step > 0 ? top + this.rowsInView : top - 1 + origins.length;
    for (let count = 0; count < origins.length; count++) {
      const row = (start + origins.length + step * count) % origins.length;
      if (lit[origins[row]]) return this.scrollTo(step > 0 ? row : row - this.rowsInView + 7);
    }
  }

  chooseRow(row) {
    this.cursor = row;
    choose("lines", data.origins[this.listing.origins[row]].lines, this);
  }

  press(event) {
    const step = { ArrowDown: 1, ArrowUp: -1, n: 1, p: -1 }[event.key];
    if (!step || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    if (!event.key.startsWith("Arrow")) return this.goToLit(step);
    const { origins } = this.listing;
    const top = Math.ceil(this.scroller.scrollTop / ROW_HEIGHT);
    const isInView = (row) => row >= top && row < top + this.rowsInView;
    let row = isInView(this.cursor) ? this.cursor + step : top;
    while (origins[row] === 0) row += step;
    if (!origins[row]) return;
    this.chooseRow(row);
    if (!isInView(row)) this.scrollTo(step > 0 ? row - this.rowsInView + 7 : row);
  }

  relight() {
    this.listings.forEach(({ origins }, index) => {
      this.tabs[index].classList.toggle("has-lit", origins.some((origin) => lit[origin]));
    });
    const { origins } = this.listing;
    const places = new Set();
    origins.forEach((origin, row) => {
      if (lit[origin]) places.add(Math.floor(row * MARKS / origins.length));
    });
    this.section.classList.toggle("has-lit", places.size > 0 && origins.length > this.rowsInView);
    this.section.querySelector(".marks").replaceChildren(
      ...[...places].map((place) => create("i", { style: `top: ${place * 100 / MARKS}%` })));
    this.drawn = null;
    this.draw();
  }

  draw() {
    const { lines, numbers, origins, shares } = this.listing;
    const first = Math.max(Math.floor(this.scroller.scrollTop / ROW_HEIGHT / 50 - 1) * 50, 0);
    const end = first + this.rowsInView + 150;
    // Rows that stay keep any text that is selected in them.
    if (this.drawn === (this.drawn = `${first} ${end}`)) return;
    this.rows.style.paddingTop = `${first * ROW_HEIGHT}px`;
    this.rows.replaceChildren(...lines.slice(first, end).map((text, offset) => {
      const index = first + offset, origin = origins[index];
      const row = create("div", { className: "row", id: `${this.id}-${index}`, role: "option" });
      Object.assign(row.dataset, { index, number: numbers?.[index] ?? index + 1 });
      if (origin) row.dataset.origin = origin;
      const share = shares?.[row.dataset.number];
      if (share) {
        row.dataset.share = share;
        row.style.setProperty("--part", share);
      }
      row.ariaSelected = row.classList.toggle("lit", lit[origin] > 0);
      row.classList.toggle("cursor", index === this.cursor);
      row.append(...coloured(text, this.pattern));
      return row;
    }));
    this.scroller.setAttribute("aria-activedescendant", `${this.id}-${this.cursor}`);
  }
}

const panes = [
  new Pane("source", data.files, PYTHON, 0),
  new Pane("stages", data.stages, IR, data.stages.findIndex(({ name }) => name === "kernels")),
];
const table = document.querySelector("#kernels .scroller");
const graph = document.querySelector("#graph .scroller");
const status = document.getElementById("status");

const sourceLines = new Map(data.files.flatMap(({ name, numbers, origins, shares }) =>
  origins.map((origin, row) => [origin, { name: `${name}:${numbers[row]}`, share: shares[numbers[row]] }])));

function listed(names) {
  return names.slice(0, 6).join(", ") + (names.length > 6 ? ` and ${names.length - 6} more` : "");
}

function describe(kind, chosen) {
  if (chosen.length === 0) return HINT;
  if (kind === "kernels") {
    const lines = [...sourceLines].filter(([origin]) => lit[origin]).map(([, { name }]) => name);
    return `${data.kernels[chosen[0]]} comes from ${listed(lines) || "no line of the source"}.`;
  }
  const kernels = new Set(chosen.flatMap((line) => data.origins[line].kernels));
  const names = [...kernels].map((kernel) => data.kernels[kernel]);
  const fate = listed(names) || "no kernel: it is a view or a constant, is unused, or is done elsewhere";
  const lines = chosen.map((line) => sourceLines.get(line));
  const share = lines.length === 1 && lines[0].share;
  const cost = share ? ` Launches that hold its work take ${share} of the time.` : "";
  return `${listed(lines.map(({ name }) => name))} became ${fate}.${cost}`;
}

function centre(scroller, element) {
  if (!element) return;
  const outer = scroller.getBoundingClientRect(), inner = element.getBoundingClientRect();
  const offset = (start, size, margin) => {
    const distance = inner[start] - outer[start], room = outer[size] - inner[size];
    return distance >= margin && distance <= room ? 0 : distance - Math.max(room / 2, margin);
  };
  scroller.scrollBy(scroller === table ? 0 : offset("left", "width", 0), offset("top", "height", 28));
}

/** `kind` is "lines" or "kernels". The pane in which the choice was made does not move. */
function choose(kind, chosen, place) {
  const wanted = new Set(chosen);
  lit = data.origins.map((origin) => {
    const members = kind === "lines" ? [...origin.lines, ...origin.callers] : origin.kernels;
    return members.some((each) => wanted.has(each)) ? 1 / (origin[kind].length || 1) : 0;
  });
  for (const scroller of [table, graph]) {
    for (const element of scroller.querySelectorAll("[data-origin]")) {
      element.classList.toggle("lit", lit[element.dataset.origin] > 0);
    }
    if (scroller === place) continue;
    centre(scroller, scroller.querySelector(".lit"));
    if (kind === "lines") centre(scroller, scroller.querySelector(".op.lit"));
  }
  for (const pane of panes) {
    if (pane !== place && chosen.length) pane.reveal();
    pane.relight();
  }
  status.textContent = describe(kind, chosen);
  status.classList.toggle("chosen", chosen.length > 0);
}

for (const scroller of [table, graph]) {
  const kernels = [...scroller.querySelectorAll(".kernel")];
  let current = -1;
  const chooseKernel = (index) => {
    current = index;
    choose("kernels", data.origins[kernels[index].dataset.origin].kernels, scroller);
  };
  scroller.onclick = ({ target }) => {
    const op = target.closest(".op"), kernel = target.closest(".kernel");
    const lines = op ? data.origins[op.dataset.origin].lines : [];
    if (lines.length) choose("lines", lines, scroller);
    else if (kernel) chooseKernel(kernels.indexOf(kernel));
  };
  scroller.onkeydown = (event) => {
    const next = current + { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!kernels[next]) return;
    event.preventDefault();
    chooseKernel(next);
    centre(scroller, kernels[next]);
  };
}

const picture = graph.querySelector("svg");
const whole = picture.viewBox.baseVal;
let scale = 1;
function zoom(factor) {
  const middle = (start, length) => (start + length / 2) * factor - length / 2;
  const left = middle(graph.scrollLeft, graph.clientWidth), top = graph.scrollTop * factor;
  scale *= factor;
  Object.assign(picture.style, {
    width: `${whole.width * scale}px`,
    height: `${whole.height * scale}px`,
  });
  graph.scrollTo(left, top);
}
for (const button of document.querySelectorAll("[data-zoom]")) {
  button.onclick = () => zoom(Number(button.dataset.zoom));
}
zoom(Math.min(Math.max((graph.clientWidth - 16) / whole.width, 0.8), 1));
centre(graph, graph.querySelector(".kernel"));

const wideners = document.querySelectorAll("[data-widen]");
for (const button of wideners) {
  button.onclick = () => {
    for (const each of wideners) each.ariaPressed = each === button && each.ariaPressed !== "true";
  };
}

document.onkeydown = ({ key }) => {
  if (key === "Escape") choose("lines", []);
};
choose("lines", []);
