// Steps through a story (see story.py). What is shown depends only on the sweep and the step's number,
// so any step can be reached from any other. Strings enter the page as text nodes, never as markup.

const byId = (id) => document.getElementById(id);
const story = JSON.parse(byId("story").textContent);
const rows = story.rows;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.flat(Infinity));
  return element;
}

// ---- Notation

const nameOf = (i) => rows[i].name || "…";
const derivativeWord = (sweep) => (sweep.mode === "reverse" ? "adjoint" : "tangent");
const isNumber = (text) => /^[-−+]?([\d.]+(e[-−+]?\d+)?|inf|nan)$/i.test(text);
const operand = (text) => (/^[-−]|^[^[(].*[-−+]/.test(text) && !/^[\d.]+e.\d+$/.test(text) ? `(${text})` : text);
const joined = (items, separator) => items.flatMap((item, k) => (k ? [separator, item] : [item]));
const value = (text) => make("span", "value", text);
const local = (text) => make("span", "local", text);
const derivative = (text) => make("span", "derivative", text);
const partial = (i, edge) => `∂${nameOf(i)}/∂${nameOf(edge.parent)}`;

// The adjoint of v is v with a bar, and its tangent is v with a dot.
function marked(sweep, name) {
  const word = derivativeWord(sweep);
  return make("var", `derivative ${word}`, make("span", "spoken", `${word} of `), name);
}

const sentence = (phase, ...words) => make("p", "", make("strong", "phase", phase), " ", words);
const notes = (sentences = []) => sentences.map((text) => make("p", "note", text));
const aside = (text) => make("small", "", text);
// A narrow screen breaks an equation between its pieces.
const equation = (...pieces) =>
  make("div", "equation", joined(pieces.filter(Boolean).map((piece) => make("span", "piece", piece)), " "));
const sideBySide = (items) => equation(...items.map((item) => make("span", "beside", item)));

function definition(i) {
  const row = rows[i];
  if (row.kind === "branch") return [row.formula, row.value ? [" is ", value(row.value)] : []];
  if (row.kind === "fold") return row.formula;
  return joined([row.name, row.formula, row.value && value(row.value)].filter(Boolean), " = ");
}

function localDerivative(i, edge) {
  return [...new Set([partial(i, edge), edge.formula, edge.value])].filter(Boolean).join(" = ");
}

// The chain rule along edge k of row i: in symbols, with the local formula, in numbers, and multiplied out.
function chainRule(sweep, i, k) {
  const edge = rows[i].edges[k];
  const from = sweep.mode === "reverse" ? i : edge.parent;
  const [symbol, incoming] = [() => marked(sweep, nameOf(from)), sweep.totals[from]];
  const product = derivative(sweep.terms[i][k].product);
  if (rows[i].kind === "fold") return [product, aside("through the folded operations")];
  const times = (a, b) => (sweep.mode === "reverse" ? [a, " × ", b] : [b, " × ", a]);
  const formula = operand(edge.formula);
  // Between arrays a product may also be summed or spread to fit, and a linear map is no product at all.
  const plain = isNumber(incoming) && isNumber(edge.value) && isNumber(product.textContent);
  return [
    times(symbol(), local(partial(i, edge))),
    edge.formula && edge.formula !== edge.value && ["= ", times(symbol(), local(formula))],
    edge.value && incoming && ["= ", times(derivative(operand(incoming)), local(operand(edge.value)))],
    [plain ? "= " : "→ ", product],
  ];
}

function productLine(sweep, i, k, isFirst) {
  const to = sweep.mode === "reverse" ? rows[i].edges[k].parent : i;
  const [first, ...rest] = chainRule(sweep, i, k);
  return equation([marked(sweep, nameOf(to)), isFirst ? " = " : " += ", first], ...rest);
}

function sumLine(sweep, to, addends, total) {
  const sum = joined(addends.map((text, k) => derivative(k ? operand(text) : text)), " + ");
  return equation([marked(sweep, nameOf(to)), " ="], sum, ["= ", derivative(total)], aside("paths join, so add"));
}

function whichOperand(i, k) {
  const twins = rows[i].edges.flatMap((edge, j) => (edge.parent === rows[i].edges[k].parent ? [j] : []));
  return twins.length > 1 ? ` (use ${twins.indexOf(k) + 1} of ${twins.length})` : "";
}

// ---- Steps
// A step has a `caption`, the last row `reached` by the values, the `row` and the `edges` that it is about,
// and the derivatives that it `sets`, each as [row, text, whether it is final].

const indices = rows.map((_, i) => i);
const inputs = indices.filter((i) => rows[i].kind === "input");
const computed = indices.slice((inputs.at(-1) ?? -1) + 1); // a fold before these holds inputs
const liveEdges = (sweep, i) => rows[i].edges.flatMap((_, k) => (sweep.terms[i]?.[k] ? [k] : []));
const seedsOf = (sweep) => Object.entries(sweep.seeds).map(([i, text]) => [Number(i), text]);
const seedLine = (sweep) =>
  sideBySide(seedsOf(sweep).map(([i, text]) => [marked(sweep, nameOf(i)), " = ", derivative(text)]));
const meaning = (sweep) => [marked(sweep, "v"), " = ", sweep.title.replace("·", "v")];

function valueStep(i) {
  const row = rows[i];
  const words = {
    operation: "Compute the value, and note how it responds to each operand.",
    branch: "The program looks at a value here. No derivative passes through.",
    fold: "These operations ran like the rest, and are folded to save room.",
  };
  const locals = row.edges.filter((edge) => edge.formula || edge.value);
  const caption = () => [
    sentence("Values", words[row.kind]),
    equation(definition(i)),
    locals.length ? sideBySide(locals.map((edge) => local(localDerivative(i, edge)))) : [],
    notes(row.notes),
  ];
  return { reached: i, row: i, edges: row.edges.map((_, k) => k), caption };
}

function resultStep(sweep) {
  const words = sweep.mode === "reverse"
    ? "One pass backward gave the derivative for every input."
    : "One pass forward gave the derivative from one input. Each other input takes a pass of its own.";
  const caption = () => [
    sentence("Result", words),
    sideBySide(sweep.results.map(([name, text]) => [name, " = ", derivative(text)])),
    notes([...new Set(inputs.flatMap((i) => [...rows[i].notes, ...(sweep.notes[i] ?? [])]))]),
    notes(story.remarks),
  ];
  const ends = sweep.mode === "reverse" ? inputs : indices.filter((i) => rows[i].is_output);
  const sets = sweep.totals.map((text, i) => [i, text, true]);
  return { reached: rows.length, involved: ends, differentiating: true, sets, caption };
}

function backwardSteps(sweep) {
  // Each adjoint is final once the earliest edge that feeds it has been taken.
  const awaited = rows.map(() => 0);
  for (const i of indices) for (const k of liveEdges(sweep, i)) awaited[rows[i].edges[k].parent]++;
  const sums = { ...sweep.seeds };
  const steps = [{
    involved: seedsOf(sweep).map(([i]) => i),
    sets: seedsOf(sweep).map(([i, text]) => [i, text, !awaited[i]]),
    caption: () => [
      sentence("Adjoints", "Now go backward. The adjoint ", meaning(sweep),
        " says how the result responds to v. Start at the result."),
      seedLine(sweep),
    ],
  }];
  for (const i of [...computed].reverse()) {
    const settled = [i, sweep.totals[i], true];
    const live = liveEdges(sweep, i);
    if (!live.length && (sweep.totals[i] || sweep.notes[i] || rows[i].kind === "fold")) {
      const words = rows[i].kind === "fold" ? "Go back through the folded operations." : "Nothing goes on from here.";
      const caption = () => [sentence("Adjoints", words), equation(definition(i)), notes(sweep.notes[i])];
      steps.push({ row: i, sets: [settled], caption });
    }
    for (const k of live) {
      const [to, term] = [rows[i].edges[k].parent, sweep.terms[i][k]];
      // The terms that reach a fold, or a row of several values, need not belong to one sum.
      const before = rows[to].kind !== "fold" && !rows[to].value.startsWith("(") && sums[to];
      const isFirst = !sums[to] && rows[to].kind !== "fold";
      sums[to] = term.total;
      const from = rows[i].kind === "fold" ? "the folded operations" : `${rows[i].name} = ${rows[i].formula}`;
      const target = rows[to].name || "the folded operations";
      const caption = () => [
        sentence("Adjoints", `Chain rule, from ${from} back to ${target}${whichOperand(i, k)}.`),
        productLine(sweep, i, k, isFirst),
        before && term.total ? sumLine(sweep, to, [before, term.product], term.total) : [],
        notes([...rows[i].notes, ...(sweep.notes[i] ?? [])]),
      ];
      steps.push({ row: i, edges: [k], carried: [k], sets: [settled, [to, term.total, !--awaited[to]]], caption });
    }
  }
  return steps.map((step) => ({ ...step, reached: rows.length, differentiating: true }));
}

function tangentStep(sweep, i) {
  const live = liveEdges(sweep, i);
  const step = { ...valueStep(i), sets: [[i, sweep.totals[i], true]] };
  if (rows[i].kind === "branch") return step;
  const products = live.map((k) => sweep.terms[i][k].product);
  const caption = () => [
    sentence("Value and tangent", make("span", "equation", definition(i))),
    live.map((k, n) => productLine(sweep, i, k, !n)),
    live.length > 1 && sweep.totals[i] ? sumLine(sweep, i, products, sweep.totals[i]) : [],
    live.length || rows[i].kind === "fold" ? [] : equation(
      [marked(sweep, nameOf(i)), " = ", derivative(sweep.totals[i] || "0")],
      !sweep.totals[i] && aside("no tangent reaches its operands")),
    notes([...rows[i].notes, ...(sweep.notes[i] ?? [])]),
  ];
  return { ...step, edges: live.length ? live : step.edges, carried: live, differentiating: true, caption };
}

function stepsOf(sweep) {
  const opening = (words, ...more) => ({
    reached: inputs.at(-1) ?? -1,
    involved: inputs,
    caption: () => [sentence("Inputs", words), sideBySide(inputs.map(definition)), more.map((part) => part())],
  });
  const remarks = () => notes(story.remarks);
  if (sweep.failure) {
    const failure = () => make("p", "failure", `There is no ${sweep.mode} pass. ${sweep.failure}`);
    const end = { reached: rows.length, caption: () => [sentence("Result", value(story.value)), failure()] };
    return [opening("Only the values can be shown.", failure), ...computed.map(valueStep), end];
  }
  if (sweep.mode === "reverse") {
    const start = opening("First the values, then back for the derivatives. Press Next or the → key.", remarks);
    return [start, ...computed.map(valueStep), ...backwardSteps(sweep), resultStep(sweep)];
  }
  const words = ["Each value v travels with its tangent ", meaning(sweep), ". Press Next or the → key."];
  const start = opening(words, () => seedLine(sweep), remarks);
  start.sets = inputs.map((i) => [i, sweep.totals[i], true]);
  return [start, ...computed.map((i) => tangentStep(sweep, i)), resultStep(sweep)];
}

// ---- The three panes

const sourceLines = new Map();
story.listings.forEach((listing, n) => {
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
if (!story.listings.length) byId("source").append(make("p", "", "The source is not available."));

const tableRows = rows.map((row, i) => {
  const flag = make("span", "flag", " ⚑");
  const first = make("td", "", make("div", "", [row.name, row.formula].filter(Boolean).join(" = "), flag));
  const locals = row.edges.filter((edge) => edge.formula || edge.value);
  const element = make("tr", row.kind, first);
  if (row.kind === "fold") first.colSpan = 4;
  else {
    element.append(
      make("td", "value", make("div", "", row.value)),
      make("td", "local", locals.map((edge) => make("div", "", localDerivative(i, edge)))),
      make("td", "derivative"));
  }
  element.dataset.row = i;
  return element;
});
byId("rows").append(...tableRows);

const svg = byId("graph").querySelector("svg");
const nodes = [];
for (const node of svg.querySelectorAll(".node")) nodes[node.dataset.row] = node;
const edges = [...svg.querySelectorAll(".edge")];

// A graph is shown whole if its text stays legible. Otherwise it scrolls, unless the reader asks for the whole.
function sizeGraph() {
  const [pane, box] = [byId("graph"), svg.viewBox.baseVal];
  const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
  const unit = rem / parseFloat(getComputedStyle(svg.querySelector("text") ?? svg).fontSize);
  const fitting = Math.min((pane.offsetWidth - 4) / box.width, (pane.offsetHeight - 4) / box.height);
  const fits = fitting >= 0.72 * unit;
  const whole = byId("fit").getAttribute("aria-pressed") === "true";
  const scrolling = Math.max(0.8 * unit, Math.min(0.9 * unit, (pane.offsetWidth - 16) / box.width));
  const scale = fits || whole ? Math.min(fitting, 1.25 * unit) : scrolling;
  byId("fit").hidden = fits;
  svg.style.width = `${box.width * scale}px`;
  svg.style.height = `${box.height * scale}px`;
}

// Brings the elements into the pane's view, or the first alone if they do not fit. The page itself stays put.
function reveal(pane, elements, covered = 0) {
  const boxes = elements.filter(Boolean).map((element) => element.getBoundingClientRect());
  if (!boxes.length) return;
  const view = pane.getBoundingClientRect();
  const shift = (low, high, start, room) => {
    let [from, to] = [Math.min(...boxes.map((box) => box[low])), Math.max(...boxes.map((box) => box[high]))];
    if (to - from > room) [from, to] = [boxes[0][low], Math.min(boxes[0][high], boxes[0][low] + room)];
    return from >= start && to <= start + room ? 0 : (from + to - room) / 2 - start;
  };
  pane.scrollTop += shift("top", "bottom", view.top + covered, pane.clientHeight - covered);
  if (pane.id === "graph") pane.scrollLeft += shift("left", "right", view.left, pane.clientWidth);
}

// ---- Showing a step

// A story may hold one mode only, and each sweep keeps its own place.
const tours = story.sweeps.map((sweep) => ({ sweep, steps: stepsOf(sweep), at: 0 }));
const toursOf = (mode) => tours.filter(({ sweep }) => sweep.mode === mode);
const chosen = { reverse: toursOf("reverse")[0], forward: toursOf("forward")[0] };
let tour = chosen[story.mode] ?? tours[0];

function show(at) {
  const { sweep, steps } = tour;
  tour.at = at = Math.max(0, Math.min(at, steps.length - 1));
  const step = steps[at];
  const [known, carried] = [[], new Set()];
  for (const past of steps.slice(0, at + 1)) {
    for (const [i, text, final] of past.sets ?? []) known[i] = { text, final };
    for (const k of past.carried ?? []) carried.add(`${past.row}:${k}`);
  }
  const involved = step.involved ?? (step.edges ?? []).map((k) => rows[step.row].edges[k].parent);

  for (const i of indices) {
    for (const element of [tableRows[i], nodes[i]]) {
      element?.classList.toggle("waiting", i > step.reached);
      element?.classList.toggle("current", i === step.row);
      element?.classList.toggle("involved", involved.includes(i));
    }
    const { text = "", final = false } = known[i] ?? {};
    const shown = text && !final ? `${text} + …` : text || (final && rows[i].name ? "0" : "");
    tableRows[i].cells[3]?.replaceChildren(make("div", final ? "" : "unfinished", shown));
    const label = nodes[i]?.querySelector("text.derivative");
    if (label) label.textContent = shown.length > 14 ? `${shown.slice(0, 13)}…` : shown;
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
  caption.replaceChildren(...step.caption().flat(Infinity));
  caption.classList.remove("crowded");
  caption.classList.toggle("crowded", caption.scrollHeight > caption.clientHeight);
  caption.scrollTop = 0;

  Object.assign(byId("slider"), { max: steps.length - 1, value: at });
  byId("counter").textContent = `Step ${at + 1} of ${steps.length}`;
  byId("slider").setAttribute("aria-valuetext", byId("counter").textContent);
  for (const id of ["first", "back"]) byId(id).setAttribute("aria-disabled", at === 0);
  for (const id of ["next", "last"]) byId(id).setAttribute("aria-disabled", at === steps.length - 1);

  const focus = step.row === undefined ? involved : [step.row, ...involved];
  reveal(byId("source"), [line]);
  reveal(byId("graph"), focus.map((i) => nodes[i]));
  reveal(byId("table"), focus.map((i) => tableRows[i]), byId("derivative-heading").offsetHeight);
}

function choose(next) {
  const { sweep } = (tour = chosen[next.sweep.mode] = next);
  for (const mode of ["reverse", "forward"]) byId(mode).setAttribute("aria-pressed", mode === sweep.mode);
  for (const other of toursOf("forward")) other.button.setAttribute("aria-pressed", other === tour);
  byId("sweeps").hidden = sweep.mode !== "forward";
  byId("derivative-heading").textContent = sweep.mode === "reverse" ? "Adjoint" : "Tangent";
  // Room for the widest sum, so that the panes hold still as the column fills.
  const widest = Math.max(0, ...tour.steps.flatMap((step) =>
    (step.sets ?? []).map(([, text = "", final]) => text.length + (final ? 0 : 4))));
  byId("table").style.setProperty("--derivative-width", `${Math.min(widest, 16)}ch`);
  tableRows.forEach((element, i) => {
    const flag = element.querySelector(".flag");
    flag.title = [...rows[i].notes, ...(sweep.notes[i] ?? [])].join(" ");
    flag.hidden = !flag.title;
  });
  sizeGraph();
  show(tour.at);
}

// ---- Controls

const moves = {
  first: () => show(0),
  back: () => show(tour.at - 1),
  next: () => show(tour.at + 1),
  last: () => show(Infinity),
};
for (const [id, move] of Object.entries(moves)) byId(id).onclick = move;
byId("slider").oninput = (event) => show(Number(event.target.value));

// A presenter's remote control sends PageUp and PageDown.
const keys = { Home: "first", ArrowLeft: "back", PageUp: "back", ArrowRight: "next", PageDown: "next", End: "last" };
document.onkeydown = (event) => {
  if (!keys[event.key] || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  moves[keys[event.key]]();
};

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
for (const other of toursOf("forward")) {
  other.button = make("button", "", other.sweep.title);
  other.button.onclick = () => choose(other);
  byId("sweeps").append(other.button);
}

byId("fit").onclick = () => {
  byId("fit").setAttribute("aria-pressed", byId("fit").getAttribute("aria-pressed") !== "true");
  choose(tour);
};

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  byId("theme").setAttribute("aria-pressed", dark);
}
const system = matchMedia("(prefers-color-scheme: dark)");
system.onchange = () => setTheme(system.matches);
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
setTheme(system.matches);

byId("title").append(" = ", value(story.value));
byId("title").title = byId("title").textContent;
window.onresize = () => choose(tour);
choose(tour);
