"""A gang scheduler to embed. It starts all of a job's tasks together, in the best node group.

Nodes, gangs and changes are dicts with the keys of a scenario file. Statuses and events are dicts
with the keys that `posse serve` sends. posse starts no process: it says where tasks should run.
"""

from ._asyncio import AsyncEvents, AsyncPosse
from ._blocking import Events, Posse
from ._errors import ConflictError, InvalidError, LaggedError, PosseError, StoppedError, UnknownGangError
from ._simulation import Simulation, simulate
from ._types import Filter, Json

__all__ = [
    "AsyncEvents",
    "AsyncPosse",
    "ConflictError",
    "Events",
    "Filter",
    "InvalidError",
    "Json",
    "LaggedError",
    "Posse",
    "PosseError",
    "Simulation",
    "StoppedError",
    "UnknownGangError",
    "simulate",
]
