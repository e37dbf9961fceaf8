-- onceward's tables, format 1, for PostgreSQL. Times are milliseconds since the Unix epoch.

CREATE TABLE IF NOT EXISTS onceward_records (
    created_at      BIGINT NOT NULL,
    lease_until     BIGINT NOT NULL,
    expires_at      BIGINT NOT NULL,
    -- No later than expires_at. The index is on this copy, which a completion leaves alone, so that
    -- a completion rewrites its row within the page and touches no index.
    sweep_at        BIGINT NOT NULL,
    id              BYTEA PRIMARY KEY,
    tenant          TEXT NOT NULL,
    method          TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    state           TEXT NOT NULL,
    fingerprint     BYTEA NOT NULL,
    owner           BYTEA NOT NULL,
    outcome         BYTEA
) WITH (
    -- Room in each page for the completions of the claims just written to it.
    fillfactor = 80,
    -- Every row is deleted within a TTL, so vacuum must not wait for a fifth of the table to be dead.
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_threshold = 10000
);

CREATE INDEX IF NOT EXISTS onceward_records_sweep_at ON onceward_records (sweep_at);

CREATE TABLE IF NOT EXISTS onceward_steps (
    record_id BYTEA NOT NULL REFERENCES onceward_records (id) ON DELETE CASCADE,
    name      TEXT NOT NULL,
    tenant    TEXT NOT NULL,
    result    BYTEA NOT NULL,
    PRIMARY KEY (record_id, name)
);

CREATE TABLE IF NOT EXISTS onceward_schema (version BIGINT PRIMARY KEY);

INSERT INTO onceward_schema (version) VALUES (1) ON CONFLICT DO NOTHING;
