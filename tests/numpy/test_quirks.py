"""Each workaround in `autodiff.numpy.quirks` still meets what it relies on in the installed library.

A failure here means that a library has changed its insides. What the workarounds achieve is tested with the
features that they serve.
"""

import dis
import importlib
import inspect
import random
import re
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from decimal import Decimal

import numba
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import integrate, optimize, sparse
from scipy.spatial import distance
from scipy.special import cython_special

import autodiff as ad
from autodiff.core.node import disguises
from autodiff.numpy import quirks

V = np.array([1.0, 2.0, 3.0])
TABLE = pd.DataFrame({"a": V, "b": V})


def frames_called(action):
    """The frames of the Python functions that an action calls."""
    frames = []
    sys.setprofile(lambda frame, event, _: frames.append(frame) if event == "call" else None)
    try:
        action()
    finally:
        sys.setprofile(None)
    return frames


def test_a_module_is_locked_and_marked_while_it_is_imported(tmp_path, monkeypatch):
    source = "from autodiff.numpy.quirks import *\n"
    source += "seen = is_half_imported(__name__), MODULE_LOCKS[__name__]().owner"
    (tmp_path / "being_imported.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert importlib.import_module("being_imported").seen == (True, threading.get_ident())
    assert not quirks.is_half_imported("being_imported")
    del sys.modules["being_imported"]


@pytest.mark.skipif(sys.platform == "win32", reason="no fork")
def test_a_lock_of_another_thread_can_be_freed():
    lock = threading.RLock()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lock.acquire).result()
    assert not lock._is_owned()
    lock._at_fork_reinit()
    assert lock.acquire(blocking=False)


def test_an_option_that_was_not_given_is_unset():
    assert inspect.signature(np.sum).parameters["keepdims"].default is quirks.UNSET


def test_the_method_clip_calls_that_ufunc():
    class Bound:
        def __array_ufunc__(self, ufunc, *args, **kwargs):
            return ufunc

    assert V.clip(Bound(), 2) is quirks.CLIP


@pytest.mark.parametrize(
    ("recognises", "action"),
    [
        (quirks.is_average, lambda: np.mean([1.0])),
        (quirks.is_average, lambda: np.var([1.0])),
        (quirks.is_average, lambda: np.nanmean([1.0])),
        (quirks.is_as_strided, lambda: np.lib.stride_tricks.as_strided(V)),
        (quirks.is_assertion, lambda: np.testing.assert_allclose(V, V)),
        (quirks.splits_matrix, lambda: pd.DataFrame(np.eye(2))),
    ],
)
def test_a_caller_is_recognised(recognises, action):
    assert any(map(recognises, frames_called(action)))


def test_shuffle_swaps_by_indexing_and_has_no_frame():
    class Rows(list):
        def __setitem__(self, index, value):
            seen.append(quirks.is_shuffle(sys._getframe(1), by_name=True))

    seen = []
    np.random.default_rng(0).shuffle(Rows(range(9)))
    assert seen and all(seen)


@pytest.mark.parametrize(
    ("name", "action"),
    [
        ("new_method", lambda: TABLE * 2),
        ("_inplace_method", lambda: TABLE.copy().__imul__(2)),
        ("extract_array", lambda: TABLE.assign(c=V)),
        ("sanitize_array", lambda: TABLE.assign(c=V)),
        ("map_array", lambda: TABLE.a.map(abs)),
        ("maybe_prepare_scalar_for_op", lambda: TABLE.a.mul(2)),
        ("maybe_coerce_values", lambda: TABLE.mul(2)),
        ("_dispatch_frame_op", lambda: TABLE * TABLE.sum()),
        ("dot", lambda: TABLE @ V[:2]),
        ("_isna_array", lambda: TABLE.a.astype(object).sum()),
        ("convert", lambda: pd.DataFrame([{"a": 1.0}])),
        ("comp_method_OBJECT_ARRAY", lambda: TABLE.dtypes == "float64"),
        ("_decide_split_path", lambda: TABLE.copy().loc.__setitem__((0, "a"), 2.0)),
        ("_setitem_with_indexer_split_path", lambda: TABLE.assign(c=1).loc.__setitem__((0, "a"), 2.0)),
        ("column_setitem", lambda: TABLE.assign(c=1).loc.__setitem__((0, "a"), 2.0)),
        ("_setitem_single_block", lambda: TABLE.a.copy().loc.__setitem__(0, 2.0)),
        ("_set_with_engine", lambda: TABLE.a.copy().__setitem__(0, 2.0)),
        ("setitem_inplace", lambda: TABLE.a.copy().__setitem__(0, 2.0)),
        ("_where", lambda: TABLE.copy().__setitem__(TABLE > 1, 2.0)),
        ("as_compatible_data", lambda: xr.DataArray(V)),
        ("from_array", lambda: xr.DataArray(V).sum()),
    ],
)
def test_a_function_that_is_known_by_name_is_still_called(name, action):
    frames = [frame for frame in frames_called(action) if frame.f_code.co_name == name]
    assert frames
    assert name not in disguises or frames[0].f_globals["__name__"].startswith(disguises[name][0])


def test_what_is_shown_to_pandas_is_hidden_from_others():
    seen = []
    ad.grad(lambda x: (seen.extend(hasattr(x, name) for name in quirks.PANDAS_ATTRIBUTES), x[0])[1])(V)
    assert seen and not any(seen)


def test_the_functions_that_go_wrong_on_objects_are_in_python():
    for name in quirks.GOES_WRONG_ON_OBJECTS:
        function = next(
            getattr(module, name) for module in (np, np.linalg, distance) if hasattr(module, name)
        )
        assert inspect.unwrap(function).__code__.co_name == name


@pytest.mark.parametrize(
    ("expected", "search"),
    [
        ("golden", optimize.golden),
        ("brent", optimize.brent),
        ("bounded", lambda f: optimize.fminbound(f, -1, 2)),
        (None, lambda f: optimize.fmin_powell(f, 1.0, disp=False)),
    ],
)
def test_a_scalar_minimiser_ends_with_isnan(expected, search, monkeypatch):
    seen, isnan = set(), np.isnan
    method = lambda search: (quirks.search_arguments(search) or {}).get("method")
    spy = eval(
        "lambda x: (seen.add(method(quirks.scalar_search())), isnan(x))[1]",
        locals() | globals() | {"__name__": "numpy"},
    )
    monkeypatch.setattr(np, "isnan", spy)
    search(lambda x: np.sum(x * x))
    assert expected in seen


def test_odr_calls_its_model_from_that_module():
    with warnings.catch_warnings(action="ignore"):
        odr = pytest.importorskip("scipy.odr")
        fit = odr.ODR(odr.Data(V, V), odr.unilinear, beta0=[1.0, 0.0])
    assert any(map(quirks.cannot_survive_an_error, frames_called(fit.run)))


def store(x):
    np.zeros(1)[0] = x[0]


@pytest.mark.parametrize(
    ("pattern", "action"),
    [
        (quirks.OBJECT_ARRAY_MESSAGES, lambda x: np.isnan(np.asarray(x))),
        (quirks.OBJECT_ARRAY_MESSAGES, lambda x: np.exp(np.array([x[0], 1.0]))),
        (quirks.OBJECT_ARRAY_MESSAGES, lambda x: np.linalg.inv(np.asarray(x[None, :1]))),
        (quirks.COMPILED_CODE_MESSAGES, lambda x: cython_special.gamma(x[0])),
        (quirks.COMPILED_CODE_MESSAGES, lambda x: memoryview(x)),
        (quirks.COMPILED_CODE_MESSAGES, lambda x: sparse.csr_array(np.eye(3)) @ x),
        (quirks.READ_ONLY_MESSAGES, lambda x: np.asarray(x).fill(0)),
        (quirks.DECIMAL_MESSAGES, lambda x: x * Decimal(2)),
        (quirks.INTEGER_MESSAGES, lambda x: range(x[0])),
    ],
)
def test_a_message_is_recognised(pattern, action):
    def f(x):
        with pytest.raises((TypeError, ValueError)) as caught:
            action(x)
        assert re.search(pattern, str(caught.value))
        return x[0]

    ad.grad(f)(V)


def test_numpy_blames_a_sequence_for_our_refusal():
    def f(x):
        with pytest.raises(ValueError) as caught:
            store(x)
        assert quirks.hides_its_cause(caught.value) and type(caught.value.__cause__) is ad.LostDerivativeError
        return x[0]

    ad.grad(f)(V)


def test_a_solve_by_lsoda_is_recognised():
    seen = []
    rate = lambda a, b: (seen.append(quirks.is_within_lsoda()), [0.0])[1]
    integrate.odeint(rate, 1.0, [0, 1])
    integrate.ode(rate).set_integrator("lsoda").set_initial_value(1.0).integrate(1.0)
    assert seen and all(seen) and not quirks.is_within_lsoda()


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_an_executor_tells_its_size(kind):
    with kind(3) as pool:
        assert quirks.count_workers(pool) == 3


def test_cloudpickle_is_the_caller_of_reduce():
    import pickle
    import sys

    import cloudpickle

    class Asker:
        def __reduce__(self):
            return bool, (quirks.is_cloudpickle(sys._getframe(1)),)

    assert [pickle.loads(each.dumps(Asker())) for each in (cloudpickle, pickle)] == [True, False]


def test_numba_shows_the_values_that_it_froze():
    import numba

    scale = 3.0
    compiled = numba.njit(lambda x: scale * x)
    compiled(1.0)
    assert quirks.frozen_values(*compiled.overloads.values()) == [("scale", 3.0)]


def test_errstate_keeps_its_settings_in_a_context_variable():
    before = quirks.ERROR_STATE.get()
    with np.errstate(all="raise"):
        assert quirks.ERROR_STATE.get() is not before
    assert quirks.ERROR_STATE.get() is before


def test_the_global_generators_are_those_behind_the_functions():
    assert quirks.is_global_generator(vars(np.random)["normal"].__self__)
    assert quirks.is_global_generator(random.random.__self__)
    assert not quirks.is_global_generator(random.Random(0))


def test_the_words_of_cache_are_those_that_python_emits():
    first, second = [each for each in dis.get_instructions(lambda x: -x.y) if "LOAD_FAST" not in each.opname][
        1:3
    ]
    assert (first.opname, 2 + 2 * quirks.cache_words(first.opname)) == (
        "LOAD_ATTR",
        second.offset - first.offset,
    )


def test_a_compilation_of_numba_survives_as_bytes():
    compiled, empty = numba.njit("f8(f8)")(lambda x: 2 * x), numba.njit(lambda x: 0.0)
    payload = quirks.dump_compilation(*compiled.overloads.values())
    empty.add_overload(quirks.load_compilation(empty.targetctx, payload))
    assert empty(1.5) == 3.0
