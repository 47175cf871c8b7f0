-- Format 1. Each later format is a file of changes to the one before.
-- Times are Unix milliseconds. A body is an entry of a scenario, as JSON; the row's name replaces its own.
CREATE TABLE nodes (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE gangs (
    name TEXT PRIMARY KEY,
    -- Counts up with each submission and each end.
    sequence INTEGER NOT NULL,
    body TEXT NOT NULL,
    arrived INTEGER NOT NULL,
    ended TEXT CHECK (ended IN ('finished', 'cancelled')),
    checkpoint INTEGER,
    -- Whether it has lost tasks since it was last placed.
    is_damaged INTEGER NOT NULL DEFAULT 0,
    evicted_at INTEGER,
    evicted_cause TEXT,
    evicted_for TEXT
) STRICT;

-- The roles that were resized.
CREATE TABLE sizes (
    gang TEXT NOT NULL REFERENCES gangs ON DELETE CASCADE,
    role TEXT NOT NULL,
    replicas INTEGER NOT NULL,
    min INTEGER NOT NULL,
    PRIMARY KEY (gang, role)
) STRICT, WITHOUT ROWID;

CREATE TABLE tasks (
    gang TEXT NOT NULL REFERENCES gangs ON DELETE CASCADE,
    role TEXT NOT NULL,
    replica INTEGER NOT NULL,
    placement INTEGER NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('running', 'draining', 'finished')),
    node TEXT NOT NULL,
    -- A JSON list.
    devices TEXT NOT NULL,
    since INTEGER NOT NULL,
    PRIMARY KEY (gang, role, replica, placement)
) STRICT, WITHOUT ROWID;

CREATE TABLE histories (
    plugin TEXT PRIMARY KEY,
    history TEXT NOT NULL
) STRICT;

-- It is written to see whether a disk that was full has room.
CREATE TABLE probe (bytes BLOB) STRICT;
