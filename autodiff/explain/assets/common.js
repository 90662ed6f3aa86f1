// What both step-through pages share. Strings enter a page as text nodes, never as markup.

const byId = (id) => document.getElementById(id);
const trace = JSON.parse(byId("trace").textContent);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.flat(Infinity));
  return element;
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

// ---- Moving between steps

function showPosition(at, count) {
  Object.assign(byId("slider"), { max: count - 1, value: at });
  byId("counter").textContent = `Step ${at + 1} of ${count}`;
  byId("slider").setAttribute("aria-valuetext", byId("counter").textContent);
  for (const id of ["first", "back"]) byId(id).setAttribute("aria-disabled", at === 0);
  for (const id of ["next", "last"]) byId(id).setAttribute("aria-disabled", at === count - 1);
}

function bindMoves(go, position) {
  const moves = {
    first: () => go(0),
    back: () => go(position() - 1),
    next: () => go(position() + 1),
    last: () => go(Infinity),
  };
  for (const [id, move] of Object.entries(moves)) byId(id).onclick = move;
  byId("slider").oninput = (event) => go(Number(event.target.value));
  // A presenter's remote control sends PageUp and PageDown.
  const keys = {
    Home: "first", ArrowLeft: "back", PageUp: "back", ArrowRight: "next", PageDown: "next", End: "last",
  };
  document.onkeydown = (event) => {
    if (!keys[event.key] || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    if (event.target.id === "answer") return;
    event.preventDefault();
    moves[keys[event.key]]();
  };
}

// ---- Asking for an answer

const isQuiz = () => byId("quiz").getAttribute("aria-pressed") === "true";
byId("quiz").onclick = () => byId("quiz").setAttribute("aria-pressed", !isQuiz());

// The numbers in text such as "[[1, -2.5e3], [1/4, 0]]", or null if it holds anything else.
function numbersIn(text) {
  const words = text.replaceAll("−", "-").replace(/\s*\/\s*/g, "/").split(/[\s,;×[\]()]+/).filter(Boolean);
  const numbers = words.map((word) => word.split("/").map((part) => (part ? Number(part) : NaN)))
    .map(([top, bottom = 1, ...more]) => (more.length ? NaN : top / bottom));
  return numbers.every(Number.isFinite) ? numbers : null;
}

// What is wrong with an answer, or "" if nothing is. Three correct digits are enough.
function faultOf(text, expected, isExact) {
  const given = numbersIn(text);
  if (!given?.length) return "Type numbers, such as 0.25 or 1/4. Give a matrix row by row.";
  if (given.length !== expected.length) {
    return `That takes ${expected.length} number${expected.length === 1 ? "" : "s"}, and you gave ${given.length}.`;
  }
  const floor = 1e-3 * Math.max(...expected.map(Math.abs), 1e-9);
  const isClose = (a, b) => (isExact ? a === b : Math.abs(a - b) <= Math.max(6e-3 * Math.abs(b), floor));
  const wrong = expected.flatMap((x, k) => (isClose(given[k], x) ? [] : [k + 1]));
  if (!wrong.length) return "";
  if (expected.every((x, k) => isClose(-given[k], x))) return "Not yet: check the sign.";
  if (expected.length === 1 || isExact) return "Not yet.";
  return `Not yet: ${wrong.length} of ${expected.length} entries are off. The first is entry ${wrong[0]}.`;
}

// A field for an answer. `done` hears "right", or "shown" if the student gives up.
function question(name, expected, hint, done, isExact = false) {
  const input = Object.assign(make("input"), { id: "answer", autocomplete: "off", spellcheck: false });
  const verdict = Object.assign(make("span", "", hint), { id: "verdict" });
  const button = (text, onclick) => Object.assign(make("button", "", text), { type: "button", onclick });
  const finish = (outcome) => {
    done(outcome);
    byId("next").focus({ preventScroll: true });
  };
  const check = () => {
    const fault = faultOf(input.value, expected, isExact);
    if (fault) Object.assign(verdict, { textContent: fault, className: "wrong" });
    else finish("right");
  };
  input.setAttribute("aria-label", "Your answer");
  input.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    check();
  };
  const buttons = [button("Check", check), button("Show", () => finish("shown"))];
  return make("div", "question", make("span", "equation", name, " ="), input, buttons, verdict);
}

// ---- The theme

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  byId("theme").setAttribute("aria-pressed", dark);
}
const system = matchMedia("(prefers-color-scheme: dark)");
system.onchange = () => setTheme(system.matches);
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
setTheme(system.matches);

