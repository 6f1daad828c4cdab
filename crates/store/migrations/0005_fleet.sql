-- Alerts for nodes, agents' heartbeats, and the cluster that a server's node is in.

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
-- The two databases share no JSON function. Until this format, an event ends with its digest, or with `suspends` after it.
INSERT INTO gpu_evidence_uses (digest, last_at, needed)
SELECT substr(event, length(event) - 65, 64), max(at),
       max(CASE WHEN kind = 'check' AND event LIKE '%,"verdict":"ok","strike":false,%' THEN 0 ELSE 1 END)
FROM (SELECT at, kind, replace(event, ',"suspends":true', '') AS event FROM gpu_events) AS events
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
