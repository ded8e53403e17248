"""Numba's compiler, told two things about kernels: no computed index is negative, and most loops are short.

A row of a sparse graph has a handful of entries. Testing each index for its sign, and unrolling the loop for a length
that never comes, take longer than the arithmetic.

It also leaves out work that kernels do not need, which shortens the first wait.
"""

import gc
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite import binding
from llvmlite import ir as llvm
from numba import types
from numba.core import codegen, compiler, compiler_machinery, ir, ir_utils, lowering, typed_passes, untyped_passes

from gaussgm.runtime import primitives
from gaussgm.runtime.compiler import shortcuts


def _unsigned(index: Any) -> Any:
    if isinstance(index, types.Integer):
        return types.uintp
    if isinstance(index, types.BaseTuple) and all(isinstance(part, types.Integer) for part in index):
        return types.UniTuple(types.uintp, len(index))
    return index


def _is_direct(flags: Any, description: Any) -> bool:
    """Whether it is a helper that `shortcuts` can call. An optional result would be told by the status."""
    return bool(flags.no_cpython_wrapper) and not isinstance(description.restype, types.Optional)


class _Lower(lowering.Lower):  # type: ignore[misc]
    def setup_function(self, description: Any) -> None:
        if not _is_direct(self.flags, description):
            super().setup_function(description)
            return
        self.function = shortcuts.declare_helper(self.context, self.module, description)
        self.entry_block = self.function.append_basic_block("entry")
        self.builder = llvm.IRBuilder(self.entry_block)
        self.call_helper = self.call_conv.init_call_helper(self.builder)

    def extract_function_arguments(self) -> Any:
        if not _is_direct(self.flags, self.fndesc):
            return super().extract_function_arguments()
        self.fnargs = self.call_conv.get_arguments(self.function)
        return self.fnargs

    def lower_expr(self, result: Any, expression: Any) -> Any:
        if expression.op in ("getiter", "iternext"):
            kind, value = self.typeof(expression.value.name), self.loadvar(expression.value.name)
            if expression.op == "getiter" and kind == shortcuts.RANGE:
                return shortcuts.iterator_of(self.builder, self.context, value)
            if expression.op == "iternext" and kind == shortcuts.RANGE_ITERATOR:
                return shortcuts.next_of(self.builder, self.context, value, result)
        return super().lower_expr(result, expression)

    def _address(self, array: Any, index: Any) -> Any:
        typed = (part for name in (array.name, index.name) for part in (self.typeof(name), self.loadvar(name)))
        return shortcuts.address(self.builder, self.context, *typed)

    def _cast_index(self, signature: Any) -> Any:
        if not isinstance(signature.args[0], types.Array):
            return signature
        return signature.replace(args=(signature.args[0], _unsigned(signature.args[1]), *signature.args[2:]))

    def lower_getitem(self, result: Any, expression: Any, value: Any, index: Any, signature: Any) -> Any:
        if expression.op == "getitem":  # a constant index, such as -1, is a static_getitem
            signature, kind = self._cast_index(signature), self.typeof(value.name)
            axes = shortcuts.is_plain_index(kind, self.typeof(index.name))
            if axes and result == kind.dtype:
                return self.builder.load(self._address(value, index))
            if axes and axes == kind.ndim - 1 and not self.context.enable_nrt:
                data = self._address(value, index)
                return shortcuts.row_of(self.builder, self.context, kind, self.loadvar(value.name), data, result)
        return super().lower_getitem(result, expression, value, index, signature)

    def lower_inst(self, instruction: Any) -> Any:
        if isinstance(instruction, ir.Del) and not self.context.enable_nrt:  # there is no count to lower
            return None
        if isinstance(instruction, ir.SetItem):
            kind, index, given = (
                self.typeof(part.name) for part in (instruction.target, instruction.index, instruction.value)
            )
            if 0 < shortcuts.is_plain_index(kind, index) == kind.ndim:
                value = self.context.cast(self.builder, self.loadvar(instruction.value.name), given, kind.dtype)
                return self.builder.store(value, self._address(instruction.target, instruction.index))
            signature = self._cast_index(self.fndesc.calltypes[instruction])
            return self.lower_setitem(instruction.target, instruction.index, instruction.value, signature)
        result = super().lower_inst(instruction)
        if isinstance(instruction, ir.Jump | ir.Branch):  # LLVM reads the hint on those that close a loop
            hint = self.module.add_metadata([llvm.MetaDataString(self.module, "llvm.loop.unroll.runtime.disable")])
            loop = llvm.MDValue(self.module, [], name=str(len(self.module.metadata)))
            loop.operands = (loop, hint)
            self.builder.block.terminator.set_metadata("llvm.loop", loop)
        return result


class _LeanLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """For a kernel that is marked `on_lanes`. Vectorised copies of its many short loops would triple LLVM's time."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager(opt=2, loop_vectorize=False, slp_vectorize=False)
        passes.run(self._final_module, builder)


# Before this, Numba drove LLVM by another interface.
_Lean: Any = _LeanLibrary if numba.version_info.short >= (0, 62) else codegen.JITCodeLibrary


class _HelperLibrary(_Lean):  # type: ignore[misc]
    """A helper is only ever linked into kernels and optimised there, so it gets no machine code of its own."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "gaussgm_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> Any:
        if state.flags.no_cpython_wrapper and state.library is None:
            state.library = _HelperLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        elif state.library is None and hasattr(state.func_id.func, "on_lanes"):
            state.library = _Lean(state.targetctx.codegen(), state.func_id.func_qualname)
            state.library.enable_object_caching()
        changed, lowered = super().run_pass(state), state["cr"]
        if _is_direct(state.flags, lowered.fndesc):
            call = shortcuts.helper_call(lowered.fndesc, state.library)
            state.targetctx.remove_user_function(lowered.cfunc)
            state.targetctx._defns[lowered.cfunc].append(call, lowered.fndesc.argtypes)
        return changed


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _NotInterpreted(compiler_machinery.FunctionPass):  # type: ignore[misc]
    """Make `interpreted()` a constant. The branch for Python is then dropped untyped, so it may use NumPy."""

    _name = "gaussgm_not_interpreted"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            names = set()
            for statement in block.find_insts(ir.Assign):
                value = statement.value
                if isinstance(value, ir.Global | ir.FreeVar) and value.value is primitives.interpreted:
                    names.add(statement.target.name)
                elif isinstance(value, ir.Expr) and value.op == "call" and value.func.name in names:
                    statement.value = ir.Const(False, value.loc)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


# These serve closures and array expressions, which kernels do not have.
_NEEDLESS = untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites


class KernelCompiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_Lowering if step is typed_passes.NativeLowering else step, name)
            for step, name in pipeline.passes
            if step not in _NEEDLESS
        ]
        pipeline.add_pass_after(_NotInterpreted, untyped_passes.IRProcessing)
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        collecting = gc.isenabled()
        gc.disable()  # the compiler makes millions of objects, and few become garbage
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()
