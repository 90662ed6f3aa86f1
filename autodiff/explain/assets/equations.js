// Steps through the lines that equations/page.py describes. A step is a line that is not within a closed fold.

const WORDS = { bar: "adjoint", dot: "tangent" };

// A piece is plain text, or a name with the mark that it bears.
const written = (pieces) => pieces.map((piece) => (typeof piece === "string" ? piece : make(
  "var", `derivative ${WORDS[piece.mark]}`, make("span", "spoken", `${WORDS[piece.mark]} of `), piece.name)));
const isHidden = (line) => isQuiz() && line.question && !line.verdict;
const equationOf = (line) => [written(line.left), isHidden(line) ? "?" : written(line.right)];

function build(lines, parent) {
  const givens = make("div", "givens");
  parent.append(...(lines[0]?.kind === "given" ? [givens] : []));
  for (const line of lines) {
    line.code = make("code");
    line.element = make("div", `line ${line.kind}`, line.code, line.notes.length ? make("span", "flag", "⚑") : [],
      make("small", "", line.shape));
    if (line.kind !== "heading") line.element.onclick = () => show(steps().indexOf(line));
    (line.kind === "given" ? givens : parent).append(line.element);
    if (!line.inside.length) continue;
    line.box = make("div", "inside");
    build(line.inside, line.box);
    parent.append(line.box);
    if (line.kind === "heading") continue;
    line.button = Object.assign(make("button"), { type: "button" });
    line.button.onclick = () => opened.delete(line.group) || opened.add(line.group);
    line.code.after(line.button);
  }
  return parent;
}

// A fold opens among the values and the derivatives together.
const opened = new Set();
const isOpen = (line) => line.kind === "heading" || opened.has(line.group);
const visible = (lines) => lines.flatMap((line) => [line, ...(isOpen(line) ? visible(line.inside) : [])]);
const allLines = () => visible([...trace.values, ...pass.lines]);
// An open fold sums up the lines within it, so it comes after them.
const inOrder = (lines) => lines.flatMap((line) => [
  ...(isOpen(line) ? inOrder(line.inside) : []), ...(line.kind === "heading" ? [] : [line])]);
const [opening, closing] = [{ notes: [] }, { notes: [] }];
const steps = () => [opening, ...inOrder([...trace.values, ...pass.lines]), closing];

build(trace.values, byId("values"));
for (const each of Object.values(trace.passes)) each.element = build(each.lines, make("div"));
let [pass, current] = [trace.passes[trace.mode], opening];

function tile(index) {
  const { name, shape, rows, isDerivative } = trace.tiles[index];
  const cells = rows.map((row) => make("tr", "", (row.length ? row : [""]).map((text) => make("td", "", text))));
  return make("div", `tile ${isDerivative ? "derivative" : ""}`, written(name), make("small", "", shape),
    make("table", shape ? "array" : "", cells));
}

function captionOf(line) {
  const notes = (texts) => texts.map((text) => make("p", "note", text));
  const tiles = (indices) => make("div", "tiles", indices.map(tile));
  if (line === opening) {
    const words = isQuiz() ? "Step through the values, and then find each derivative yourself."
      : "Press Next or →, or click a line, to see its numbers.";
    return [make("p", "", words, " ", pass.legend), notes(pass.remarks)];
  }
  if (line === closing) {
    const open = inOrder(pass.lines).filter(isHidden).length;
    return open ? make("p", "", `Questions still open: ${open}.`) : [make("p", "", pass.conclusion), tiles(pass.results)];
  }
  if (isHidden(line)) {
    const { name, numbers, hint, isExact, uses } = line.question;
    const open = inOrder(pass.lines).filter(isHidden).map((other) => other.tiles[0]);
    const isKnown = (index) => !open.includes(index);
    const answered = (verdict) => {
      line.verdict = verdict;
      show(steps().indexOf(line));
    };
    return [question(written(name), numbers, hint, answered, isExact), tiles(uses.filter(isKnown))];
  }
  const praise = isQuiz() && line.verdict === "right" ? make("span", "right", "Right. ") : [];
  const formula = make("span", "equation", equationOf(line));
  return [make("p", "", praise, formula, make("span", "source", line.source)), tiles(line.tiles), notes(line.notes)];
}

// Makes the text of a pane smaller, down to a limit, until it needs no scrolling.
function fit(pane, smallest) {
  for (let size = 1; size >= smallest; size -= 0.04) {
    pane.style.fontSize = `${size}rem`;
    if (pane.scrollHeight <= pane.clientHeight && pane.scrollWidth <= pane.clientWidth) break;
  }
}

const svg = byId("graph").querySelector("svg");
const nodes = [...svg.querySelectorAll(".node")];
for (const node of nodes) {
  node.onclick = () => {
    const about = steps().flatMap((line, at) => (line.node === Number(node.dataset.row) ? [at] : []));
    show(about.find((at) => at > steps().indexOf(current)) ?? about[0] ?? 0);
  };
}

function sizeGraph() {
  const [pane, box] = [byId("graph"), svg.viewBox.baseVal];
  const unit = parseFloat(getComputedStyle(document.documentElement).fontSize) / 14;
  const fitting = Math.min((pane.offsetWidth - 12) / box.width, (pane.offsetHeight - 6) / box.height);
  const scale = Math.max(0.55 * unit, Math.min(fitting, 1.1 * unit));
  Object.assign(svg.style, { width: `${box.width * scale}px`, height: `${box.height * scale}px` });
}

function show(at) {
  const all = steps();
  at = Math.max(0, Math.min(at, all.length - 1));
  current = all[at];
  const later = new Set(at ? all.slice(at + 1) : []);
  for (const line of allLines()) {
    line.code.replaceChildren(...(line.kind === "given" ? written(line.left) : equationOf(line).flat()));
    line.element.classList.toggle("current", line === current);
    line.element.classList.toggle("waiting", later.has(line));
    if (line.box) line.box.hidden = !isOpen(line);
    if (line.button) line.button.textContent = isOpen(line) ? "Close" : "Open";
    if (line.isPiece) line.element.hidden = isQuiz() && inOrder(pass.lines).some(isHidden);
  }
  for (const node of nodes) {
    node.classList.toggle("current", Number(node.dataset.row) === current.node);
    node.classList.toggle("involved", Boolean(current.uses?.includes(Number(node.dataset.row))));
  }
  document.body.classList.toggle("differentiating", byId("derivatives").contains(current.element ?? null));
  const isSpoiler = current.isPiece && current.element.hidden;
  byId("caption").replaceChildren(...[isSpoiler ? "A step of the working." : captionOf(current)].flat(Infinity));
  for (const id of ["values", "derivatives", "caption"]) fit(byId(id), 0.7);
  showPosition(at, all.length);
  if (current.element) reveal(current.element.closest(".scroller"), [current.element]);
  reveal(byId("graph"), [nodes[current.node]]);
}

function choose(mode) {
  pass = trace.passes[mode];
  for (const other of ["reverse", "forward"]) byId(other).setAttribute("aria-pressed", other === mode);
  byId("heading").textContent = pass.heading;
  byId("derivatives").replaceChildren(pass.element);
  sizeGraph();
  show(steps().indexOf(current));
}

bindMoves(show, () => steps().indexOf(current));
for (const mode of ["reverse", "forward"]) byId(mode).onclick = () => choose(mode);
byId("quiz").setAttribute("aria-pressed", trace.isQuiz);
byId("quiz").addEventListener("click", () => show(steps().indexOf(current)));
window.onresize = () => choose(pass.mode);
choose(trace.mode);
