"""numba's compiler, without the work that our kernels do not need. It takes two fifths less time.

numba optimises every function twice and makes machine code of it, and does so again in each of
its callers. Here a kernel that Python calls is optimised once, with all that it calls, as a C file
is. This is the only module that uses numba's private API.
"""

import fcntl
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from numba import types
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

log = logging.getLogger(__name__)

_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_may_compile = ContextVar("may_compile", default=True)


class NotCached(Exception):
    """It names the kernel."""


@contextmanager
def cached_only() -> Iterator[None]:
    """In this thread, a kernel that would have to be compiled raises NotCached."""
    token = _may_compile.set(False)
    try:
        yield
    finally:
        _may_compile.reset(token)


class _KernelLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            # numba exports each callee, so LLVM would keep to its calling convention.
            if function.linkage.name == "linkonce_odr" and not function.is_declaration:
                function.linkage = "internal"
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _CalleeLibrary(_KernelLibrary):
    """It stays LLVM's intermediate code, for its callers to link."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._final_module = self._get_module_for_linking()  # A copy, and one is enough.


class _Compiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        if not _may_compile.get():
            raise NotCached(function.__qualname__)
        state = self.state
        state.flags.no_compile = is_callee = state.flags.no_cpython_wrapper
        library = _CalleeLibrary if is_callee else _KernelLibrary
        state.library = library(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(function)


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all that it needs to compile, which takes 0.4 s."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        """numba writes the index first, so an earlier version's code could pass for the new."""
        try:
            if not self._cache_file._load_index():
                for stale in Path(self.cache_path).glob(f"{self._impl.filename_base}.*.nbc"):
                    stale.unlink(missing_ok=True)
            super().save_overload(signature, result)
        except OSError as error:
            _warn_once(self.cache_path, error.strerror)


@cache
def _warn_once(folder: str, cause: str) -> None:
    log.warning("Cannot keep compiled code in %s: %s. Each start will compile.", folder, cause)


class Callee(CPUDispatcher):
    """A function as kernels call it."""

    def __init__(self, function: Callable[..., Any], *, is_inlined: bool) -> None:
        options = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": is_inlined}
        super().__init__(function, {}, options, _Compiler)

    def __call__(self, *_: object) -> None:
        raise TypeError(f"Only kernels can call {self.__name__}.")

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """numba would compile it again for each constant that it is called with."""
        keywords = {name: types.unliteral(kind) for name, kind in keywords.items()}
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)

    def add_overload(self, result: Any) -> None:
        """Callers look it up by its entry point. Without machine code, any object will do."""
        result = result._replace(entry_point=result.fndesc, type_annotation=None, metadata=None)
        self.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        self.overloads[tuple(result.signature.args)] = result


class Kernel(CPUDispatcher):
    """A function as Python calls it. What is cached under another `stamp` is stale."""

    def __init__(self, function: Callable[..., Any], stamp: int) -> None:
        super().__init__(function, {}, _OPTIONS | {"nogil": True}, _Compiler)
        self._callee = Callee(function, is_inlined=False)
        self._cache = _Cache(function)
        self._cache._cache_file._source_stamp = stamp

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._callee)

    def compile(self, signature: Any) -> Any:
        try:
            with cached_only():
                return super().compile(signature)
        except NotCached:
            if not _may_compile.get():
                raise
        # Two processes could give one file name to different signatures.
        path = Path(self._cache.cache_path, f"{self.__name__}.lock")
        with global_compiler_lock, path.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                return super().compile(signature)
            finally:
                path.unlink(missing_ok=True)
