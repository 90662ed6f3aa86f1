"""What ``--at`` reads from files and typed numbers, and what it refuses."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from autodiff.cli.errors import UsageError
from autodiff.cli.values import read_value

TYPED = {
    "1.5": 1.5,
    "-2": -2.0,
    "1e-7": 1e-7,
    "1.E+3": 1000.0,
    "+.5": 0.5,
    "1,2,3": [1.0, 2.0, 3.0],
    "(1,\u00a0-2)": [1.0, -2.0],
    "[4]": [4.0],
    "[[1,2], [3,4]]": [[1.0, 2.0], [3.0, 4.0]],
    "1+2j": 1 + 2j,
    "1.j": 1j,
    "(1 - 2e-1j)": 1 - 0.2j,
    "[1,2j]": [1, 2j],
    "\u22121e\u22123": -1e-3,
    "\u20132": -2.0,
    "１．５，２": [1.5, 2.0],
}


@pytest.mark.parametrize("word", TYPED)
def test_typed_numbers(word):
    assert_array_equal(read_value(word), np.array(TYPED[word]), strict=True)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        *[
            (word, "Cannot read")
            for word in ("1,", "1 2", "1;2", "[1,2", "1+2", "10²", "2(3j)", "print(1,2)")
        ],
        *[(word, "no numbers") for word in ("", "[]")],
        *[(word, "not finite") for word in ("nan", "1,-inf", "1e999")],
        *[(word, "ambiguous") for word in ("1,000", "1,(2.5)")],
        ("[[1,2],[3]]", "differ in length"),
        (r"C:\data\x.npy", "does not exist"),
    ],
)
def test_refused_words(word, message):
    with pytest.raises(UsageError, match=message):
        read_value(word)


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "f4", "c16", "i4"])
def test_a_file_keeps_its_precision(dtype, tmp_path):
    np.save(tmp_path / "x.npy", np.array([[1, 2], [3, 4]], dtype, order="F"))
    expected = np.array([[1, 2], [3, 4]], dtype.lstrip("<>"))
    assert_array_equal(read_value(str(tmp_path / "x.npy")), expected, strict=True)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: None, "is empty"),
        (lambda file: file.write(b"1,2,3\n"), "not a .npy"),
        (lambda file: pickle.dump(np.ones(2), file), "not a .npy"),
        (lambda file: np.save(file, {"w": 1.0}), "pickled"),
        (lambda file: np.savez(file, w={"w": 1.0}), "pickled"),
        (lambda file: np.save(file, ["a"]), "not an array of numbers"),
        (lambda file: np.save(file, []), "empty array"),
        (np.savez, "no arrays"),
    ],
)
def test_refused_files(write, message, tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        write(file)
    with pytest.raises(UsageError, match=message):
        read_value(file.name)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_file_cut_short_anywhere(save, tmp_path):
    path = tmp_path / "x.npy"
    with path.open("wb") as file:
        save(file, np.ones(3))
    whole = path.read_bytes()
    for length in range(6, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(UsageError, match="damaged"):
            read_value(str(path))
