"""Values that Dask holds, one for each chunk of rows, and ways to run functions on them.

Only this module knows whether there is a cluster. Whatever lies on one was made by a
task, never scattered, so Dask can make it again when its worker dies.
"""

import math
import uuid
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import dask
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph
from dask.threaded import get as threaded_get

from .._runtime import CPU, Budget
from .._runtime.memory import free_memory

Result = TypeVar("Result")
Graph = Mapping[Any, Any]
Merge = Callable[[Any, Any], Any]
MakeCache = Callable[[], Any]
#: A pass may take this share of a worker's memory. Dask spills its chunks above 60% of that, and
#: pauses it at 80%.
SHARE_OF_A_WORKER = 0.25
# A chunk's term of a sketch is an M×M matrix, as are the running total and their sum.
_MATRICES_OF_A_THREAD = 3


def unique_name(purpose: str) -> str:
    """No two fits share a key, so neither can release what the other needs."""
    return f"skfalkon_{purpose}-{uuid.uuid4().hex}"


def _scheduler() -> Any:
    """The active Client's `get`, or the local one that the caller chose, or threads."""
    return get_scheduler() or threaded_get


def this_worker(dask_worker: Any = None) -> tuple[int | None, int]:
    """The memory limit and the threads of the worker that runs this; no limit outside one."""
    try:
        from distributed import get_worker

        worker = dask_worker or get_worker()
    except (ImportError, ValueError):
        return None, 1
    return worker.memory_manager.memory_limit, worker.state.nthreads


def _identity(value: Any) -> Any:
    return value


def literal(value: Any) -> tuple[Any, ...]:
    """A task that gives `value`, in which Dask does not look for keys and tasks."""
    return (partial(_identity, value),)


class Lazy(NamedTuple):
    """A graph, and the key of each chunk in it."""

    graph: Graph
    keys: Sequence[Any]

    def map(self, purpose: str, functions: Mapping[int, Callable[[Any], Any]]) -> "Lazy":
        """The results of `functions` on the chunks with those numbers."""
        name = unique_name(purpose)
        layer = {
            (name, place): (function, self.keys[i])
            for place, (i, function) in enumerate(functions.items())
        }
        return self.followed_by(name, layer)

    def followed_by(self, name: str, layer: dict[Any, Any]) -> "Lazy":
        """The graph with more tasks, which make the new chunks."""
        if not isinstance(self.graph, HighLevelGraph):
            return Lazy({**self.graph, **layer}, list(layer))
        # Layers carry the caller's annotations, such as the workers that can read a file.
        layers, needs = self.graph.layers, self.graph.dependencies
        graph = HighLevelGraph({**layers, name: layer}, {**needs, name: set(layers)})
        return Lazy(graph, list(layer))

    def compute(self) -> list[Any]:
        """Bring the chunks here, and keep nothing."""
        return list(_scheduler()(self.graph, list(self.keys)))


def _chain(
    chunks: Mapping[int, Any], function: Callable[..., Any], merge: Merge, extra: tuple[Any, ...]
) -> tuple[dict[Any, Any], Any]:
    """Tasks for each chunk's term and for a running total, and the key of the last total."""
    call, terms, totals = map(unique_name, ("call", "term", "total"))
    graph: dict[Any, Any] = {call: literal(function)}
    total: Any = None
    for i, chunk in chunks.items():
        graph[terms, i] = (_apply, call, i, chunk, *extra)
        if total is not None:
            graph[totals, i] = (merge, total, (terms, i))
        total = (terms if total is None else totals, i)
    return graph, total


def _apply(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(*arguments)


class Chunks(ABC):
    """The chunks, wherever they lie. Further tasks can start from `lazy`."""

    lazy: Lazy

    @staticmethod
    def of(lazy: Lazy, n_bytes: float = math.nan) -> "Chunks":
        """On the active Client's cluster if there is one. `n_bytes` is their size, if known."""
        get = _scheduler()
        client = getattr(get, "__self__", None)
        if hasattr(client, "who_has"):
            return ClusterChunks(lazy, client)
        return LocalChunks(lazy, get, n_bytes)

    @abstractmethod
    def gather(self, purpose: str, functions: Mapping[int, Callable[[Any], Any]]) -> list[Any]:
        """The results of `functions` on the chunks with those numbers."""

    @abstractmethod
    def map(self, functions: Mapping[int, Callable[[Any], Any]], n_bytes: float) -> "Chunks":
        """Those results as new chunks, which are left where they are made."""

    @abstractmethod
    def reduce(
        self, function: Callable[..., Result], merge: Merge, make_cache: MakeCache | None = None
    ) -> Result:
        """Merge `function(i, chunk)` over the chunks; `merge` must not change its first argument.

        If `make_cache` is given, each worker calls it once and keeps the result until
        another is given. `function` gets that as a third argument.
        """

    def with_shared(self, value: Any) -> tuple[Lazy, Any]:
        """`lazy`, and the key under which tasks that follow it find the value."""
        name = unique_name("shared")
        return self.lazy._replace(
            graph=self.lazy.followed_by(name, {name: literal(value)}).graph
        ), name

    def most_centers(self) -> float:
        """The centres whose matrices every worker has room for."""
        return math.inf

    @abstractmethod
    def release(self) -> None:
        """Let go of everything on the workers."""


class LocalChunks(Chunks):
    """Chunks for Dask's local scheduler: kept if memory allows, or else read for each pass."""

    def __init__(self, lazy: Lazy, get: Callable[..., Any], n_bytes: float) -> None:
        if n_bytes <= Budget(free_memory(CPU)).sample:
            name = unique_name("kept")
            values = get(lazy.graph, list(lazy.keys))
            graph = {(name, i): literal(value) for i, value in enumerate(values)}
            lazy = Lazy(graph, list(graph))
        self.lazy, self._get = lazy, get
        self._cache: tuple[Any, Any] = None, None

    def gather(self, purpose: str, functions: Mapping[int, Callable[[Any], Any]]) -> list[Any]:
        return list(self._get(*self.lazy.map(purpose, functions)))

    def map(self, functions: Mapping[int, Callable[[Any], Any]], n_bytes: float) -> Chunks:
        return LocalChunks(self.lazy.map("rows", functions), self._get, n_bytes)

    def reduce(
        self, function: Callable[..., Result], merge: Merge, make_cache: MakeCache | None = None
    ) -> Result:
        graph, extra = dict(self.lazy.graph), []
        if make_cache is not None:
            if self._cache[0] is not make_cache:
                self._cache = make_cache, make_cache()
            extra.append(unique_name("cache"))
            graph[extra[0]] = literal(self._cache[1])
        tasks, total = _chain(dict(enumerate(self.lazy.keys)), function, merge, tuple(extra))
        # One chunk at a time: an operator uses every core, and holds a whole Gram matrix.
        result: Result = dask.get({**graph, **tasks}, total)
        return result

    def release(self) -> None:
        self._cache = None, None


class ClusterChunks(Chunks):
    """Chunks that the workers of a cluster hold, in memory or spilled to their disks."""

    def __init__(self, lazy: Lazy, client: Any) -> None:
        self._client = client
        self._futures = client.get(lazy.graph, list(lazy.keys), sync=False)
        self.lazy = Lazy({}, self._futures)
        self._shared: list[Any] = []
        self._recipe: tuple[Any, Any] = None, None
        self._caches: dict[str | None, Any] = {}

    def with_shared(self, value: Any) -> tuple[Lazy, Any]:
        name = unique_name("shared")
        self._shared.append(self._submit({name: literal(value)}, name))
        return self.lazy, self._shared[-1]

    def most_centers(self) -> float:
        workers = self._client.run(this_worker).values()
        n_bytes = min(
            ((limit or math.inf) / n_threads for limit, n_threads in workers), default=math.inf
        )
        return math.sqrt(SHARE_OF_A_WORKER * n_bytes / (8 * _MATRICES_OF_A_THREAD))

    def gather(self, purpose: str, functions: Mapping[int, Callable[[Any], Any]]) -> list[Any]:
        return list(self._client.get(*self.lazy.map(purpose, functions)))

    def map(self, functions: Mapping[int, Callable[[Any], Any]], n_bytes: float) -> Chunks:
        return ClusterChunks(self.lazy.map("rows", functions), self._client)

    def _submit(self, graph: Graph, key: Hashable, worker: str | None = None) -> Any:
        """Start tasks on `worker`, or on any other if that one has died."""
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        with warnings.catch_warnings():
            # The remedy that Dask suggests, to scatter, would not survive a worker's death.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.get(graph, key, sync=False, **place)

    def _by_worker(self) -> dict[str | None, dict[int, Any]]:
        """The chunks that each worker holds. Those being made again are under None."""
        from distributed import wait

        wait(self._futures)
        holders = self._client.who_has(self._futures)
        groups: dict[str | None, dict[int, Any]] = defaultdict(dict)
        for i, future in enumerate(self._futures):
            choices = holders.get(future.key) or [None]
            groups[min(choices, key=lambda worker: len(groups.get(worker, ())))][i] = future
        return groups

    def _place_caches(self, make_cache: MakeCache, workers: Iterable[str | None]) -> None:
        """Give each worker a key of its own, as Dask would soon drop the copies of one key."""
        if self._recipe[0] is not make_cache:
            self._evict()
            name = unique_name("basis")
            self._recipe = make_cache, self._submit({name: literal(make_cache)}, name)
        known, self._caches = self._caches, {}
        for worker in workers:
            if (future := known.pop(worker, None)) is None:
                name = unique_name("cache")
                future = self._submit({name: (_apply, self._recipe[1])}, name, worker)
            self._caches[worker] = future
        _release(known.values())

    def reduce(
        self, function: Callable[..., Result], merge: Merge, make_cache: MakeCache | None = None
    ) -> Result:
        groups, totals = self._by_worker(), []
        if make_cache is not None:
            self._place_caches(make_cache, groups)
        try:
            # Each worker adds up its own terms, so one result leaves it, not one a chunk.
            for worker, chunks in groups.items():
                extra = () if make_cache is None else (self._caches[worker],)
                totals.append(self._submit(*_chain(chunks, function, merge, extra), worker))
            result: Result = totals[0].result()
            for total in totals[1:]:
                result = merge(result, total.result())
        finally:
            _release(totals)
        return result

    def _evict(self) -> None:
        _release([*self._caches.values(), *filter(None, self._recipe[1:])])
        self._recipe, self._caches = (None, None), {}

    def release(self) -> None:
        self._evict()
        _release([*self._futures, *self._shared])


def _release(futures: Iterable[Any]) -> None:
    for future in futures:
        future.release()
