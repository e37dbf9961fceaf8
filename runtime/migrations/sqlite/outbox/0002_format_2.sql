-- Takes the outbox's tables from format 1 to format 2, on SQLite. The script for PostgreSQL says why.

ALTER TABLE onceward_outbox RENAME COLUMN owner TO lease_owner;
ALTER TABLE onceward_outbox ADD COLUMN lease_until BIGINT;
ALTER TABLE onceward_outbox ADD COLUMN encoding BIGINT NOT NULL DEFAULT 0;
ALTER TABLE onceward_outbox ADD COLUMN crashes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE onceward_outbox ADD COLUMN error_code TEXT;
ALTER TABLE onceward_outbox ADD COLUMN sent_by BLOB;
ALTER TABLE onceward_outbox ADD COLUMN changed_at BIGINT NOT NULL DEFAULT 0;

-- Format 1 had the end of a lease in due_at alone.
UPDATE onceward_outbox SET lease_until = due_at WHERE lease_owner IS NOT NULL;

CREATE INDEX onceward_outbox_done ON onceward_outbox (id) WHERE state = 'done';
CREATE INDEX onceward_outbox_recent ON onceward_outbox (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE onceward_schedules (
    id            BLOB NOT NULL PRIMARY KEY,
    name          TEXT NOT NULL,
    handled_until BIGINT NOT NULL,
    seen_at       BIGINT NOT NULL,
    confirmed_at  BIGINT NOT NULL,
    expression    TEXT NOT NULL,
    time_zone     TEXT NOT NULL,
    next_at       BIGINT,
    last_sent_at  BIGINT,
    last_call     BLOB,
    sent          BIGINT NOT NULL DEFAULT 0,
    missed        BIGINT NOT NULL DEFAULT 0,
    skipped       BIGINT NOT NULL DEFAULT 0
);

DROP TABLE onceward_outbox_schema;

INSERT INTO onceward_schema (table_set, version, oldest_reader) VALUES ('outbox', 2, 2) ON CONFLICT DO NOTHING;
