-- One schema for SQLite and PostgreSQL. A released migration never changes: add the next one.
--
-- Times and durations are microseconds, and flags are 0 or 1. A moment is three columns: the wall
-- clock (_at), an id of the host's boot (_boot) and the time since that boot (_uptime).
-- {id} stands for a key that rises and is never used twice.

-- One row for each process that watches. On SQLite it is alive while it holds its lock file.
CREATE TABLE watchers (
    id          {id},
    description TEXT   NOT NULL,
    renewed_at  BIGINT NOT NULL  -- PostgreSQL only, on the database's clock
);

CREATE TABLE subjects (
    name        TEXT   NOT NULL PRIMARY KEY,
    url         TEXT   NOT NULL,
    recipe      TEXT   NOT NULL,
    may_restore BIGINT NOT NULL,

    -- The lease. No watcher means that the last one stopped cleanly.
    watcher BIGINT REFERENCES watchers (id),
    epoch   BIGINT NOT NULL DEFAULT 0,

    -- Operators and the authority.
    serial               BIGINT NOT NULL DEFAULT 0,
    unconfirmed_restores BIGINT NOT NULL DEFAULT 0,
    last_restore         BIGINT NOT NULL DEFAULT 0,  -- the id of an action
    gave_up              BIGINT NOT NULL DEFAULT 0,
    in_outage            BIGINT NOT NULL DEFAULT 0,

    -- The sentinel's last word.
    state         TEXT   NOT NULL DEFAULT 'starting',
    detail        TEXT   NOT NULL DEFAULT '',
    cause         TEXT,
    refusal       TEXT,
    failing       BIGINT NOT NULL DEFAULT 0,
    failures      BIGINT NOT NULL DEFAULT 0,
    next_probe_at BIGINT,
    updated_at    BIGINT NOT NULL,

    -- The sentinel's memory.
    engine             TEXT,
    model              TEXT,
    worked             BIGINT NOT NULL DEFAULT 0,
    passed             BIGINT NOT NULL DEFAULT 0,
    passed_model       TEXT,
    sleeps             BIGINT NOT NULL DEFAULT 0,
    proof_at           BIGINT,
    proof_by           TEXT,
    quick_starts       BIGINT NOT NULL DEFAULT 0,
    first_probe_at     BIGINT NOT NULL DEFAULT 0,
    first_probe_boot   BIGINT NOT NULL DEFAULT 0,
    first_probe_uptime BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX subjects_in_outage ON subjects (name) WHERE in_outage = 1;
CREATE INDEX subjects_unconfirmed ON subjects (last_restore) WHERE unconfirmed_restores > 0;

CREATE TABLE stand_downs (
    id           {id},
    subject      TEXT,             -- none covers every subject
    since_at     BIGINT NOT NULL,
    since_boot   BIGINT NOT NULL,
    since_uptime BIGINT NOT NULL,
    length       BIGINT NOT NULL CHECK (length > 0),
    made_by      TEXT   NOT NULL,
    reason       TEXT,
    closed_at    BIGINT            -- lifted, or seen to have run out
);
CREATE INDEX stand_downs_open ON stand_downs (subject) WHERE closed_at IS NULL;

-- An operator's wish for a restore, until the subject's watcher collects it.
CREATE TABLE requests (
    subject      TEXT   NOT NULL PRIMARY KEY,
    asked_by     TEXT   NOT NULL,
    asked_at     BIGINT NOT NULL,
    asked_boot   BIGINT NOT NULL,
    asked_uptime BIGINT NOT NULL
);

-- Every permit ever given. A row spends budget whether or not it has a result.
CREATE TABLE actions (
    id             {id},
    kind           TEXT   NOT NULL,
    subject        TEXT   NOT NULL,
    epoch          BIGINT NOT NULL,
    started_at     BIGINT NOT NULL,
    started_boot   BIGINT NOT NULL,
    started_uptime BIGINT NOT NULL,
    time_limit     BIGINT NOT NULL,
    process        TEXT,
    finished_at    BIGINT,
    result         TEXT
);
CREATE INDEX actions_by_subject ON actions (subject, kind, id);
CREATE INDEX actions_unfinished ON actions (id) WHERE result IS NULL;

CREATE TABLE journal (
    id      {id},
    at      BIGINT NOT NULL,
    subject TEXT,                  -- none is about the whole fleet
    kind    TEXT   NOT NULL,
    version BIGINT NOT NULL,
    level   TEXT   NOT NULL,
    message TEXT   NOT NULL,
    fields  TEXT   NOT NULL        -- a JSON object
);
CREATE INDEX journal_by_subject ON journal (subject, id);
