"""What the user's code does with a comparison that is tied: its bytecode tells a branch from a check."""

import sys
from types import CodeType, FrameType
from weakref import WeakKeyDictionary

from autodiff.core.errors import is_library_frame, package_of, place_of, user_line
from autodiff.transforms.special_points.listing import Listing, running, variables_of

_OUR_FUNCTIONS = tuple(f"autodiff.{name}" for name in ("numpy.functions", "primitives", "scipy", "methods"))

_uses: dict[tuple[int, int], tuple[tuple[str, str], CodeType]] = {}
_tied: WeakKeyDictionary[CodeType, set[int]] = WeakKeyDictionary()


def _asker() -> FrameType | None:
    """The frame that asked for the running operation, unless one of our own functions did."""
    frame = sys._getframe(1)
    while frame.f_back and package_of(frame) == "autodiff":
        if (name := frame.f_globals["__name__"]).startswith(_OUR_FUNCTIONS) and "taylor" not in name:
            return None
        frame = frame.f_back
    return frame


def users_frame() -> FrameType | None:
    """The frame that asked for the running operation, if that is the user's."""
    frame = _asker()
    return None if frame is None or is_library_frame(frame) else frame


def users_branch() -> str | None:
    """The place of the branch that the user's code takes: empty for one such as `max`, None for a check."""
    use, place = use_of_truth(frame) if (frame := users_frame()) else ("check", "")
    return None if use == "check" else place


def branch_in_scipy() -> str:
    """The place of the branch that SciPy's own code is taking, if it is. Its solvers test only to stop."""
    frame = _asker()
    if (
        frame is None
        or package_of(frame) != "scipy"
        or frame.f_globals["__name__"].startswith("scipy.optimize")
    ):
        return ""
    is_branch = Listing.use(*running(frame)) == "branch"
    return f"in SciPy's {frame.f_code.co_name}, from {user_line()}" if is_branch else ""


def direct_use(frame: FrameType) -> tuple[str, str]:
    """`use_of_truth`, for the caller of a scalar's operator. What is not the user's counts as a "value"."""
    if frame.f_globals.get("__name__") == "autodiff.numpy.floats":
        frame = frame.f_back  # type: ignore[assignment]
    if known := _uses.get((id(frame.f_code), frame.f_lasti)):
        return known[0]
    return ("value", "") if is_library_frame(frame) else use_of_truth(frame)


def use_of_truth(frame: FrameType) -> tuple[str, str]:
    """What becomes of the truth that a frame is making or testing, and for a branch, its place.

    It is "branch" if it chooses between two computations, "check" if it ends a loop or leads to an error or a
    message, "call" if a function such as `max` is using it, and "value" if it is kept.
    """
    key = id(frame.f_code), frame.f_lasti  # hashing the code itself is slow
    if (known := _uses.get(key)) is None:
        if len(_uses) > 1024:
            _uses.clear()
        use = Listing.use(*running(frame))
        known = _uses[key] = (use, place_of(frame, frame.f_lineno) if use == "branch" else ""), frame.f_code
    return known[0]


def was_ever_tied(frame: FrameType, is_tied: bool) -> bool:
    """Whether the comparison that a frame is making is tied, or has been."""
    places = _tied.setdefault(frame.f_code, set())
    if is_tied:
        places.add(frame.f_lasti)
    return frame.f_lasti in places


def only_orders(frame: FrameType) -> bool:
    """Whether a frame's comparison is that of Python's `max`, `min` or `sorted`, with no key."""
    listing, here = running(frame)
    callee = variables_of(frame).get(listing.name_of(here))
    return any(callee is each for each in (max, min, sorted)) and not listing.has_keywords(here)
