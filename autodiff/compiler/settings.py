"""The environment variables and system limits that we obey. A senseless value is an error on import."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path

MOST_THREADS, _MOST_BY_DEFAULT = 64, 8


def _number(name: str, expected: str, least: int = 0, most: int = sys.maxsize) -> int | None:
    """The value of a variable, or None if it is unset or empty."""
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    first = text.split(",")[0].strip() if name == "OMP_NUM_THREADS" else text  # a count for each nesting
    if not (first.isdecimal() and least <= int(first) <= most):
        raise ValueError(f"The environment variable {name} must be {expected}, but it is {text!r}.")
    return int(first)


def numba_enabled() -> bool:
    """False under ``NUMBA_DISABLE_JIT=1``, where the plain Python paths are the faster ones."""
    if getattr(sys.modules.get("numba.core.config"), "DISABLE_JIT", False):  # a program may set it there
        return False
    return not _number("NUMBA_DISABLE_JIT", "0 or 1")


def compiles_unasked() -> bool:
    """Whether a backward pass on arrays may be compiled without `jit`, at the price of other last digits."""
    return _number("AUTODIFF_COMPILE_BACKWARD", "0 or 1", most=1) != 0 and numba_enabled()


def thread_count() -> int:
    """`AUTODIFF_NUM_THREADS`, or else the lowest limit that the user or the system has set, up to 8."""
    if chosen := _number("AUTODIFF_NUM_THREADS", "a whole number of at least 1", least=1):
        return min(chosen, MOST_THREADS)
    asked = [_number(name, "a whole number") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(filter(None, [_MOST_BY_DEFAULT, cores, *asked, *_cpu_quotas(Path("/"))]))


@cache
def _cpu_quotas(root: Path) -> list[int]:
    """The cores' worth of time that each control group around this process allows, on Linux."""
    quotas = []
    for folder in _control_groups(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
            with suppress(OSError, ValueError):  # no limit is "max" in one, and -1 in the other
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                quotas += [ceil(quota / period)] if quota > 0 else []
    return quotas


def available_memory(unknown: int, root: Path = Path("/")) -> int:
    """The machine's bytes, or the limit of the container or the process if that is lower."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for folder in _control_groups(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    with suppress(ImportError):
        import resource

        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min([limit for limit in limits if limit > 0], default=unknown)


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / part for part in (group, *group.parents))


compiles_unasked()
numba_enabled()
thread_count()
