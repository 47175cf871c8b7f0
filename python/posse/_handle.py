import atexit
import weakref
from collections.abc import Mapping

from . import _native
from ._types import Filter, Length, Source

_open: "weakref.WeakSet[Handle]" = weakref.WeakSet()


class Handle:
    """What the blocking and the asyncio runtime have in common."""

    def __init__(
        self,
        config: Source | None = None,
        *,
        restore: str | None = None,
        filters: Mapping[str, Filter] | None = None,
        keep_usage: Length | None = "7d",
        manual_clock: bool = False,
        paused: bool = False,
    ) -> None:
        """Starts a runtime on threads of its own.

        `restore` is what `save` returned. Each of the `filters` runs on a thread of its own, and its
        answers are kept until a node changes, or until the change `invalidate` names it.
        """
        self._runtime = _native.Runtime(config, restore, dict(filters or {}), keep_usage, manual_clock, paused)
        _open.add(self)


@atexit.register
def _close_all() -> None:
    """A filter must not be called while the interpreter is taken apart."""
    for handle in list(_open):
        handle._runtime.close().wait()
