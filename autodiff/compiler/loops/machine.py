"""The machine code of a routine."""

import ctypes
from functools import lru_cache

from autodiff.compiler.loops.vector_math import definitions_for
from autodiff.compiler.native.exclusion import compiling
from autodiff.compiler.native.machine import load_code, new_engine

# This kind of function is called with the GIL, and raises whatever exception is set when it returns.
_RUN = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 5)


class MachineCode:
    """The functions of one text. They are valid for as long as this object lives."""

    def __init__(self, text: str, count: int) -> None:
        with compiling():
            self.engine, texts = new_engine(), [text, *definitions_for(text)]
            load_code(self.engine, repr(texts), lambda: texts, vectorises=True)
            self.functions = [_RUN(self.engine.get_function_address(f"run{k}")) for k in range(count)]


machine_code = lru_cache(maxsize=128)(MachineCode)
