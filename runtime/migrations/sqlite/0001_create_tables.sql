-- onceward's tables, format 1, for SQLite. Times are milliseconds since the Unix epoch.

CREATE TABLE IF NOT EXISTS onceward_records (
    id              BLOB NOT NULL PRIMARY KEY,
    tenant          TEXT NOT NULL,
    method          TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    state           TEXT NOT NULL,
    fingerprint     BLOB NOT NULL,
    owner           BLOB NOT NULL,
    created_at      BIGINT NOT NULL,
    lease_until     BIGINT NOT NULL,
    expires_at      BIGINT NOT NULL,
    -- No later than expires_at. The index is on this copy, which a completion leaves alone.
    sweep_at        BIGINT NOT NULL,
    outcome         BLOB
);

CREATE INDEX IF NOT EXISTS onceward_records_sweep_at ON onceward_records (sweep_at);

CREATE TABLE IF NOT EXISTS onceward_steps (
    record_id BLOB NOT NULL,
    name      TEXT NOT NULL,
    tenant    TEXT NOT NULL,
    result    BLOB NOT NULL,
    PRIMARY KEY (record_id, name)
);

-- A foreign key would cascade only on connections that have switched foreign keys on.
CREATE TRIGGER IF NOT EXISTS onceward_records_delete_steps AFTER DELETE ON onceward_records
BEGIN
    DELETE FROM onceward_steps WHERE record_id = OLD.id;
END;

CREATE TABLE IF NOT EXISTS onceward_schema (version BIGINT NOT NULL PRIMARY KEY);

INSERT INTO onceward_schema (version) VALUES (1) ON CONFLICT DO NOTHING;
