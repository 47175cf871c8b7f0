-- Format 2, as changes to format 1.

-- Whether a draining task was cancelled or shrunk, so that its room is free when its grace ends.
ALTER TABLE tasks ADD COLUMN is_stopped INTEGER NOT NULL DEFAULT 0;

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
