-- Alerts for nodes, agents' heartbeats, the cluster that a server's node is in, and machines' outages.

-- The name of a node's alert, or '', and the times between which it fires.
ALTER TABLE nodes ADD COLUMN alert TEXT NOT NULL DEFAULT '';
ALTER TABLE nodes ADD COLUMN alert_from BIGINT NOT NULL DEFAULT 0;
ALTER TABLE nodes ADD COLUMN alert_until BIGINT NOT NULL DEFAULT 0;
UPDATE nodes
SET alert_until = 9223372036854775807,
    alert = CASE
        WHEN state IN ('rejected', 'quarantined', 'terminating') THEN 'GpuCondemned'
        WHEN state IN ('failed', 'would_terminate') THEN 'GpuFault'
        WHEN state = 'terminated' THEN 'NodeTerminated'
        ELSE 'NodeUnverified'
    END
WHERE gone = 0 AND trouble <> '';
CREATE INDEX nodes_alerting ON nodes (gate, alert_until) WHERE alert <> '';

-- A count that rises for as long as an agent keeps calling. No two hosts need agree on the time.
CREATE TABLE agent_heartbeats (
    gate  TEXT   NOT NULL,  -- its name
    node  TEXT   NOT NULL,
    beats BIGINT NOT NULL,
    PRIMARY KEY (gate, node)
);

-- Two clusters may have nodes of one name, and a cluster is known by its gate's name.
ALTER TABLE subjects ADD COLUMN gate TEXT;
ALTER TABLE actions ADD COLUMN gate TEXT;

-- An export reads the events a page at a time, and those of one imported list share their time.
DROP INDEX gpu_events_by_time;
CREATE INDEX gpu_events_in_order ON gpu_events (at, kind, gpu, node);

-- When each piece of evidence was last referred to, and whether by anything but a check that passed.
CREATE TABLE gpu_evidence_uses (
    digest  TEXT   NOT NULL PRIMARY KEY,
    last_at BIGINT NOT NULL,
    needed  BIGINT NOT NULL
);
-- Until this format, an event does not say whether the rest of its check passed, so all evidence is needed.
-- The two databases share no JSON function. Such an event ends with its digest, or with `suspends` after it.
INSERT INTO gpu_evidence_uses (digest, last_at, needed)
SELECT substr(event, length(event) - 65, 64), max(at), 1
FROM (SELECT at, replace(event, ',"suspends":true', '') AS event FROM gpu_events) AS events
WHERE event LIKE '%,"evidence":"%'
GROUP BY 1;
CREATE INDEX gpu_evidence_of_passes ON gpu_evidence_uses (last_at) WHERE needed = 0;

-- Whether a server has shown no life since a moment, and whether that has outlasted its excuse.
ALTER TABLE subjects ADD COLUMN unproved BIGINT NOT NULL DEFAULT 0;
ALTER TABLE subjects ADD COLUMN unproved_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE subjects ADD COLUMN unproved_boot BIGINT NOT NULL DEFAULT 0;
ALTER TABLE subjects ADD COLUMN unproved_uptime BIGINT NOT NULL DEFAULT 0;
ALTER TABLE subjects ADD COLUMN overdue BIGINT NOT NULL DEFAULT 0;
ALTER TABLE subjects ADD COLUMN sleeps_on_purpose BIGINT NOT NULL DEFAULT 0;

-- A watcher's latest heartbeat. On PostgreSQL, `heartbeat_at` is on the database's clock.
ALTER TABLE watchers ADD COLUMN heartbeat_at BIGINT;
ALTER TABLE watchers ADD COLUMN heartbeat_boot BIGINT NOT NULL DEFAULT 0;
ALTER TABLE watchers ADD COLUMN heartbeat_uptime BIGINT NOT NULL DEFAULT 0;

-- Why that heartbeat does not vouch for this row: 'stuck', 'unsaved' or 'rejected'.
ALTER TABLE subjects ADD COLUMN lag TEXT;
ALTER TABLE gates ADD COLUMN lag TEXT;
CREATE INDEX subjects_lagging ON subjects (watcher) WHERE lag IS NOT NULL;

-- How many records the journal has taken under this lease, so that a repeated commit adds none twice.
ALTER TABLE subjects ADD COLUMN records_saved BIGINT NOT NULL DEFAULT 0;
ALTER TABLE gates ADD COLUMN records_saved BIGINT NOT NULL DEFAULT 0;

-- The fault that a restore was for, and the subject's `last_restore` before it.
ALTER TABLE actions ADD COLUMN cause TEXT;
ALTER TABLE actions ADD COLUMN previous BIGINT NOT NULL DEFAULT 0;

-- Turns in an outage: the restore after which it was last convicted, whether it waits for its turn, and
-- whether no restore has cured any subject since its own first.
ALTER TABLE subjects ADD COLUMN convicted_after BIGINT NOT NULL DEFAULT 0;
ALTER TABLE subjects ADD COLUMN queued BIGINT NOT NULL DEFAULT 0;
ALTER TABLE subjects ADD COLUMN in_streak BIGINT NOT NULL DEFAULT 0;
UPDATE subjects SET convicted_after = last_restore WHERE gave_up = 1;
CREATE INDEX subjects_queued ON subjects (name) WHERE queued = 1;

-- The gist of what an alert's receivers last heard.
ALTER TABLE alerts ADD COLUMN stage TEXT NOT NULL DEFAULT '';

-- A receiver gets each subject's notifications in order. One from before this format has none, and
-- goes before all that follow it.
ALTER TABLE outbox ADD COLUMN subject TEXT;
CREATE INDEX outbox_by_subject ON outbox (receiver, subject, id);

-- The stable name of a subject's `refusal`, while it has one.
ALTER TABLE subjects ADD COLUMN refusal_code TEXT NOT NULL DEFAULT 'unknown';
UPDATE subjects SET refusal_code = 'budget_spent' WHERE refusal LIKE 'the budget of%';

-- Actions on nodes join the restores. Their `subject` is the node's name and `gate` is the gate's.
-- `budget` is the one that the action draws on, until its hour is over.
ALTER TABLE actions ADD COLUMN uid TEXT;
ALTER TABLE actions ADD COLUMN budget TEXT NOT NULL DEFAULT '';
INSERT INTO actions (kind, subject, uid, gate, budget, epoch, time_limit, result,
                     started_at, started_boot, started_uptime)
SELECT CASE WHEN budget = 'remedies' THEN 'remedy' ELSE 'terminate' END,
       coalesce(nodes.name, gate_spending.uid), gate_spending.uid, gates.name, budget, 0, 0, 'unknown',
       spent_at, spent_boot, spent_uptime
FROM gate_spending
JOIN gates ON gates.id = gate_spending.gate
LEFT JOIN nodes ON nodes.gate = gate_spending.gate AND nodes.uid = gate_spending.uid;
DROP TABLE gate_spending;
CREATE UNIQUE INDEX actions_open_on_nodes ON actions (gate, uid, kind) WHERE result IS NULL;
CREATE INDEX actions_on_budgets ON actions (gate) WHERE budget <> '';
CREATE INDEX actions_by_result ON actions (kind, result);

-- The tools whose output an agent's answer holds, as JSON.
ALTER TABLE agent_calls ADD COLUMN tools TEXT NOT NULL DEFAULT '[]';

-- Every machine that a gate has had. Slurm's have '' as their gate, and their name as their UID.
CREATE TABLE machines (
    gate     TEXT   NOT NULL,  -- its name
    uid      TEXT   NOT NULL,
    seen_at  BIGINT NOT NULL,
    ended_at BIGINT,
    host     TEXT   NOT NULL,  -- its instance's id, or without one its node's name
    machine  TEXT   NOT NULL,  -- a JSON object, to which fields may be added
    PRIMARY KEY (gate, uid)
);
CREATE INDEX machines_by_host ON machines (host);

-- Each time that a fault had one of them out of service.
CREATE TABLE outages (
    gate     TEXT   NOT NULL,
    uid      TEXT   NOT NULL,
    began_at BIGINT NOT NULL,
    outage   TEXT   NOT NULL,  -- a JSON object, to which fields may be added
    PRIMARY KEY (gate, uid, began_at)
);

-- What `burn` measured on each card that passed. It follows from `gpu_events`, and finds a card's peers.
CREATE TABLE gpu_runs (
    peers   TEXT   NOT NULL,
    gpu     TEXT   NOT NULL,
    at      BIGINT NOT NULL,
    figures TEXT   NOT NULL,  -- a JSON object of numbers
    PRIMARY KEY (peers, gpu, at)
);
CREATE INDEX gpu_runs_by_time ON gpu_runs (peers, at);

-- For the list of nodes with the latest change first.
CREATE INDEX nodes_by_age ON nodes (gate, since_at DESC, name, state) WHERE gone = 0;
