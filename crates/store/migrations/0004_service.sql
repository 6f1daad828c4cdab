-- One service: prices, hosts, alerts and notifications.

-- The node that a subject runs on, and the upper end of its probes' price in millijoules.
ALTER TABLE subjects ADD COLUMN node TEXT;
ALTER TABLE subjects ADD COLUMN probe_price BIGINT;
ALTER TABLE actions ADD COLUMN node TEXT;
ALTER TABLE actions ADD COLUMN by_hand BIGINT NOT NULL DEFAULT 0;
CREATE INDEX actions_by_node ON actions (node, id) WHERE node IS NOT NULL;
CREATE INDEX actions_by_time ON actions (started_at);

-- What a page counts by, out of `details`. `trouble` is '', 'overdue', 'budget' or 'other'.
ALTER TABLE nodes ADD COLUMN phase TEXT NOT NULL DEFAULT '';
ALTER TABLE nodes ADD COLUMN trouble TEXT NOT NULL DEFAULT '';
ALTER TABLE nodes ADD COLUMN leaving BIGINT NOT NULL DEFAULT 0;
CREATE INDEX nodes_present ON nodes (gate, state, phase, trouble) WHERE gone = 0;
CREATE INDEX nodes_in_order ON nodes (gate, name, state, phase, trouble) WHERE gone = 0;

CREATE INDEX gpus_ruled ON gpus (gpu) WHERE ruling <> '';
CREATE INDEX journal_routine ON journal (at) WHERE level = 'routine';
CREATE INDEX journal_notable ON journal (subject, id) WHERE level <> 'routine';
CREATE INDEX journal_returners ON journal (id) WHERE kind = 'gate.returner';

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
