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
    seen_at    BIGINT NOT NULL
);
CREATE INDEX gpus_by_serial ON gpus (serial_key);
