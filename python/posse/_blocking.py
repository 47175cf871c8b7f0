from collections import deque
from typing import TYPE_CHECKING

from . import _native
from ._errors import StoppedError
from ._handle import Handle
from ._types import By, Json, Keys

if TYPE_CHECKING:
    from typing_extensions import Self


class Events:
    """Events in order, with none missing. Iterating waits for the next, and ends when the runtime is closed."""

    def __init__(self, source: _native.Events) -> None:
        self._source = source
        self._unread: deque[Json] = deque()

    def next(self, timeout: float | None = None) -> Json:
        """The next event. Raises `TimeoutError` after so many seconds."""
        if not self._unread:
            self._unread.extend(self._source.take().wait(timeout))
        return self._unread.popleft()

    def __iter__(self) -> "Self":
        return self

    def __next__(self) -> Json:
        try:
            return self.next()
        except StoppedError:
            raise StopIteration from None


class Posse(Handle):
    """A scheduler whose calls block. They release the GIL while they wait, and any thread may make them."""

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def events(self, *types: str) -> Events:
        """The events from now on: those of these types, or else all."""
        return Events(self._runtime.subscribe(types or None).wait())

    def put_nodes(self, *nodes: Keys) -> None:
        """Adds nodes, or replaces those of their names."""
        self._runtime.put_nodes(nodes).wait()

    def submit(self, *gangs: Keys) -> None:
        """Submits gangs, all or none. An equal one again changes nothing."""
        self._runtime.submit(gangs).wait()

    def apply(self, *changes: Keys) -> None:
        """Applies changes, all or none. Each has an `action`, as an event of a scenario does."""
        self._runtime.apply(changes).wait()

    def finish(self, gang: str, task: str | None = None, placement: int | None = None) -> None:
        """Says that a gang, or one task, has ended well. With `placement`, late news changes nothing."""
        self._runtime.apply([{"action": "finish", "gang": gang, "task": task, "placement": placement}]).wait()

    def fail(
        self, gang: str, task: str | None = None, placement: int | None = None, message: str | None = None
    ) -> None:
        """Says that a task, or all of them, has failed."""
        change = {"action": "fail", "gang": gang, "task": task, "placement": placement, "message": message}
        self._runtime.apply([change]).wait()

    def release(self, gang: str, task: str | None = None, placement: int | None = None) -> None:
        """Says that tasks which had to stop have done so, so that their room is free."""
        self._runtime.apply([{"action": "release", "gang": gang, "task": task, "placement": placement}]).wait()

    def cancel(self, gang: str) -> None:
        """Ends a gang. Its tasks keep their room until they are released, or its grace ends."""
        self._runtime.apply([{"action": "cancel", "gang": gang}]).wait()

    def placed(self, gang: str, timeout: float | None = None) -> list[Json]:
        """Waits until a gang runs, and returns its tasks. It returns none if the gang has ended."""
        return self._runtime.placed(gang).wait(timeout)

    def status(self, gang: str) -> Json:
        """A gang's state and tasks, and why it waits."""
        return self._runtime.status(gang).wait()

    def spec(self, gang: str) -> Json:
        """A gang as it is now, with its annotations."""
        return self._runtime.spec(gang).wait()

    def gangs(self) -> list[Json]:
        """The status of each live or remembered gang, in the order of submission."""
        return self._runtime.gangs().wait()

    def nodes(self) -> list[Json]:
        """Each node, with what is on it."""
        return self._runtime.nodes().wait()

    def queues(self) -> list[Json]:
        """Each queue, with its shares and its usage."""
        return self._runtime.queues().wait()

    def explain(self, gang: str) -> Json:
        """Why a gang waits, and what each domain has for it."""
        return self._runtime.explain(gang).wait()

    def dry_run(self, gang: Keys) -> Json:
        """Where a gang would go, and whom it would evict. Nothing changes."""
        return self._runtime.dry_run(gang).wait()

    def forecast(self) -> Json:
        """When each waiting gang will start, if every gang runs for just its estimate."""
        return self._runtime.forecast().wait()

    def scale_up(self) -> Json:
        """The fewest nodes of the `node_templates` that would start each waiting gang, and in which domain."""
        return self._runtime.scale_up().wait()

    def what_if(self, **keys: object) -> Json:
        """How `config`, `changes`, `nodes`, `nodes_like`, `gangs` or `nodes_for` would move the forecast."""
        return self._runtime.what_if(keys).wait()

    def maintenance(self) -> list[Json]:
        """The maintenance windows that have not ended."""
        return self._runtime.maintenance().wait()

    def usage(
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
        return self._runtime.usage(keys).wait()

    def save(self) -> str:
        """All that the runtime knows, as text for `restore`."""
        return self._runtime.save().wait()

    def idle(self) -> float | None:
        """Waits until nothing is left to decide. Returns the time of the next timer, if one is set."""
        return self._runtime.idle().wait()

    def close(self) -> None:
        """Stops the runtime and its threads."""
        self._runtime.close().wait()
