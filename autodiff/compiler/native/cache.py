"""The disk cache of compiled kernels. It is disposable: whatever goes wrong, the kernel is rebuilt."""

import hashlib
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_DIGEST = hashlib.sha256().digest_size
_MOST_BYTES, _MOST_FILES = 256 << 20, 8192  # each new file looks at all the others


def folder() -> Path:
    """`AUTODIFF_CACHE_DIR`, or `autodiff` in the user's cache folder."""
    if chosen := os.environ.get("AUTODIFF_CACHE_DIR"):
        return Path(chosen)
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return (Path(base) if base else Path.home() / ".cache") / "autodiff"


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def load(key: str) -> bytes | None:
    """What was stored under `key`, if it is whole and this user stored it."""
    try:
        with (folder() / f"{key}.kernel").open("rb") as file:
            # The contents are executed, so a file that someone else could have planted is not read.
            if hasattr(os, "getuid") and os.fstat(file.fileno()).st_uid != os.getuid():
                return None
            data = file.read()
    except (OSError, RuntimeError):
        return None
    return data[_DIGEST:] if data[:_DIGEST] == _checksum(key, data[_DIGEST:]) else None


def save(key: str, payload: bytes) -> None:
    """Store `payload` if that is possible. Other processes see all of it or none."""
    with suppress(OSError, RuntimeError):
        place = folder()
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(".kernel-draft", dir=place)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_checksum(key, payload) + payload)
            os.replace(draft, place / f"{key}.kernel")
        finally:
            Path(draft).unlink(missing_ok=True)
        _trim(place)


def _trim(place: Path) -> None:
    """Drop the oldest kernels once the cache outgrows its limit."""
    total = 0
    files = [(path.stat(), path) for kind in ("*.kernel", "*.kernel-draft") for path in place.glob(kind)]
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += max(status.st_size, _MOST_BYTES // _MOST_FILES)
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)
