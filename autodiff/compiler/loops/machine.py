"""From LLVM text to machine code, by llvmlite.

numba would first have to infer the types that a routine already knows, which takes most of its time.
"""

import ctypes
import hashlib
from functools import lru_cache
from typing import Any

from autodiff.compiler.loops.vector_math import definitions_for
from autodiff.compiler.native import cache
from autodiff.compiler.native.exclusion import compiling

# This kind of function is called with the GIL, and raises whatever exception is set when it returns.
_RUN = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 5)


class MachineCode:
    """The functions of one text. They are valid for as long as this object lives."""

    def __init__(self, text: str, count: int) -> None:
        with compiling():
            import llvmlite
            from llvmlite import binding
            from numba.core.registry import cpu_target

            triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
            target = binding.Target.from_triple(triple)
            machine = target.create_target_machine(cpu, features, opt=2, codemodel="jitdefault", jit=True)
            texts = [text, *definitions_for(text)]
            identity = repr((texts, triple, cpu, features, llvmlite.__version__))
            key = hashlib.sha256(identity.encode()).hexdigest()[:40]
            code = cache.load(key)
            if code is None:
                cache.save(key, code := _object_code(binding, machine, texts))
            self.engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
            self.engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self.engine.finalize_object()
            self.functions = [_RUN(self.engine.get_function_address(f"run{k}")) for k in range(count)]


def _object_code(binding: Any, machine: Any, texts: list[str]) -> bytes:
    module, *others = map(binding.parse_assembly, texts)
    for other in others:
        module.link_in(other)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization, options.slp_vectorization = True, False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


machine_code = lru_cache(maxsize=128)(MachineCode)
