-- Format 2, as changes to format 1.

-- Whether a draining task was cancelled or shrunk, so that its room is free when its grace ends.
ALTER TABLE tasks ADD COLUMN is_stopped INTEGER NOT NULL DEFAULT 0;

CREATE INDEX tasks_by_node ON tasks (node);

-- A gang may also end as failed.
ALTER TABLE gangs RENAME COLUMN ended TO ended_in_format_1;
ALTER TABLE gangs ADD COLUMN ended TEXT CHECK (ended IN ('finished', 'cancelled', 'failed'));
UPDATE gangs SET ended = ended_in_format_1;
ALTER TABLE gangs DROP COLUMN ended_in_format_1;

-- What holds for all its tasks now, as a body with no roles. It has the edits, and what its queue and the server set.
ALTER TABLE gangs ADD COLUMN info TEXT;
-- Its `Progress`, as JSON.
ALTER TABLE gangs ADD COLUMN progress TEXT;

-- Gangs that were deleted while their tasks drain. Several may have had one name.
CREATE TABLE deleted_gangs (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    body TEXT NOT NULL
) STRICT;

CREATE INDEX deleted_gangs_by_name ON deleted_gangs (name);

CREATE TABLE deleted_tasks (
    gang INTEGER NOT NULL REFERENCES deleted_gangs,
    role TEXT NOT NULL,
    replica INTEGER NOT NULL,
    placement INTEGER NOT NULL,
    node TEXT NOT NULL,
    devices TEXT NOT NULL,
    PRIMARY KEY (gang, role, replica, placement)
) STRICT, WITHOUT ROWID;

CREATE TABLE leases (
    node TEXT PRIMARY KEY,
    length INTEGER NOT NULL,
    -- The node's body, while it is lost.
    lost TEXT
) STRICT;

CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    -- SHA-256.
    digest BLOB NOT NULL,
    -- JSON.
    scope TEXT NOT NULL
) STRICT;

-- Where the count of each gang's usage stands, as JSON.
CREATE TABLE readings (
    gang TEXT PRIMARY KEY,
    reading TEXT NOT NULL
) STRICT;

-- Stretches of time that have ended, in each of which a gang waited or used the same amounts, as JSON.
CREATE TABLE spells (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    ended INTEGER NOT NULL,
    spell TEXT NOT NULL
) STRICT;

CREATE INDEX spells_by_end ON spells (ended);

-- One row.
CREATE TABLE service (
    -- The queues that requests have made, changed or removed, as JSON.
    queue_edits TEXT NOT NULL,
    -- All usage from this time on is kept.
    usage_from INTEGER NOT NULL,
    -- The maintenance windows, as JSON.
    maintenance TEXT NOT NULL
) STRICT;

INSERT INTO service VALUES ('{}', unixepoch() * 1000, '[]');

-- One row, which ties the write-ahead log to its file. See seal.rs.
CREATE TABLE seal (
    -- The mark that the file had when the log began.
    base INTEGER NOT NULL,
    -- The mark that the file has once the log is written into it.
    mark INTEGER NOT NULL,
    -- Whether later commits may be in the log alone.
    has_log INTEGER NOT NULL
) STRICT;

INSERT INTO seal VALUES (0, random(), 0);
