"""Sends tasks to an executor, such as a Dask cluster's. A task gives its own result or fails; see docs/scale.md.

Tasks and results travel as pickles, so the workers and this process must trust each other.
"""

from __future__ import annotations

import io
import operator
import pickle
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import Context
from hashlib import sha256
from threading import Event, Lock, Thread
from typing import Any, Protocol, TypeAlias
from uuid import uuid4

import numpy as np

from verifier.bounds.threads import GLANCE, Remote, cores, workers
from verifier.problem.errors import BadInput
from verifier.problem.graph import Node, walk
from verifier.version import fingerprint

CONNECT_SECONDS = 3
IDLE_SECONDS = 60.0
"""A Dask cluster may be without workers for this long."""
MOST_KEPT = 16
MOST_TASKS = 512
_ADDRESS = re.compile(r"([a-z]+://)?(\[[0-9a-fA-F:.]+\]|[\w.-]+):(?P<port>[0-9]{1,5})/?")
_INSTALL = "install the same verifier on every worker, and restart them"


class Client(Protocol):
    """A Dask client."""

    def get_executor(self, **options: Any) -> Executor: ...


Cluster: TypeAlias = Executor | Client


class _Failure(Exception):
    """No ValueError, so that nobody on the way up takes it for a certificate's fault."""


@contextmanager
def connected(address: str | None) -> Iterator[Client | None]:
    """A client of the Dask scheduler at this address, if there is an address."""
    if address is None:
        yield None
        return
    if not ((match := _ADDRESS.fullmatch(address.strip())) and 0 < int(match["port"]) < 65536):
        raise BadInput(f"--scheduler: {address!r} is not an address; write it as tcp://HOST:PORT")
    try:
        import distributed
    except ImportError:
        raise BadInput("--scheduler needs Dask; install it with: pip install 'dask[distributed]'") from None
    answer = Future[Any]()

    def connect() -> None:
        try:
            answer.set_result(distributed.Client(match[0].rstrip("/"), timeout=CONNECT_SECONDS, set_as_default=False))
        except Exception as error:
            answer.set_exception(error)

    Thread(target=connect, daemon=True).start()  # Dask waits for ever on a port that is open but says nothing
    try:
        client = answer.result(2 * CONNECT_SECONDS)
    except Exception as error:
        raise BadInput(
            f"--scheduler: no Dask scheduler answers at {address} ({str(error) or 'it is silent'}); "
            "start one with `dask scheduler`, or correct the address"
        ) from None
    with client:
        yield client


@contextmanager
def working(threads: int | None, cluster: Cluster | None, notice: Callable[[str], None]) -> Iterator[None]:
    """Inside the block, work is shared among this many threads here and the cluster's workers."""
    if threads is not None and threads < 1:
        raise BadInput(f"the number of workers is {threads}; give at least 1")
    if cluster is None:
        with workers(threads):
            yield
        return
    if not isinstance(cluster, Executor) and not hasattr(cluster, "get_executor"):
        raise BadInput(f"executor: give a concurrent.futures.Executor or a Dask client, not {type(cluster).__name__}")
    post = _Post(cluster, notice)
    try:
        size = post.greet()
        with (
            ThreadPoolExecutor(min(2 * size, MOST_TASKS)) as post.couriers,
            workers(threads, Remote(size, post.submit)),
        ):
            try:
                yield
            finally:
                post.over.set()
    except _Failure as failure:
        raise BadInput(str(failure)) from None


class _Post:
    """Each task has a courier: a thread here that sends it, and sends its common part if the worker asks for that."""

    couriers: Executor

    def __init__(self, cluster: Cluster, notice: Callable[[str], None]) -> None:
        self.executor = cluster if isinstance(cluster, Executor) else cluster.get_executor(pure=False)
        self.client: Any = getattr(self.executor, "_client", None)
        self.notice, self.over, self.lock, self.seen = notice, Event(), Lock(), time.monotonic()
        self.packed: dict[int, tuple[Any, str, bytes]] = {}

    def greet(self) -> int:
        """Refuses workers with other code before any time is spent. Gives how many tasks run at once."""
        hello = pickle.dumps(_Call(fingerprint))
        if not self.client:
            _require_ours("a worker", self._result(hello))
            return getattr(self.executor, "_max_workers", None) or cores()
        if not self._threads():
            self.notice(f"The scheduler has no workers yet; waiting for up to {IDLE_SECONDS:g} seconds.")
        _require_ours("a worker", self._result(hello))
        with _blaming_workers():
            for address, answer in self.client.run(pickle.loads, hello, on_error="return").items():
                _require_ours(f"the worker {address}", answer)
        return max(self._threads(), 1)

    def submit(self, function: Callable[[Any, Any], Any], common: Any, part: Any) -> Future[Any]:
        with self.lock:
            if id(common) not in self.packed:  # the entry holds the object, so its id is not used again
                content = _pack(common)
                _keep(self.packed, id(common), (common, sha256(content).hexdigest(), content))
            _, key, content = self.packed[id(common)]
        return self.couriers.submit(self._deliver, _pack((function, part)), key, content)

    def _deliver(self, task: bytes, key: str, common: bytes) -> Any:
        for enclosed in None, common:
            theirs, kind, value = self._answer(_Call(serve, fingerprint(), task, key, enclosed))
            _require_ours("a worker", theirs)
            if kind == "result":
                return pickle.loads(value)
            if kind == "error":
                raise pickle.loads(value)
        raise _Failure("a worker gave no result for a task, so nothing was proved")

    def _answer(self, call: _Call) -> Any:
        """A new token travels there and back. So Dask merges no two tasks, and no answer stands in for another."""
        match self._result(pickle.dumps((token := uuid4(), call))):
            case (echo, answer) if echo == token:
                return answer
        raise _Failure("a worker's answer is damaged or belongs to another task, so nothing was proved; try again")

    def _result(self, call: bytes) -> Any:
        """The task is `pickle.loads`, so a scheduler needs no verifier, and a worker without one can say so."""
        with _blaming_workers():
            if self.over.is_set():
                raise _Failure("nobody waits for this task any more")
            future = self.executor.submit(pickle.loads, call)
            try:
                while not (wait([future], GLANCE).done or future.cancelled() or self.over.is_set()):
                    self._require_workers()
                return future.result(0)
            finally:
                future.cancel()

    def _threads(self) -> int:
        with _blaming_workers():
            return sum(self.client.nthreads(callback_timeout=10 * CONNECT_SECONDS).values())

    def _require_workers(self) -> None:
        """Dask would wait for ever."""
        with self.lock:
            if self.client and time.monotonic() > self.seen + IDLE_SECONDS / 10 and self._threads():
                self.seen = time.monotonic()
            if self.client and time.monotonic() > self.seen + IDLE_SECONDS:
                raise _Failure("the Dask scheduler has no workers; start some with `dask worker ADDRESS`")


@contextmanager
def _blaming_workers() -> Iterator[None]:
    try:
        yield
    except _Failure:
        raise
    except (ImportError, AttributeError) as error:
        raise _Failure(f"a worker lacks verifier {fingerprint()} ({error}); {_INSTALL}") from None
    except Exception as error:
        raise _Failure(
            f"a task was lost on the workers ({type(error).__name__}: {error}), so nothing was proved; "
            "see that they are running and have enough memory, and try again"
        ) from None


def _require_ours(who: str, theirs: object) -> None:
    if isinstance(theirs, BaseException):
        raise _Failure(f"{who} lacks verifier {fingerprint()} ({theirs}); {_INSTALL}")
    if theirs != fingerprint():
        raise _Failure(f"{who} has verifier {theirs}, but this is verifier {fingerprint()}; {_INSTALL}")


class _Call:
    """Unpickling it makes the call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


class _Pickler(pickle.Pickler):
    """Writes a graph's nodes in order, since it may be deeper than the stack."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.met: dict[bytes, Node] = {}

    def reducer_override(self, part: Any) -> Any:
        if not isinstance(part, Node):
            return NotImplemented
        made = _Call(Node, part.op, part.args, part.data)
        if (known := self.met.get(part.key)) is not None:
            return made.call if known is part else (operator.getitem, ([known], 0))
        new = [node for node in walk([part]) if node.key not in self.met]
        self.met |= {node.key: node for node in new}
        return operator.getitem, ([*new[:-1], made], -1)


def _pack(part: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(part)
    return file.getvalue()


def _keep(kept: dict[Any, Any], key: object, value: object) -> None:
    kept[key] = value
    if len(kept) > MOST_KEPT:
        del kept[next(iter(kept))]


_commons: dict[str, Any] = {}
"""On a worker: the common parts of recent tasks, by digest."""
_keeping = Lock()


def serve(ours: str, task: bytes, key: str, common: bytes | None) -> tuple[str, str, bytes]:
    """Runs on a worker. Gives its fingerprint, the kind of answer, and the answer.

    The empty context keeps a forked worker from using its parent's threads.
    """
    if ours != fingerprint():
        return fingerprint(), "refused", b""
    with _keeping:
        if key not in _commons:
            if common is None:
                return ours, "missing", b""
            _keep(_commons, key, pickle.loads(common))
        shared = _commons[key]
    function, part = pickle.loads(task)
    try:
        return ours, "result", _pack(Context().run(np.errstate(all="ignore")(function), shared, part))
    except MemoryError:
        raise
    except Exception as error:
        return ours, "error", _pack(error)
