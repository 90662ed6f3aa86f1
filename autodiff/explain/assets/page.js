// Shows the steps that steps.js makes, in the source, the table and the graph. What is shown depends only on
// the sweep and the step's number, so any step can be reached from any other.

// ---- The three panes

const sourceLines = new Map();
trace.listings.forEach((listing, n) => {
  const numbered = new Map(listing.lines.map((text, k) => [listing.first_line + k, text]));
  for (const { place } of rows) {
    if (place?.listing === n && !numbered.has(place.line)) numbered.set(place.line, place.text || "…");
  }
  const heading = make("h3", "", listing.file.split(/[\\/](?=[^\\/<>]+$)/).pop());
  heading.title = listing.file;
  byId("source").append(heading);
  if (!listing.lines.length) byId("source").append(make("p", "", "Its source is not available."));
  for (const [number, text] of [...numbered].sort((a, b) => a[0] - b[0])) {
    const line = make("div", "line", make("span", "number", String(number)), make("code", "", text));
    line.style.setProperty("--hang", `${Math.min(text.search(/\S|$/), 12) + 2}ch`);
    sourceLines.set(`${n}:${number}`, line);
    byId("source").append(line);
  }
});
if (!trace.listings.length) byId("source").append(make("p", "", "The source is not available."));

// Where a local derivative comes to an array, only the caption has room for it.
const brief = (edge) => (edge.formula && edge.value.length > 14 ? { ...edge, value: "" } : edge);
// A cell does not break in the middle of a shape, such as float64[8, 3].
const unbroken = (text) =>
  text.split(/(\w+\[[\d, ]+\]:)/).map((part, k) => (k % 2 ? make("span", "shape", part) : part));
const tableRows = rows.map((row, i) => {
  const flag = make("span", "flag", "\u00a0⚑");
  const first = make("td", "", make("div", "", [row.name, row.formula].filter(Boolean).join(" = "), flag));
  const locals = row.edges.filter((edge) => edge.formula || edge.value);
  const element = make("tr", row.kind, first);
  if (row.kind === "fold") first.colSpan = 4;
  else {
    element.append(
      make("td", "value", make("div", "", unbroken(row.value))),
      make("td", "local", locals.map((edge) => make("div", "", localDerivative(i, brief(edge))))),
      make("td", "derivative", make("div", "")));
  }
  element.dataset.row = i;
  return element;
});
byId("rows").append(...tableRows);

const svg = byId("graph").querySelector("svg");
const nodes = [];
for (const node of svg.querySelectorAll(".node")) nodes[node.dataset.row] = node;
// The characters that fit across each box, at about 0.6 of the font size each.
const fontSize = parseFloat(getComputedStyle(svg).fontSize);
const room = nodes.map((node) =>
  Math.floor((node.querySelector("rect").width.baseVal.value - 8) / (0.61 * fontSize)));
const edges = [...svg.querySelectorAll(".edge")];

// A graph is shown whole if its text stays legible. Otherwise it scrolls, unless the reader asks for the whole.
function sizeGraph() {
  const [pane, box] = [byId("graph"), svg.viewBox.baseVal];
  const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
  const unit = rem / fontSize;
  const fitting = Math.min((pane.offsetWidth - 4) / box.width, (pane.offsetHeight - 4) / box.height);
  const fits = fitting >= 0.72 * unit;
  const whole = byId("fit").getAttribute("aria-pressed") === "true";
  const scrolling = Math.max(0.75 * unit, Math.min(0.85 * unit, (pane.offsetWidth - 16) / box.width));
  const scale = fits || whole ? Math.min(fitting, 1.25 * unit) : scrolling;
  byId("fit").hidden = fits;
  svg.style.width = `${box.width * scale}px`;
  svg.style.height = `${box.height * scale}px`;
}

// ---- Showing a step

// A trace may hold one mode only, and each sweep keeps its own place.
const tours = trace.sweeps.map((sweep) => ({ sweep, steps: stepsOf(sweep), at: 0 }));
const toursOf = (mode) => tours.filter(({ sweep }) => sweep.mode === mode);
const chosen = { reverse: toursOf("reverse")[0], forward: toursOf("forward")[0] };
let tour = chosen[trace.mode] ?? tours[0];

function show(at) {
  const { sweep, steps } = tour;
  tour.at = at = Math.max(0, Math.min(at, steps.length - 1));
  const step = steps[at];
  const [known, carried] = [[], new Set()];
  for (const past of steps.slice(0, at + 1)) {
    for (const [i, text, final] of past.sets ?? []) known[i] = { text, final };
    for (const k of past.carried ?? []) carried.add(`${past.row}:${k}`);
  }
  // In a quiz, the derivative that this step finishes stays hidden until it is answered.
  const [asked, answer] = (isQuiz() && step.row !== undefined && !step.verdict && step.sets?.at(-1)) || [];
  const isAsking = asked !== undefined && known[asked].final && numbersIn(answer)?.length > 0
    && (sweep.mode === "forward" || asked !== step.row);
  if (isAsking) known[asked] = { text: "?", final: true };
  const involved = step.involved ?? (step.edges ?? []).map((k) => rows[step.row].edges[k].parent);

  for (const i of indices) {
    for (const element of [tableRows[i], nodes[i]]) {
      element?.classList.toggle("waiting", i > step.reached);
      element?.classList.toggle("current", i === step.row);
      element?.classList.toggle("involved", involved.includes(i));
    }
    const { text = "", final = false } = known[i] ?? {};
    const shown = text && !final ? `${text}\u00a0+…` : text || (final && rows[i].name ? "0" : "");
    tableRows[i].cells[3]?.firstChild.replaceChildren(make("span", final ? "" : "unfinished", unbroken(shown)));
    const label = nodes[i]?.querySelector("text.derivative");
    if (label) label.textContent = shown.length > room[i] ? `${shown.slice(0, room[i] - 1)}…` : shown;
  }
  for (const edge of edges) {
    const [i, k] = [Number(edge.dataset.row), Number(edge.dataset.edge)];
    edge.classList.toggle("waiting", i > step.reached);
    edge.classList.toggle("carried", carried.has(`${i}:${k}`));
    edge.classList.toggle("current", i === step.row && (step.edges ?? []).includes(k));
  }
  const place = rows[step.row]?.place;
  const line = place && sourceLines.get(`${place.listing}:${place.line}`);
  byId("source").querySelector(".current")?.classList.remove("current");
  line?.classList.add("current");

  const caption = byId("caption");
  document.body.classList.toggle("differentiating", Boolean(step.differentiating));
  const answered = (verdict) => {
    step.verdict = verdict;
    show(at);
  };
  const content = isAsking
    ? [sentence("Your turn", make("code", "piece", definition(step.row))),
      question(marked(sweep, nameOf(asked)), numbersIn(answer), "", answered)]
    : [isQuiz() && step.verdict === "right" ? make("p", "right", "Right.") : [], step.caption()];
  caption.replaceChildren(...content.flat(Infinity));
  caption.classList.remove("crowded");
  caption.classList.toggle("crowded", caption.scrollHeight > caption.clientHeight);
  caption.scrollTop = 0;

  showPosition(at, steps.length);

  const focus = step.row === undefined ? involved : [step.row, ...involved];
  reveal(byId("source"), [line]);
  reveal(byId("graph"), focus.map((i) => nodes[i]));
  reveal(byId("table"), focus.map((i) => tableRows[i]), byId("derivative-heading").offsetHeight);
}

function choose(next) {
  const { sweep } = (tour = chosen[next.sweep.mode] = next);
  for (const mode of ["reverse", "forward"]) byId(mode).setAttribute("aria-pressed", mode === sweep.mode);
  byId("sweeps").hidden = sweep.mode !== "forward";
  byId("derivative-heading").textContent = sweep.mode === "reverse" ? "Adjoint" : "Tangent";
  tableRows.forEach((element, i) => {
    const flag = element.querySelector(".flag");
    flag.title = notesOn(sweep, i).join(" ");
    flag.hidden = !flag.title;
    element.cells[3]?.firstChild.setAttribute("data-room", sweep.totals[i] ?? "");
  });
  sizeGraph();
  show(tour.at);
}

// ---- Controls

bindMoves(show, () => tour.at);
byId("quiz").addEventListener("click", () => show(tour.at));

// A click on a row or a node goes to the next step that is about it.
document.querySelector("main").onclick = (event) => {
  const row = event.target.closest("tr[data-row], .node")?.dataset.row;
  if (row === undefined || String(getSelection())) return;
  const about = tour.steps.flatMap((step, at) => (step.row === Number(row) ? [at] : []));
  show(about.find((at) => at > tour.at) ?? about[0] ?? 0);
};

for (const mode of ["reverse", "forward"]) {
  byId(mode).hidden = !chosen[mode];
  byId(mode).onclick = () => choose(chosen[mode]);
}
byId("sweeps").append(...toursOf("forward").map(({ sweep }) => make("option", "", sweep.title)));
byId("sweeps").onchange = (event) => choose(toursOf("forward")[event.target.selectedIndex]);

byId("fit").onclick = () => {
  byId("fit").setAttribute("aria-pressed", byId("fit").getAttribute("aria-pressed") !== "true");
  choose(tour);
};


byId("title").append(value(` = ${trace.value}`));
window.onresize = () => choose(tour);
choose(tour);
