-- The tables of onceward's recovery, version 1, for SQLite. Times are milliseconds since the Unix epoch.
-- Recovery needs the outbox's tables too.

-- A row for each call of a method with `recovery`, until it has a reply or its compensation is long over.
CREATE TABLE IF NOT EXISTS onceward_recovery (
    id              BLOB NOT NULL PRIMARY KEY,
    -- The id and created_at of its record. A record that is deleted and made again is another call's. There is no
    -- foreign key, because a call whose record is gone must still be shown.
    record_id       BLOB NOT NULL,
    created_at      BIGINT NOT NULL,
    tenant          TEXT NOT NULL,
    method          TEXT NOT NULL,
    idempotency_key BLOB NOT NULL,
    -- 'pending', 'parked', 'compensating', 'compensated' or 'orphaned', since changed_at.
    state           TEXT NOT NULL,
    changed_at      BIGINT NOT NULL,
    -- Who looks at it next, and when: a replica that serves this method if it is pending, and otherwise ('') any.
    queue           TEXT NOT NULL,
    due_at          BIGINT,
    attempts        BIGINT NOT NULL,
    -- How many attempts had been made when an operator last resumed it. They do not count towards max_attempts.
    counted_from    BIGINT NOT NULL,
    -- How many attempts since then had no caller. Each doubles the wait for the next.
    resumes         BIGINT NOT NULL,
    -- No attempt begins after park_at, which is park_after_ms from the first or from an operator's override.
    park_at         BIGINT NOT NULL,
    park_after_ms   BIGINT NOT NULL,
    -- How long the record is kept once its compensations are delivered.
    retention_ms    BIGINT NOT NULL,
    -- These four are empty for none.
    last_error      TEXT NOT NULL,
    traceparent     TEXT NOT NULL,
    tracestate      TEXT NOT NULL,
    context         BLOB NOT NULL,
    -- NULL once the call has an outcome.
    request         BLOB
);

CREATE UNIQUE INDEX IF NOT EXISTS onceward_recovery_record ON onceward_recovery (record_id, created_at);
CREATE INDEX IF NOT EXISTS onceward_recovery_due ON onceward_recovery (queue, due_at);

-- A release can use these tables if it knows the version in every row's oldest_reader.
CREATE TABLE IF NOT EXISTS onceward_recovery_schema (
    version       BIGINT NOT NULL PRIMARY KEY,
    oldest_reader BIGINT NOT NULL
);

INSERT INTO onceward_recovery_schema (version, oldest_reader) VALUES (1, 1) ON CONFLICT DO NOTHING;
