"""Reading one value of a point: a NumPy, text or JSON file, or typed numbers. None can run code."""

import inspect
import json
import os
import re
import unicodedata
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from autodiff.cli.errors import UsageError
from autodiff.cli.text_files import read_json, read_table
from autodiff.cli.tokens import DASHES
from autodiff.core.errors import described

MOST_TEXT_BYTES, MOST_ARRAY_BYTES = 50 * 10**6, 500 * 10**6
_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")  # how .npy and .npz files begin
_DASHES = str.maketrans(dict.fromkeys(DASHES, "-"))
_FORMS = (
    "Give a .npy, .npz, .csv, .txt or .json file, "
    "or numbers such as 1.5, 1,2,3, [[1,2],[3,4]] or 1+2j, quoted if spaced."
)


def is_annotated_int(parameter: inspect.Parameter) -> bool:
    """Whether a parameter asks for whole numbers, which are then held fixed."""
    return parameter.annotation in (int, "int")


def read_value(word: str, whole: bool = False) -> Any:
    """An array, a scalar, or a dict of them. Numbers in text are floats, unless asked for `whole`."""
    word = word.strip()
    is_file = re.search(r"\.[a-z]{2}\w*$|[/\\]", word, re.IGNORECASE) or (
        word[:1].isalpha() and os.path.isfile(word)
    )
    value = _read_file(word) if is_file else _parse_numbers(word)[()]
    return as_whole(value) if whole else value


def as_whole(value: Any) -> Any:
    """Floats as integers, if they are whole."""
    if isinstance(value, dict) or value.dtype.kind != "f" or np.any(value != np.rint(value)):
        return value
    return value.astype(int) if value.ndim else int(value)


def _parse_numbers(word: str) -> np.ndarray:
    # Digits are left to float(), since normalising them would turn 10² into 102.
    text = "".join(c if c.isdigit() else unicodedata.normalize("NFKC", c) for c in word).translate(_DASHES)
    if re.search(r"\d,0\d", text):
        raise UsageError(f"'{word}' is ambiguous. Commas part entries: write 1000 or 1.05 for one number.")
    if re.search(r"\([^,()jJ]+\)", text):
        raise UsageError(f"'{word}' is ambiguous. For a number in parentheses, write 2, -2 or [2].")
    numbers: list[complex] = []

    def numbered(match: re.Match[str]) -> str:
        entry = re.sub(r"\s*([+-])\s*(?=[\d.]+(?:[eE][+-]?\d+)?[jJ]$)", r"\1", match[0].strip())
        if not entry:
            return ""
        numbers.append(complex(entry) if entry[-1] in "jJ" else float(entry))
        return str(len(numbers) - 1)

    try:
        # With each number replaced by its place, what is left is JSON, which has no complex numbers.
        bare = re.sub(r"(?<![^\s,(\[])\(([^,()]*)\)(?=\s*(?:[,)\]]|$))", r"\1", text)  # as in (1+2j)
        nested = bare.replace("(", "[").replace(")", "]")
        outline = json.loads(f"[{re.sub(r'[^][,]+', numbered, nested)}]")
    except (ValueError, RecursionError):
        raise UsageError(f"Cannot read '{word}' as numbers. {_FORMS}") from None
    if not numbers:
        raise UsageError(f"'{word}' holds no numbers. {_FORMS}")
    if not np.all(np.isfinite(numbers)):
        raise UsageError(f"'{word}' is not finite. A derivative needs a finite point.")
    try:
        places = np.array(outline[0] if len(outline) == 1 else outline)
    except ValueError:
        raise UsageError(f"The rows of '{word}' differ in length. An array needs equal rows.") from None
    return np.array(numbers).reshape(places.shape)


def _read_file(file: str) -> Any:
    try:
        stream = Path(file).expanduser().open("rb")
    except FileNotFoundError:
        raise UsageError(f"{file} does not exist. {_FORMS}") from None
    except OSError as error:
        raise UsageError(f"Cannot open {file}: {error.strerror}.") from None
    with stream:
        start, suffix = stream.peek(6), Path(file).suffix.lower()
        if not start:
            raise UsageError(f"{file} is empty. Write the point to it again.")
        if suffix in (".xlsx", ".xls", ".ods"):
            raise UsageError(f"{file} is a spreadsheet. Save it as CSV.")
        if start.startswith(_MAGIC):
            return _read_arrays(stream, file)
        if suffix in (".npy", ".npz"):
            raise UsageError(f"{file} is not a .npy or .npz file. Write the point with np.save or np.savez.")
        _refuse_past(MOST_TEXT_BYTES, os.fstat(stream.fileno()).st_size, file)
        data = stream.read(MOST_TEXT_BYTES + 1)  # a pipe does not tell its size
    _refuse_past(MOST_TEXT_BYTES, len(data), file)
    return read_json(data, file) if suffix == ".json" else read_table(data, file)


def _refuse_past(limit: int, size: int, file: str) -> None:
    if size > limit:
        raise UsageError(
            f"{file} is too large: the limit is {MOST_TEXT_BYTES // 10**6} MB for text and "
            f"{MOST_ARRAY_BYTES // 10**6} MB for the arrays of a .npy or .npz file. Use a smaller point."
        )


def _read_arrays(stream: BinaryIO, file: str) -> Any:
    _refuse_past(MOST_ARRAY_BYTES, os.fstat(stream.fileno()).st_size, file)
    try:
        content = np.load(stream, allow_pickle=False)
        if not isinstance(content, np.ndarray):
            _refuse_past(MOST_ARRAY_BYTES, sum(member.file_size for member in content.zip.infolist()), file)
            content = dict(content)
    except UsageError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy's header parser each have their own
        if "allow_pickle" in str(error):
            raise UsageError(
                f"{file} holds pickled objects, which are never loaded. "
                "Save plain arrays, and a dict as np.savez(file, **arrays)."
            ) from None
        raise UsageError(f"{file} is damaged ({described(error)}). Write it again.") from None
    if not isinstance(content, dict):
        return _numeric(content, file)
    if not content:
        raise UsageError(f"{file} holds no arrays. Write it as np.savez(file, x=x).")
    return {name: _numeric(array, f"'{name}' in {file}") for name, array in content.items()}


def _numeric(array: Any, source: str) -> Any:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biufc":
        raise UsageError(f"{source} is not an array of numbers. Save numbers only, with np.save or np.savez.")
    if not array.size:
        raise UsageError(f"{source} is an empty array, of shape {array.shape}. Save one with entries.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)[()]
