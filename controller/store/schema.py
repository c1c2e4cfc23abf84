"""The store's format. docs/store.md describes it; a change needs a new version and a migration."""

FORMAT = 2
APPLICATION_ID = 0x716C6F70  # "qlop"
DATABASE = "run.sqlite"
DAMAGED = "damaged.sqlite"
LOCK = "writer.lock"
RESERVE = "reserve"

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE facts (key TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE chunks (
    first INTEGER PRIMARY KEY,  -- the number of its first row
    rows INTEGER NOT NULL,
    steps INTEGER NOT NULL,     -- how many of them complete a transition
    cost REAL NOT NULL,         -- summed over those
    wall REAL NOT NULL,         -- Unix time of its last row; 0 if they were imported
    lasted REAL NOT NULL,       -- seconds by that clock since its first row
    mode TEXT NOT NULL,
    data BLOB NOT NULL,         -- rows of little-endian doubles
    checksum INTEGER NOT NULL
);
CREATE TABLE summaries (
    first INTEGER PRIMARY KEY, stop INTEGER NOT NULL, data BLOB NOT NULL, checksum INTEGER NOT NULL
);
CREATE TABLE masks (code INTEGER PRIMARY KEY, actions TEXT NOT NULL);  -- a set of actions, in hexadecimal
CREATE TABLE events (
    id INTEGER PRIMARY KEY, wall REAL NOT NULL, row INTEGER NOT NULL, kind TEXT, message TEXT, checksum INTEGER NOT NULL
);
CREATE TABLE arrays (name TEXT PRIMARY KEY, npy BLOB NOT NULL);  -- the latest snapshot
"""
