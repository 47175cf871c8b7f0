import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

Json: TypeAlias = dict[str, Any]
Keys: TypeAlias = Mapping[str, Any]
Source: TypeAlias = Keys | str | os.PathLike[str]
"""The path of a file, or a dict with the same keys."""
Length: TypeAlias = float | str
"""Seconds, or text such as "1h30m"."""
By: TypeAlias = Literal["queue", "user", "gang"]
Filter: TypeAlias = Callable[[Json, list[Json]], dict[str, str] | None]
"""Takes a task and nodes, and returns the names of the nodes that it refuses, each with why."""
