-- The gate, its agents, and pods as subjects.

-- A pardon that only suspends a condemnation.
ALTER TABLE gpus ADD COLUMN suspended BIGINT NOT NULL DEFAULT 0;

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
    PRIMARY KEY (gate, uid)
);
CREATE INDEX nodes_by_name ON nodes (name);
CREATE INDEX nodes_open ON nodes (gate) WHERE closed = 0;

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

-- A pod is a subject of its own, whose budget and stand-downs are its workload's.
ALTER TABLE subjects ADD COLUMN workload TEXT;
-- The pod has gone, and the row waits to hand its unconfirmed restores to the next.
ALTER TABLE subjects ADD COLUMN departed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE actions ADD COLUMN workload TEXT;
CREATE INDEX actions_by_workload ON actions (workload, id) WHERE workload IS NOT NULL;
