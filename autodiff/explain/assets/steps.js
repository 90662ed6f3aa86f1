// Turns each sweep of a trace (see evaluation_trace.py) into steps, and words their captions. page.js follows this file.

const rows = trace.rows;

// ---- Notation

const nameOf = (i) => rows[i].name || "…";
const derivativeWord = (sweep) => (sweep.mode === "reverse" ? "adjoint" : "tangent");
const isNumber = (text) => /^[-−+]?([\d.]+(e[-−+]?\d+)?|inf|nan)$/i.test(text);
// Brackets go round whatever has a sign or a space outside brackets of its own.
const isCompound = (text) => /[-+ ]/.test(text.replace(/\de[-+]|\([^()]*\)|\[.*\]/g, ""));
const operand = (text) => (isCompound(text) ? `(${text})` : text);
const joined = (items, separator) => items.flatMap((item, k) => (k ? [separator, item] : [item]));
const value = (text) => make("span", "value", text);
const local = (text) => make("span", "local", text);
const derivative = (text) => make("span", "derivative", text);
const partial = (i, edge) => `∂${nameOf(i)}/∂${edge.operand || nameOf(edge.parent)}`;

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
  if (!edge.value && (!edge.formula || edge.formula.includes("·"))) {
    // The local derivative is a linear map, and a dot in its formula marks where the operand goes.
    const map = local(edge.formula ? `(${edge.formula})` : partial(i, edge));
    const how = sweep.mode === "reverse" ? [map, ", transposed,"] : map;
    const given = incoming && aside(["(", symbol(), " is ", incoming, ")"]);
    return [how, ["applied to ", symbol()], ["= ", product], given];
  }
  const times = (a, b) => (sweep.mode === "reverse" ? [a, " × ", b] : [b, " × ", a]);
  const formula = edge.formula.includes("·") ? "" : operand(edge.formula);
  // Between arrays a product may also be summed or spread to fit, so an arrow stands for the equals sign.
  const plain = isNumber(incoming) && isNumber(edge.value) && isNumber(product.textContent);
  return [
    times(symbol(), local(partial(i, edge))),
    formula && !(incoming && edge.formula === edge.value) && ["= ", times(symbol(), local(formula))],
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
  const left = [marked(sweep, nameOf(to)), " ="];
  return equation(left, sum, ["= ", derivative(total)], aside("paths join, so add"));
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
const notesOn = (sweep, i) => [...rows[i].notes, ...(sweep.notes[i] ?? [])];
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
  const named = (name, text) => (text.startsWith(`${name} `) ? text : `${name}: ${text}`);
  const words = sweep.mode === "reverse"
    ? "One pass backward gave the derivative for every input."
    : "One pass forward gave the derivative from one input. Each other input takes a pass of its own.";
  const caption = () => [
    sentence("Result", words),
    sideBySide(sweep.results.map(([name, text]) => [name, " = ", derivative(text)])),
    inputs.map((i) => notes(notesOn(sweep, i).map((text) => named(rows[i].name, text)))),
    notes(trace.remarks),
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
      sentence("Adjoints", "Now go backward from the result, to find ", meaning(sweep),
        " for each value v: how the result responds to it."),
      seedsOf(sweep).length ? seedLine(sweep) : notes(["No recorded operation leads to the result."]),
    ],
  }];
  for (const i of [...computed].reverse()) {
    const settled = [i, sweep.totals[i], true];
    const live = liveEdges(sweep, i);
    if (!live.length && (sweep.totals[i] || sweep.notes[i] || rows[i].kind === "fold")) {
      const words = rows[i].kind === "fold" ? "Go back through the fold." : "No derivative goes further.";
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
        notes(notesOn(sweep, i)),
      ];
      const isFinal = !--awaited[to];
      const sets = [settled, [to, isFinal ? sweep.totals[to] : term.total, isFinal]];
      steps.push({ row: i, edges: [k], carried: [k], sets, caption });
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
    sentence("Value and tangent", make("code", "piece", definition(i))),
    live.map((k, n) => productLine(sweep, i, k, !n)),
    live.length > 1 && sweep.totals[i] ? sumLine(sweep, i, products, sweep.totals[i]) : [],
    live.length || rows[i].kind === "fold" ? [] : equation(
      [marked(sweep, nameOf(i)), " = ", derivative(sweep.totals[i] || "0")],
      !sweep.totals[i] && aside("no tangent reaches its operands")),
    notes(notesOn(sweep, i)),
  ];
  return { ...step, edges: live.length ? live : step.edges, carried: live, differentiating: true, caption };
}

function stepsOf(sweep) {
  const opening = (words, ...more) => ({
    reached: inputs.at(-1) ?? -1,
    involved: inputs,
    caption: () => [sentence("Inputs", words), sideBySide(inputs.map(definition)), more.map((f) => f())],
  });
  const remarks = () => notes(trace.remarks);
  if (sweep.failure) {
    const failure = () => make("p", "failure", `There is no ${sweep.mode} pass. ${sweep.failure}`);
    const caption = () => [sentence("Result", value(trace.value)), failure()];
    const end = { reached: rows.length, caption };
    return [opening("Only the values can be shown.", failure), ...computed.map(valueStep), end];
  }
  if (sweep.mode === "reverse") {
    const start = opening("First the values, then back for the derivatives. Press Next or →.", remarks);
    return [start, ...computed.map(valueStep), ...backwardSteps(sweep), resultStep(sweep)];
  }
  const words = ["Each value v travels with a tangent, ", meaning(sweep), ". Press Next or →."];
  const start = opening(words, () => seedLine(sweep), remarks);
  start.sets = inputs.map((i) => [i, sweep.totals[i], true]);
  return [start, ...computed.map((i) => tangentStep(sweep, i)), resultStep(sweep)];
}
