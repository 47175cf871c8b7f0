from collections.abc import Mapping
from dataclasses import dataclass

from . import _native
from ._types import Filter, Json, Source


@dataclass(frozen=True, repr=False)
class Simulation:
    """The outcome of a scenario. Each list has flat rows, which `pandas.DataFrame` takes as they are."""

    end: float
    """The last instant, in seconds."""
    gangs: list[Json]
    """How each gang fared."""
    events: list[Json]
    """One row for each task that was placed, evicted or released."""
    usage: list[Json]
    """The resource-hours that each gang used and lost, and its wait."""
    resources: list[Json]
    """The utilisation of each resource."""

    def __repr__(self) -> str:
        return f"<Simulation of {len(self.gangs)} gangs over {self.end:g} s>"


def simulate(
    scenario: Source, config: Source | None = None, *, filters: Mapping[str, Filter] | None = None
) -> Simulation:
    """Runs a scenario on a virtual clock. `config` replaces the scenario's own."""
    return Simulation(**_native.simulate(scenario, config, dict(filters or {})))
