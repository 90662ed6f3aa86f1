"""From LLVM text to machine code, by llvmlite.

numba would first have to infer the types that generated code already knows, which takes most of its time.
"""

import hashlib
from collections.abc import Callable
from functools import cache as memoize
from typing import Any

from autodiff.compiler.native import cache
from autodiff.compiler.native.exclusion import compiling
from autodiff.compiler.native.kernels import fingerprint


@memoize
def processor() -> tuple[str, str, str]:
    """The system, the model and its features, as numba has been told to see them."""
    from numba.core.registry import cpu_target

    return cpu_target.target_context.codegen().magic_tuple()


@memoize
def block_shape() -> tuple[int, int, int] | None:
    """The rows of a block of a product, its vectors in a row, and their lanes: nearly all the registers."""
    with compiling():
        features = processor()[2].split(",")
    return (12, 2, 8) if "+avx512f" in features else (6, 2, 4) if {"+avx2", "+fma"} <= set(features) else None


def _target_machine() -> Any:
    from llvmlite import binding

    triple, cpu, features = processor()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=2, codemodel="jitdefault", jit=True)


def new_engine() -> Any:
    """What holds loaded code, which is valid for as long as this lives. Use it only while `compiling`."""
    from llvmlite import binding

    machine = _target_machine()
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


def load_code(engine: Any, identity: str, write: Callable[[], list[str]], vectorises: bool = False) -> None:
    """Load the modules that `write` gives, or else their machine code from the disk cache."""
    import llvmlite
    from llvmlite import binding

    key = hashlib.sha256(repr((identity, processor(), llvmlite.__version__)).encode()).hexdigest()[:40]
    if (code := cache.load(key)) is None:
        module, *others = map(binding.parse_assembly, write())
        for other in others:
            module.link_in(other)
        machine = _target_machine()
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.slp_vectorization = vectorises, False
        passes = binding.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        cache.save(key, code := machine.emit_object(module))
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()


_lasting_engine = memoize(new_engine)


def kernel_name(identity: str) -> str:
    return "kernel_" + hashlib.sha256(f"{fingerprint()}\n{identity}".encode()).hexdigest()[:40]


def kernel_address(identity: str, emit: Callable[..., Any], signature: Any = None) -> int:
    """The address of a function that gives ``emit(builder, *arguments)``, by default of two int64s."""
    name = kernel_name(identity)

    def write() -> list[str]:
        from llvmlite import ir

        word = ir.IntType(64)
        function = ir.Function(ir.Module(), signature or ir.FunctionType(word, [word, word]), name)
        function.attributes.add("nounwind")
        function.attributes.alignstack = 64  # or vectors that spill would straddle cache lines
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(emit(builder, *function.args))
        return [str(function.module)]

    with compiling():
        if not _lasting_engine().get_function_address(name):
            load_code(_lasting_engine(), name, write)
        return _lasting_engine().get_function_address(name)
