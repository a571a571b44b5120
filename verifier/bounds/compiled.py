"""Entry points that numba compiles once and keeps on disk."""

from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from importlib import import_module
from threading import Lock
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any], sources: bytes) -> None:
        super().__init__(function)
        self._digest = blake2b(sources).hexdigest()

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """numba notices a change only in a function's own file. This also notices one in the files that it calls."""
        return signature, codegen.magic_tuple(), self._digest

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Skips the loading of all numba's typing rules, which outlasts most audits and which only compiling needs."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class Compiled:
    """A function for one signature, loaded at its first call. `sources` is the text of other files that it calls."""

    def __init__(self, function: Callable[..., Any], signature: str, sources: bytes = b"") -> None:
        self._entry = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
        self._signature, self._ready, self._loading = signature, False, Lock()
        with suppress(RuntimeError):  # with nowhere to write, not even in the user's cache, each run compiles
            self._entry._cache = _Cache(function, sources)

    def load(self, announce: Callable[[], None] = lambda: None) -> None:
        """From the cache or, after calling `announce`, by compiling."""
        if not self._ready:
            with self._loading:
                if not self._ready:
                    self._load(announce)

    def _load(self, announce: Callable[[], None]) -> None:
        entry = self._entry

        class Listener(numba.core.event.Listener):
            def on_start(self, event: Any) -> None:
                if event.data["dispatcher"] is entry:
                    announce()

            def on_end(self, event: Any) -> None:
                pass

        with numba.core.event.install_listener("numba:compile", Listener()):
            entry.compile(self._signature)
        entry.disable_compile()
        import_module("numpy.ma")  # numba would, in the middle of the first call
        self._ready = True

    def __call__(self, *arguments: Any) -> Any:
        self.load()
        return self._entry(*arguments)
