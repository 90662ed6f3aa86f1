"""Reading one value of a point: a NumPy file or typed numbers. Neither can run code."""

import inspect
import json
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from autodiff.cli.errors import UsageError, described
from autodiff.cli.tokens import DASHES

_MAGIC = (b"\x93NUMPY", b"PK")  # how .npy and .npz files begin
_DASHES = str.maketrans(dict.fromkeys(DASHES, "-"))
_FORMS = "Give a .npy or .npz file, or numbers such as 1.5, 1,2,3, [[1,2],[3,4]] or 1+2j, quoted if spaced."


def is_annotated_int(parameter: inspect.Parameter) -> bool:
    """Whether a parameter asks for whole numbers, which are then held fixed."""
    return parameter.annotation in (int, "int")


def read_value(word: str, whole: bool = False) -> Any:
    """An array, a scalar, or the dict of an .npz file. Typed numbers are floats, unless asked for `whole`."""
    word = word.strip()
    if re.search(r"\.[a-z]{2}\w*$|[/\\]", word, re.IGNORECASE):
        return _read_file(word)
    numbers = _parse_numbers(word)
    if whole and numbers.dtype.kind == "f" and np.all(numbers == np.rint(numbers)):
        return numbers.astype(int) if numbers.ndim else int(numbers)
    return numbers[()]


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
        start = stream.read(6)
        if not start:
            raise UsageError(f"{file} is empty. Write it again with np.save or np.savez.")
        if not start.startswith(_MAGIC):
            raise UsageError(f"{file} is not a .npy or .npz file. Write the point with np.save or np.savez.")
        stream.seek(0)
        try:
            loaded = np.load(stream, allow_pickle=False)
            content = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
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
