"""What random programs are made of: templates of statements, and the words that fill their fields.

`a`, `b` and `c` hold arrays of floats, `s` and `t` scalars, `m` truths and `k` indices. `z` is an array of
any dtype and `h` a Python float, neither differentiated. A comparison is always with an odd number,
so that rounding never decides a branch.
"""

FIELDS = {
    **dict.fromkeys("abcd", ("a", "b", "c")),
    **dict.fromkeys("st", ("s", "t")),
    "op": "+ - * + *".split(),
    "than": ["> 0.137", "< 0.291", ">= -0.413", "<= 0.719"],
    "logic": "& | ^".split(),
    "smooth": "sin cos tanh square negative arcsinh arctan".split(),
    "f": "sin cos tanh exp expm1 square negative positive abs conj real imag copy sinc".split(),
    "of_positive": "log log2 log1p sqrt cbrt reciprocal arccosh".split(),
    "step": "floor sign rint".split(),
    "g": "maximum minimum add subtract multiply logaddexp fmax".split(),
    "ufunc": "add subtract multiply".split(),
    "reduce": "sum sum sum mean max min prod var".split(),
    "axis": ["0", "-1", "0", "-1", "1", "None", "(0, -1)"],
    "one_axis": ["0", "-1"],
    "dtype": "single float float complex".split(),
    "number": "0 1 -1 2 0.5 -0.25 1.0 1.5 True single(2) np.float64(0.75) np.int64(2) 0.5j h h".split(),
    "turns": "2 3 4".split(),
    "truth": ["True", "False"],
    "order": ["'C'", "'F'"],
    "pad": ["'constant'", "'edge'", "'wrap'", "'reflect'"],
    "custom": "cube wave swell".split(),
    "wrap": ["ad.jit", "ad.checkpoint"],
    "mode": ["'auto'", "'forward'", "'reverse'"],
    "method": ["'forward'", "'double_backward'"],
}
PARTS = ": : 1: :-1 ::-1 ::2 1::2 -2::-2 0 -1 1 None ... 2:2 :1".split()
FANCY = [
    *("k", "k", "..., k", "k, k", "k, 1:", "k[:, None], k", "k[0]", "0, k", "k, None", "k, ..., 0"),
    *("[0, 0, -1]", "[1, 0]", ":, [1, 1]", "[[0], [1]], [0, -1]"),
]
# The bodies of inner functions of `u`, which close over the program's variables. All are analytic in `u`.
BODIES = [
    *("np.{smooth}(u) * {c}", "u * u * {t}", "np.sin(u * {c}) + u", "u[::-1] * u {op} {c}", "u @ {c}"),
    *("np.sum(u * {c}) * u", "np.where(np.real({c}) {than}, u * u, {t})", "{custom}(u) * {t}"),
    *("np.cumsum(u * {t}) ** 2", "doubled_head(u * {c}) * u", "u[k] ** 2 * {t}", "{c} * {t} + u"),
    *("{wrap}(lambda w: np.sin(w * u) * {t})({c})", "ad.vmap(lambda w: w * w * {t})(u)"),
]

STATEMENTS = {
    "arithmetic": [
        *["{a} = {b} {op} {c}", "{a} = {b}[{i}] {op} {c}[{j}]", "{a} = np.{f}({b})"] * 2,
        *("{a} = {b} {op} {c} {op} {d}", "{a} = {b} {op} {s}", "{a} = np.{g}({b}, {c})", "{a} = {b} ** 2"),
        *("{a} = {b} / (2 + abs({c}) ** 2)", "{a} = np.{of_positive}(1.5 + abs({b}))", "{a} = x {op} {b}"),
        *("{a} = (1.5 + np.sin({b}.real)) ** np.cos({c})", "{a} = {b} * np.{step}({c}.real + 0.137)"),
        *("{a} = np.hypot({b}, 2 + np.cos({c}))", "{a} = np.arctan2({b}, 2 + np.cos({c}))"),
        *("{a} = np.clip({b}, -0.413, 0.719)", "{a} = {b}[..., None] {op} {c}", "{a} = ({b} + 0.137) % 0.77"),
        "{a} = {b}[2:] - {b}[:-2] * {b}[1:-1]",
    ],
    "dtypes": [
        *("{a} = {b} {op} {number}", "{a} = {number} {op} {b}", "{a} = {b}.astype({dtype})", "{a} = {b} / 4"),
        *("{a} = {b} {op} z", "{a} = z[{i}] {op} {b}", "{a} = {b} * m", "{a} = {b} {op} k[0]", "{a} {op}= z"),
        *("{a} = {b} + 1j * {c}", "{a} = ({b} * {c}.conj()).real", "{a} = {b} {op} table({b}.shape)"),
        *("m = {b}.real {than}", "m = m {logic} ({b}.real {than})", "{a} = {b} * np.mean(m)", "m = ~m"),
        *("{a} = {b} * ({c}.real * 2 + 0.137).astype(int)", "{a} = np.fft.fft({b}) / 4", "{a} = {b} {op} p"),
    ],
    "scalars": [
        *("{s} = {t} {op} {s}", "{s} {op}= {t}", "{s} = np.{f}({t})", "{s} = np.{g}(s, t)", "{s} = p * {t}"),
        *(
            "{s} = {t} {op} {number}",
            "{s} = {number} {op} {t}",
            "{s} = {t} / (2 + abs({s}))",
            "{s} = {t} ** 2",
        ),
        *("{s} = {s} * {b}[{element}] + {t}", "{s} += {b}[{element}] * {b}[{element}]", "{s} = {b}.flat[1]"),
        *("{b}[{element}] = s * t", "{b}[{element}] {op}= {s}", "{a} = anp.array([s, t, {number}])"),
        *("{a} = np.stack([s * t, {s}, np.sin({t})])", "{s} = np.{reduce}({b})"),
    ],
    "views": [
        *["{a} = {b}[{i}]"] * 4,
        *("{a} = {b}.T", "{a} = np.swapaxes({b}, 0, -1)", "{a} = {b}", "{a} = x", "{a} = {b}.reshape(-1)"),
        *("{a} = {b}.ravel({order})", "{a} = {b}.reshape({b}.shape[::-1])", "{a} = {b}.copy({order})"),
        *("{a} = np.broadcast_to({b}, (2, *{b}.shape))", "{a} = np.flip({b}, {axis})", "{a} = {b}.real"),
        *("{a} = np.squeeze({b})", "{a} = np.diagonal({b})", "{a}, {b} = np.array_split({c}, 2, {one_axis})"),
        *("{a} = np.moveaxis({b}, 0, -1)", "{a} = np.atleast_2d({b})"),
    ],
    "writes": [
        *["{a}[{i}] = {b}[{j}]", "{a}[{i}] {op}= {b}[{j}]", "{a}[{i}] = {a}[{j}]", "{a} {op}= {b}"] * 2,
        *("{a}[{i}] += {a}[{j}]", "{a}[{i}] = {number}", "{a}[{i}] {op}= {s}", "{a}[...] = {a}.T"),
        *("{a} = anp.zeros({b}.shape); {a}[{i}] = {b}[{j}]", "{a} = np.ones_like({b}); {a}[{i}] *= {s}"),
        *("view = {a}[{i}]; view {op}= {s}", "view = {a}.T; view[{i}] = {b}[{j}]", "{a}.flat[1] = {s}"),
        *("view = {a}.reshape(-1); view[::2] *= {s}", "{a} = {b}[{i}]; {b} *= {s}", "{a}.imag = {b}.real"),
        *(
            "np.{ufunc}({b}, {c}, out={a})",
            "np.{smooth}({b}, out={a}, where=m)",
            "np.fill_diagonal({a}, {s})",
        ),
        *("np.copyto({a}, -{b}, where=m)", "doubled_head({a})"),
    ],
    "fancy indices": [
        *["{a} = {b}[{fancy}]", "{a}[{fancy}] = {b}[{i}]", "{a}[{fancy}] {op}= {s}"] * 2,
        *("{a}[{fancy}] = {b}[{fancy}]", "{a} = np.take({b}, k, {one_axis})"),
        *("{a}[{a}.real {than}] = {s}", "{a}[m] = {number}", "{a}[m] *= {s}", "{s} = np.sum({b}[m] ** 2)"),
        "{a}[:0] = 0; np.add.at({a}, k, {b}[k])",  # `at` alone would write to a read-only array
        *("k = k[::-1]", "k = (k + 1) % 2", "k = k.copy(); {a} = {b}[k] * {s}; k[0] = 1 - abs(k[0])"),
        *("k = np.where(x.real.ravel()[:3] {than}, 1, -1)", "{a} = {b}[np.argsort(y.real)]"),
    ],
    "reductions": [
        *["{a} = np.{reduce}({b}, axis={axis}, keepdims={truth})"] * 3,
        *("{a} = {b} - np.{reduce}({b} * {c}, axis={axis}, keepdims=True)", "{a} = np.cumsum({b}, {axis})"),
        *("{a} = np.cumprod(np.cos({b}), {one_axis})", "{a} = np.sort({b}.real, {one_axis})"),
        *("{s} = np.linalg.norm({b} + 0.137)", "{a} = np.sum({b}, {axis}, where=m)", "{a} = np.trace({b})"),
    ],
    "products": [
        *("{a} = {b} @ {c}", "{a} = {b}.T @ {b}", "{a} = {b} @ {c}[{i}]", "{a} = np.dot({b}, {c}.T)"),
        *("{a} = np.outer({b}[0], {c})", "{s} = np.vdot({b}, {c})", "{a} = np.tensordot({b}, {c}, (-1, -1))"),
        *("{a} = np.einsum('...i,...i->...', {b}, {c})", "{a} = np.einsum('ij,kj->ki', {b}, {c})"),
        *("{a} = {b} @ z.T", "{a} = np.linalg.solve({b} @ {b}.conj().T + np.eye(len({b})), {b})"),
    ],
    "joins": [
        *("{a} = np.concatenate([{b}, {c}[{i}]], {axis})", "{a} = np.stack([{b}, {c}], {one_axis})"),
        *("{a} = np.roll({b}, {turns}, {axis})", "{a} = np.repeat({b}, 2, {one_axis})", "{a} = np.tril({b})"),
        *("{a} = np.pad({b}, 1, {pad})", "{a} = np.diff({b}, axis={one_axis})", "{a} = np.tile({b}, 2)"),
        *("{a} = np.where(m, {b}, {c})", "{a} = np.where({b}.real {than}, {number}, {c})"),
    ],
    "branches": [
        *(
            "{a} = {b} * {s} if np.sum({c}).real {than} else np.sin({b})",
            "if {s}.real {than}: {a}[{i}] *= {t}",
        ),
        *("{s} = s * t if {t}.real {than} else s - t", "if np.any(m): {a} = {a} * {t}"),
        *("while abs({s}) > 0.291: {s} = {s} * 0.4", "{s} = max(s.real, t.real + 0.137)"),
        "{s} = [s, t, s * t][int(abs({t}) + 0.137) % 3]",
    ],
    "loops": [
        "for n in range({turns}): {a} = {a} * 0.5 + np.{smooth}({b})",
        "for n in range({turns}): {a}, {b} = {b} - {a} * 0.5, {a}",
        "for n in range({turns}): {a} = np.roll({a}, 1, 0) - {a} * 0.5; {b} = {b} + np.mean({a}, {axis})",
        "for n in range({turns}): {a}[{i}] += {a}[{j}] * 0.5",
        "for n in range({turns}): {a}[n % len({a})] = {a}[n % 2] * 0.5 + {b}[n % len({b})]",
        "for n in range(1, min(5, {a}.shape[-1])): {a}[..., n] = {a}[..., n - 1] * 0.5 - {a}[..., n]",
        "for row in {b}[:3]: {a} = {a} * 0.5 + np.{reduce}(row * {s})",
        "for row in {b}[:3]: row *= {s}",
        "for value in {b}.ravel()[:4]: s, t = t * 0.5 + value, np.sin(s) - t",
        "for n in range({turns}): {s} = {s} * 0.5 + {t} if {s}.real {than} else {s} * {t} + n",
    ],
    "custom rules": [
        *("{a} = {custom}({b})", "{s} = {custom}({t})", "{a} = {custom}({b}[{i}]) {op} {c}"),
        *("{a} = scaled({b}, {s}, by=0.5)", "{a}, {b} = turned({{'first': {c}, 'second': {c} * {s}}})"),
    ],
    "nested transforms": [
        *["{a} = ad.grad(lambda u: np.sum({body}))({b})", "{a} = {wrap}(lambda u: {body})({b})"] * 2,
        *("{a} = ad.vmap(lambda u: {body})({b})", "{s} = ad.grad(lambda u: np.sum({body}))({s})"),
        "{a} = ad.jvp(lambda u: {body}, ({b},), (np.cos({b}),), method={method})[1]",
        "{a} = ad.vmap(lambda u: {body}, -1, -1)({b})",
        "{a} = ad.jacobian(lambda u: {body}, mode={mode})({b})",
        "{a} = ad.checkpointed_loop(lambda u, n: np.sin({body}), {b} * 1, {turns}, 2)",
        "{a} = ad.vmap(ad.grad(lambda u: np.sum({body})))({b})",
        "{a} = ad.grad({wrap}(lambda u: np.sum({body})))({b})",
        "{a} = {wrap}(ad.grad(lambda u: np.sum({body})))({b})",
        "{a}, {s} = {wrap}(lambda d: (d['u'] * d['w'][0], np.sum(d['u'])))({{'u': {b}, 'w': [{t}]}})",
    ],
}
