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


def read_text(content, folder, name="x.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_value(str(folder / name))


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-2\n3,0.004\n",
        "\ufeff1.5;-2\r\n3;4e-3\r\n",
        "a\tb\n1.5\t-2\n\n3\t.004",
        "# saved by NumPy\n  1.5   -2\n  3.0    4.0D-03\n",
        'Run 7, the start; final\n\n"a","b"\n"1.5","\u22122",\n,,\n3, 0.004,\n',
        "sep=;\nStart 2024;;\n;1.5;-2\n;3;0.004\n",
        "größe,höhe\r1.5,-2\r3,0.004".encode("cp1252"),
        ",0,1\n0,1.5,-2\n1,3,0.004\n",
        "name,a,b\nfirst,1.5,-2\nsecond,3,0.004\n",
        "[[1.5, -2], [3, 4e-3]]",
    ],
)
def test_a_table_as_people_save_it(content, tmp_path):
    assert_array_equal(read_text(content, tmp_path), np.array([[1.5, -2], [3, 0.004]]), strict=True)


@pytest.mark.parametrize("content", ["1.5,2", "x\n1.5\n2\n", "Point 3 of 9\n1.5\n\n2", "a,b\n1.5,2", "1.5 2"])
def test_one_row_or_column_is_a_vector(content, tmp_path):
    assert_array_equal(read_text(content, tmp_path), np.array([1.5, 2]), strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *[(text, "decimal comma") for text in ("1,5;2,5", "x\n1,5\n2\n", '"1,5","2,5"', "1,5\t2", "1,5 2,5")],
        ("a,b\n1,5,2,5", "decimal comma"),
        ("1,234.5\n2,000.1", "thousands"),
        ("0,1\n1.5,2.5\n", "header that numbers"),
        ("1.5,2\n3\n", "line 2 has 1 numbers"),
        ("1.5,,2\n", "empty"),
        ("1.5x\n2\n", "line 1: '1.5x' is not a number"),
        ("NA\n2\n", "not a number"),
        ("#DIV/0!\n2\n", "not a number"),
        ("1.5\n__import__('os')\n", "not a number"),
        ("1.5\nnan\n", "not finite"),
        ("a,b\n", "no rows of numbers"),
        ("1.5,2".encode("utf-16"), "UTF-16"),
    ],
)
def test_refused_tables(content, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        read_text(content, tmp_path)


def test_json(tmp_path):
    point = read_text('\ufeff{"w": [[1, 2.5]], "layer": {"b": 3}}', tmp_path, "x.json")
    assert_array_equal(point["w"], np.array([[1, 2.5]]), strict=True)
    assert point["layer"] == {"b": 3.0}
    for content in (
        "[1, true]",
        '["1"]',
        "[[1], [2, 3]]",
        "[]",
        "{}",
        "[NaN]",
        "[1,",
        '{"a": 1, "a": 2}',
        "[" * 10**5,
    ):
        with pytest.raises(UsageError, match=r"x\.json"):
            read_text(content, tmp_path, "x.json")


@pytest.mark.parametrize(("name", "start"), [("x.csv", b"1"), ("x.json", b"["), ("x.npy", b"\x93NUMPY")])
def test_a_file_past_the_limit_is_not_read(name, start, tmp_path):
    with open(tmp_path / name, "wb") as file:
        file.write(start)
        file.truncate(501 * 10**6)
    with pytest.raises(UsageError, match="too large: the limit is 50 MB"):
        read_value(file.name)


def test_the_limit_counts_an_archive_as_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("autodiff.cli.values.MOST_ARRAY_BYTES", 10**4)
    np.savez_compressed(tmp_path / "x.npz", np.zeros(10**4))
    with pytest.raises(UsageError, match="too large"):
        read_value(str(tmp_path / "x.npz"))
