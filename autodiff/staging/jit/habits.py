"""What a compiled function learns of the arguments that would give it a new signature on every call."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from autodiff.compiler.tracing import Request
from autodiff.numpy.containers import is_container

if TYPE_CHECKING:
    from autodiff.staging.jit.signature import Signature

_CHANGES_IN_PLACE, _NEW_INTS = 2, 3  # in a row, before an argument is treated otherwise
# A true loop takes any fixed number of turns with the machine code that it has, but a traced number needs new
# code. So a function with such loops goes on being recorded for each int for longer.
_NEW_INTS_WITH_LOOPS = 24


class Habits:
    """Arguments go by their position or keyword.

    Attributes
    ----------
    captured : the id of a container that is passed again and again, and that grows or counts. It is watched
        like a capture, and not taken apart.
    counting : the arguments whose ints are traced, such as the number of a step
    """

    def __init__(self) -> None:
        self.captured: dict[int | str, int] = {}
        self.counting: set[int | str] = set()
        self._static: set[int | str] = set()
        self._last: dict[int | str, tuple[int, list[Any]]] = {}
        self._in_place: Counter[int | str] = Counter()
        self._ints: Counter[int | str] = Counter()

    def learn(self, signature: "Signature", has_true_loops: bool) -> bool:
        """Hear of a new signature. Return whether its call is to be taken apart again."""
        new_ints = _NEW_INTS_WITH_LOOPS if has_true_loops else _NEW_INTS
        known = len(self.captured), len(self.counting)
        for place, (argument, key) in signature.parts.items():
            identity, before = self._last.get(place, (None, key))
            self._last[place], kind = (id(argument), key), type(argument)
            is_same = identity == id(argument) and is_container(kind) and not issubclass(kind, tuple)
            self._in_place[place] = (self._in_place[place] + 1) * (is_same and key != before)
            self._ints[place] = (self._ints[place] + 1) * _differ_in_ints(key, before)
            if self._in_place[place] >= _CHANGES_IN_PLACE:
                self.captured[place] = id(argument)
            elif self._ints[place] >= new_ints and place not in self._static:
                self.counting.add(place)
        return known != (len(self.captured), len(self.counting))

    def review(self, guards: Counter[Request]) -> None:
        """Ints that the function needs the values of are better static, since more signatures are kept."""
        if any(request.is_for_integer for request in guards):
            self.keep_static()

    def keep_static(self) -> bool:
        """Trace no int again that is traced now. Return whether there was one."""
        counting, self.counting = self.counting, set()
        self._static |= counting
        return bool(counting)


def _differ_in_ints(key: list[Any], before: list[Any]) -> bool:
    parts = [part for pair in zip(key, before) if pair[0] != pair[1] for part in pair]
    return bool(parts) and len(key) == len(before) and all(type(x) is tuple and x[0] is int for x in parts)
