import asyncio
import contextlib
import functools
import itertools
import threading
from collections import deque
from typing import TYPE_CHECKING, TypeVar

from . import _native
from ._errors import StoppedError
from ._handle import Handle
from ._types import By, Json, Keys

if TYPE_CHECKING:
    from typing_extensions import Self

_T = TypeVar("_T")

_numbers = itertools.count()
_waiting: dict[int, tuple[asyncio.AbstractEventLoop, asyncio.Event]] = {}


def _pass_on_wakes() -> None:
    while True:
        for number in _native.next_woken():
            # The call may have been given up, and its loop closed.
            with contextlib.suppress(KeyError, RuntimeError):
                loop, woken = _waiting[number]
                loop.call_soon_threadsafe(woken.set)


@functools.cache
def _start_waking() -> None:
    threading.Thread(target=_pass_on_wakes, name="posse-wakes", daemon=True).start()


async def _finish(call: _native.Call[_T]) -> _T:
    """A call makes progress only here, so a task that is cancelled loses no result."""
    _start_waking()
    number, woken = next(_numbers), asyncio.Event()
    _waiting[number] = (asyncio.get_running_loop(), woken)
    try:
        while (result := call.poll(number)) is None:
            await woken.wait()
            woken.clear()
        return result[0]
    finally:
        del _waiting[number]
        call.close()


class AsyncEvents:
    """Events in order, with none missing. Iterating waits for the next, and ends when the runtime is closed."""

    def __init__(self, source: _native.Events) -> None:
        self._source = source
        self._unread: deque[Json] = deque()

    async def next(self) -> Json:
        """The next event. None is lost if the wait is cancelled."""
        if not self._unread:
            self._unread.extend(await _finish(self._source.take()))
        return self._unread.popleft()

    def __aiter__(self) -> "Self":
        return self

    async def __anext__(self) -> Json:
        try:
            return await self.next()
        except StoppedError:
            raise StopAsyncIteration from None


class AsyncPosse(Handle):
    """A scheduler for asyncio. A call that is cancelled applies whole or not at all."""

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def events(self, *types: str) -> AsyncEvents:
        """The events from now on: those of these types, or else all."""
        return AsyncEvents(await _finish(self._runtime.subscribe(types or None)))

    async def put_nodes(self, *nodes: Keys) -> None:
        """Adds nodes, or replaces those of their names."""
        await _finish(self._runtime.put_nodes(nodes))

    async def submit(self, *gangs: Keys) -> None:
        """Submits gangs, all or none. An equal one again changes nothing."""
        await _finish(self._runtime.submit(gangs))

    async def apply(self, *changes: Keys) -> None:
        """Applies changes, all or none. Each has an `action`, as an event of a scenario does."""
        await _finish(self._runtime.apply(changes))

    async def finish(self, gang: str, task: str | None = None, placement: int | None = None) -> None:
        """Says that a gang, or one task, has ended well. With `placement`, late news changes nothing."""
        await _finish(self._runtime.apply([{"action": "finish", "gang": gang, "task": task, "placement": placement}]))

    async def fail(
        self, gang: str, task: str | None = None, placement: int | None = None, message: str | None = None
    ) -> None:
        """Says that a task, or all of them, has failed."""
        change = {"action": "fail", "gang": gang, "task": task, "placement": placement, "message": message}
        await _finish(self._runtime.apply([change]))

    async def release(self, gang: str, task: str | None = None, placement: int | None = None) -> None:
        """Says that tasks which had to stop have done so, so that their room is free."""
        await _finish(self._runtime.apply([{"action": "release", "gang": gang, "task": task, "placement": placement}]))

    async def cancel(self, gang: str) -> None:
        """Ends a gang. Its tasks keep their room until they are released, or its grace ends."""
        await _finish(self._runtime.apply([{"action": "cancel", "gang": gang}]))

    async def placed(self, gang: str) -> list[Json]:
        """Waits until a gang runs, and returns its tasks. It returns none if the gang has ended."""
        return await _finish(self._runtime.placed(gang))

    async def status(self, gang: str) -> Json:
        """A gang's state and tasks, and why it waits."""
        return await _finish(self._runtime.status(gang))

    async def spec(self, gang: str) -> Json:
        """A gang as it is now, with its annotations."""
        return await _finish(self._runtime.spec(gang))

    async def gangs(self) -> list[Json]:
        """The status of each live or remembered gang, in the order of submission."""
        return await _finish(self._runtime.gangs())

    async def nodes(self) -> list[Json]:
        """Each node, with what is on it."""
        return await _finish(self._runtime.nodes())

    async def queues(self) -> list[Json]:
        """Each queue, with its shares and its usage."""
        return await _finish(self._runtime.queues())

    async def explain(self, gang: str) -> Json:
        """Why a gang waits, and what each domain has for it."""
        return await _finish(self._runtime.explain(gang))

    async def dry_run(self, gang: Keys) -> Json:
        """Where a gang would go, and whom it would evict. Nothing changes."""
        return await _finish(self._runtime.dry_run(gang))

    async def forecast(self) -> Json:
        """When each waiting gang will start, if every gang runs for just its estimate."""
        return await _finish(self._runtime.forecast())

    async def scale_up(self) -> Json:
        """The fewest nodes of the `node_templates` that would start each waiting gang, and in which domain."""
        return await _finish(self._runtime.scale_up())

    async def what_if(self, **keys: object) -> Json:
        """How `config`, `changes`, `nodes`, `nodes_like`, `gangs` or `nodes_for` would move the forecast."""
        return await _finish(self._runtime.what_if(keys))

    async def maintenance(self) -> list[Json]:
        """The maintenance windows that have not ended."""
        return await _finish(self._runtime.maintenance())

    async def usage(
        self,
        by: By = "queue",
        *,
        since: float | None = None,
        until: float | None = None,
        queue: str | None = None,
        user: str | None = None,
    ) -> list[Json]:
        """Flat rows of what gangs have used, lost and waited, between two Unix times."""
        keys = {"by": by, "since": since, "until": until, "queue": queue, "user": user}
        return await _finish(self._runtime.usage(keys))

    async def save(self) -> str:
        """All that the runtime knows, as text for `restore`."""
        return await _finish(self._runtime.save())

    async def idle(self) -> float | None:
        """Waits until nothing is left to decide. Returns the time of the next timer, if one is set."""
        return await _finish(self._runtime.idle())

    async def close(self) -> None:
        """Stops the runtime and its threads."""
        await _finish(self._runtime.close())
