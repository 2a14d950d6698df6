-- The journal, format 4. docs/internals/formats.md explains each table.

CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL
) WITHOUT ROWID;

-- Small JSON values. The empty workspace stands for the whole repository.
CREATE TABLE facts (
    workspace TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (workspace, key)
) WITHOUT ROWID;

CREATE TABLE checkpoints (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    previous INTEGER,
    time REAL NOT NULL,
    state BLOB,      -- NULL once it is gone
    commit_id TEXT   -- NULL until it is published; empty if it cannot be
);
CREATE INDEX checkpoints_by_workspace ON checkpoints (workspace, id);
CREATE INDEX checkpoints_unpublished ON checkpoints (workspace, id) WHERE commit_id IS NULL AND state NOT NULL;

CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    kind TEXT NOT NULL,
    source TEXT NOT NULL,
    command BLOB NOT NULL,
    directory BLOB NOT NULL,
    began REAL NOT NULL,
    ended REAL,
    exit INTEGER,
    before INTEGER,
    after INTEGER,
    owner TEXT NOT NULL,
    key TEXT NOT NULL,
    parent INTEGER,
    role TEXT NOT NULL,
    turn INTEGER,
    hooked INTEGER NOT NULL,
    missed INTEGER NOT NULL,
    undone INTEGER,
    details TEXT NOT NULL,
    last_begun INTEGER  -- the newest entry when this one ended; NULL stands for itself
);
CREATE INDEX entries_by_workspace ON entries (workspace, id);
CREATE INDEX entries_open ON entries (workspace, id) WHERE ended IS NULL;
CREATE INDEX entries_by_turn ON entries (turn) WHERE turn NOT NULL;
CREATE INDEX entries_by_undone ON entries (undone) WHERE undone NOT NULL;
CREATE INDEX entries_by_kind ON entries (workspace, kind, id);
CREATE INDEX entries_missed ON entries (workspace, ended) WHERE missed;
CREATE INDEX entries_by_after ON entries (after);
CREATE INDEX entries_with_states ON entries (id) WHERE json_type(details, '$.states') NOT NULL;

-- The paths that a checkpoint found changed, and that an entry is a candidate for.
CREATE TABLE changes (
    checkpoint INTEGER NOT NULL,
    entry INTEGER NOT NULL,
    paths BLOB NOT NULL,  -- sorted, each after a NUL
    PRIMARY KEY (checkpoint, entry)
);
CREATE INDEX changes_by_entry ON changes (entry);

CREATE TABLE effects (
    entry INTEGER NOT NULL,
    kind TEXT NOT NULL,
    rule TEXT NOT NULL,
    reason TEXT NOT NULL,
    settled INTEGER,  -- the entry that compensated for it
    PRIMARY KEY (entry, kind, rule)
) WITHOUT ROWID;

-- The files outside the workspace that an entry changed, or may yet change while it runs.
CREATE TABLE outside_files (
    entry INTEGER NOT NULL,
    path BLOB NOT NULL,
    old TEXT,
    new TEXT,
    unsaved TEXT,
    pending INTEGER NOT NULL,
    changed INTEGER NOT NULL,
    blob BLOB,
    PRIMARY KEY (entry, path)
) WITHOUT ROWID;
CREATE INDEX outside_files_pending ON outside_files (entry) WHERE pending;

-- Paths that have been ignored, and so stay out of git's objects until they are tracked.
CREATE TABLE private (
    path BLOB PRIMARY KEY
) WITHOUT ROWID;

-- For a file's content, the reason of the tier in which it was first stored. A copy of private content stays private.
CREATE TABLE content (
    hash BLOB PRIMARY KEY,
    reason INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE packs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    size INTEGER NOT NULL,
    plain_size INTEGER  -- of a compressed pack, the size that its blobs' records would have; otherwise NULL
);

CREATE TABLE blobs (
    hash BLOB PRIMARY KEY,
    pack INTEGER NOT NULL,    -- 0 for a blob that an earlier release gave a file of its own
    offset INTEGER NOT NULL,  -- in the pack, or in the run once that is decompressed
    size INTEGER NOT NULL,
    run INTEGER,              -- of a compressed blob, the offset of its run in the pack
    whole_size INTEGER        -- of a list of parts, the size of the content that they make up
) WITHOUT ROWID;
CREATE INDEX blobs_large ON blobs (size) WHERE pack = 0;
