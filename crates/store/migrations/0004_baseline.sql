-- Format 4, the first that was released. One schema serves SQLite and PostgreSQL.
-- A released migration never changes: add the next one.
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
    first_probe_uptime BIGINT NOT NULL DEFAULT 0,

    workload    TEXT,                       -- of a pod, whose budget and stand-downs are its workload's
    departed    BIGINT NOT NULL DEFAULT 0,  -- the pod has gone, and hands its unconfirmed restores to the next
    node        TEXT,                       -- that it runs on
    probe_price BIGINT                      -- its upper end, in millijoules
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
    result         TEXT,
    workload       TEXT,
    node           TEXT,
    by_hand        BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX actions_by_subject ON actions (subject, kind, id);
CREATE INDEX actions_unfinished ON actions (id) WHERE result IS NULL;
CREATE INDEX actions_by_workload ON actions (workload, id) WHERE workload IS NOT NULL;
CREATE INDEX actions_by_node ON actions (node, id) WHERE node IS NOT NULL;
CREATE INDEX actions_by_time ON actions (started_at);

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
CREATE INDEX journal_routine ON journal (at) WHERE level = 'routine';
CREATE INDEX journal_notable ON journal (subject, id) WHERE level <> 'routine';
CREATE INDEX journal_returners ON journal (id) WHERE kind = 'gate.returner';

-- The ledger. Text that is not known is '', and a time that is not known is 0.

-- Only ever added to. An event that comes twice, as in a second import, is kept once.
CREATE TABLE gpu_events (
    gpu    TEXT   NOT NULL,  -- a UUID, or 'serial:' and a serial without its leading zeros
    at     BIGINT NOT NULL,
    kind   TEXT   NOT NULL,
    node   TEXT   NOT NULL,
    event  TEXT   NOT NULL,  -- JSON, as `ledger export` writes it
    PRIMARY KEY (gpu, at, kind, node)
);
CREATE INDEX gpu_events_by_time ON gpu_events (at);

-- Tools' raw output, gzipped and in base64, by the SHA-256 of the text.
CREATE TABLE gpu_evidence (
    digest TEXT NOT NULL PRIMARY KEY,
    packed TEXT NOT NULL
);

-- What the events come to. It changes in the transaction that adds them.
CREATE TABLE gpus (
    gpu        TEXT   NOT NULL PRIMARY KEY,
    serial_key TEXT   NOT NULL,
    serial     TEXT   NOT NULL,
    model      TEXT   NOT NULL,
    ruling     TEXT   NOT NULL CHECK (ruling IN ('', 'condemned', 'pardoned')),
    ruled_at   BIGINT NOT NULL,
    reason     TEXT   NOT NULL,
    parole_at  BIGINT NOT NULL,
    seen_at    BIGINT NOT NULL,
    suspended  BIGINT NOT NULL DEFAULT 0  -- the pardon only suspends a condemnation
);
CREATE INDEX gpus_by_serial ON gpus (serial_key);
CREATE INDEX gpus_ruled ON gpus (gpu) WHERE ruling <> '';

-- The gate and its agents.

-- One that enforces and one that only reports are two gates, even under one name.
CREATE TABLE gates (
    id         {id},
    name       TEXT   NOT NULL,
    enforce    BIGINT NOT NULL,
    watcher    BIGINT REFERENCES watchers (id),  -- the lease; none after a clean stop
    epoch      BIGINT NOT NULL,
    tripped_at BIGINT,                           -- the breaker
    tripped_by TEXT,
    hindrances TEXT   NOT NULL DEFAULT '',       -- what its holder cannot do just now, a line each
    UNIQUE (name, enforce)
);

-- One row for each Node object that a gate has dealt with.
CREATE TABLE nodes (
    gate         BIGINT NOT NULL,
    uid          TEXT   NOT NULL,
    name         TEXT   NOT NULL,
    state        TEXT   NOT NULL,
    since_at     BIGINT NOT NULL,
    since_boot   BIGINT NOT NULL,
    since_uptime BIGINT NOT NULL,
    gone         BIGINT NOT NULL,
    closed       BIGINT NOT NULL DEFAULT 0,  -- only `explain` still reads it
    details      TEXT   NOT NULL,            -- a JSON object, to which fields may be added

    -- What a page counts by, out of `details`. `trouble` is '', 'overdue', 'budget' or 'other'.
    phase   TEXT   NOT NULL DEFAULT '',
    trouble TEXT   NOT NULL DEFAULT '',
    leaving BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (gate, uid)
);
CREATE INDEX nodes_by_name ON nodes (name);
CREATE INDEX nodes_open ON nodes (gate) WHERE closed = 0;
CREATE INDEX nodes_present ON nodes (gate, state, phase, trouble) WHERE gone = 0;
CREATE INDEX nodes_in_order ON nodes (gate, name, state, phase, trouble) WHERE gone = 0;

-- Operators' orders, until their gate has obeyed or declined them.
CREATE TABLE gate_orders (
    id      {id},
    gate    BIGINT NOT NULL,
    verb    TEXT   NOT NULL,
    node    TEXT   NOT NULL,
    uid     TEXT,
    made_by TEXT   NOT NULL,
    reason  TEXT   NOT NULL
);

-- Each node's latest draw on each hourly budget, for that hour.
CREATE TABLE gate_spending (
    gate         BIGINT NOT NULL,
    budget       TEXT   NOT NULL,
    uid          TEXT   NOT NULL,
    spent_at     BIGINT NOT NULL,
    spent_boot   BIGINT NOT NULL,
    spent_uptime BIGINT NOT NULL,
    PRIMARY KEY (gate, budget, uid)
);

-- What each node's agent last said. A change is a new row, so that the gate can read on from a serial.
CREATE TABLE agents (
    serial {id},
    gate   TEXT NOT NULL,  -- its name
    node   TEXT NOT NULL,
    uid    TEXT NOT NULL,  -- '' if the agent's token names none
    news   TEXT NOT NULL,  -- a JSON object, to which fields may be added
    UNIQUE (gate, node)
);

-- A gate's wish for one phase on one node, until it has read the answer or given up.
CREATE TABLE agent_calls (
    id      {id},
    gate    TEXT   NOT NULL,
    enforce BIGINT NOT NULL,
    node    TEXT   NOT NULL,
    uid     TEXT   NOT NULL,
    phase   TEXT   NOT NULL,
    remark  TEXT,
    answer  TEXT
);

-- The service: findings, alerts and notifications.

-- The latest results of scheduled work, as JSON, for every replica to show.
CREATE TABLE findings (
    kind TEXT   NOT NULL,
    name TEXT   NOT NULL,
    at   BIGINT NOT NULL,
    body TEXT   NOT NULL,
    PRIMARY KEY (kind, name)
);

-- Those that are firing, as JSON.
CREATE TABLE alerts (
    name    TEXT NOT NULL,
    subject TEXT NOT NULL,
    alert   TEXT NOT NULL,
    PRIMARY KEY (name, subject)
);

-- Each is kept up by the processes that deliver to it.
CREATE TABLE receivers (
    name    TEXT   PRIMARY KEY,  -- a URL may be a secret
    seen_at BIGINT NOT NULL
);

-- A change of an alert, until its receiver has taken it. Each receiver gets its own in order.
CREATE TABLE outbox (
    id          {id},
    receiver    TEXT   NOT NULL,
    alert       TEXT   NOT NULL,
    resolved_at BIGINT,
    attempts    BIGINT NOT NULL DEFAULT 0,
    not_before  BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX outbox_by_receiver ON outbox (receiver, id);
