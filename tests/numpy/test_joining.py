"""Joining, splitting and repeating: values, derivatives, views and errors are NumPy's."""

from tests.numpy.cases import check_case, check_refusal, table


@table("""
    np.concatenate([v, w, [1, 2], v]) | np.concatenate((m, m[:, :1]), -1) | np.concatenate(t, axis=1)
    np.concatenate([m, s, v], None) | np.concatenate([h, 2.0], None) | np.concatenate([e, z])
    np.concatenate([h, v]) | np.concatenate([v, w], dtype=complex) | np.concatenate([v], casting="no")
    y = np.zeros_like(m); np.concatenate([v[:1], w], out=y[1]); y
    np.stack([v, h, np.arange(4)]) | np.stack([m, 2 * m], -1) | np.stack([s, v[0], 1.0]) | np.stack(t, 1)
    np.stack([e, e], 1) | np.stack([h, h], dtype=float) | y = np.zeros_like(m); np.stack([v, v, v], out=y); y
    np.hstack([s, v, 1.0]) | np.hstack([m, m]) | np.hstack([h], dtype=float) | np.vstack([v, m])
    np.vstack([s, s]) | np.dstack([v, v]) | np.dstack([m, t[0]]) | np.column_stack([w, m])
    np.column_stack([s, 1.0]) | np.append(m, s) | np.append(m, [v], 0) | np.append(h, 1.0) | np.append([], v)
    np.unstack(t, axis=-2) | np.unstack(v) | np.split(m, 2, -1) | np.split(v, [1, 3, 9]) | np.split(e, 2)
    np.split(v, np.array([3, 1])) | np.array_split(v, 3) | np.array_split(w, 5) | np.array_split(v, [])
    np.hsplit(v, 2) | np.hsplit(t, [1]) | np.vsplit(m, 3) | np.dsplit(t, 2)
    np.tile(v, 2) | np.tile(v, (2, 1, 2)) | np.tile(t, (2, 1)) | np.tile(s, 3) | np.tile(s, ())
    np.tile(m, 0) | np.tile(e, (2, 2)) | np.repeat(m, 2) | np.repeat(t, [2], -2) | np.repeat(m, [2, 0, 1], 0)
    np.repeat(s, 3) | np.repeat(v, 0) | np.repeat(e, 2, 1) | np.repeat(h, np.array([1, 2, 0, 1]))
    np.repeat(s, 2, 0)
""")
def test_values_and_derivatives(case):
    check_case(case)


@table("""
    np.split(y, 2, 1)[1] | np.array_split(y, 2)[0] | np.unstack(y)[1] | np.concatenate([y]) | np.stack([y], 1)
    np.tile(y, 1) | np.repeat(y, 1, 0) | np.append(y, []) | np.column_stack([y[0]])
""")
def test_memory_is_shared_just_where_numpy_shares_it(case):
    check_case(f"y = 1.0 * m; y[0] += 1; r = {case}; r[-1] *= r[0]; y[1] *= 3; y, r")


@table("""
    np.concatenate([v, m]) | np.concatenate([s, s]) | np.concatenate([v, v], 1) | np.concatenate([m, m.T])
    np.concatenate([v, v], dtype=int) | np.concatenate([v, h], casting="no")
    np.concatenate([v], out=1.0 * w) | np.concatenate([v], out=1.0 * v, dtype=float) | np.stack([v, w])
    np.stack([v], 2) | np.vstack([v, w]) | np.append(m, v, 0) | np.split(v, 3) | np.array_split(v, 0)
    np.split(v, 2, 1) | np.hsplit(s, 1) | np.vsplit(v, 2) | np.dsplit(m, 2) | np.unstack(s) | np.tile(v, -1)
    np.tile(v, 1.5) | np.repeat(v, -1) | np.repeat(v, [1, 2]) | np.repeat(v, 2, 1)
    np.repeat(v, [[1, 1], [1, 1]])
""")
def test_refusals(case):
    check_refusal(case)
