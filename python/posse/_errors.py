class PosseError(Exception):
    """A call failed. One that is refused changes nothing."""


class InvalidError(PosseError, ValueError):
    """A value is bad. The message names its field and the cause."""


class ConflictError(PosseError):
    """The name is taken by a gang with another spec."""


class UnknownGangError(PosseError, LookupError):
    """No gang of this name is live or remembered."""


class LaggedError(PosseError):
    """Over a million events were left unread. Call `events` again, and then `gangs` for where things stand."""


class StoppedError(PosseError):
    """The runtime has been closed."""
