-- Takes recovery's tables from format 1 to format 2, on SQLite. The script for PostgreSQL says what each step is for.

ALTER TABLE onceward_recovery ADD COLUMN is_orphan BIGINT NOT NULL DEFAULT 0;
ALTER TABLE onceward_recovery ADD COLUMN encoding BIGINT NOT NULL DEFAULT 0;
ALTER TABLE onceward_recovery ADD COLUMN handler_version BIGINT NOT NULL DEFAULT 1;

UPDATE onceward_recovery AS v SET state = 'succeeded' FROM onceward_records r
WHERE r.id = v.record_id AND r.created_at = v.created_at
  AND v.state NOT IN ('compensating', 'compensated') AND r.state = 'completed'
  AND substr(r.outcome, 1, 1) = x'01' AND substr(r.outcome, 6, 1) <> x'08';
DELETE FROM onceward_outbox WHERE state = 'dormant' AND recovery_id IN (SELECT id FROM onceward_recovery WHERE state = 'succeeded');
DELETE FROM onceward_recovery WHERE state = 'succeeded';

UPDATE onceward_recovery AS v SET is_orphan = 1 FROM onceward_records r
WHERE r.id = v.record_id AND r.created_at = v.created_at AND v.state NOT IN ('compensating', 'compensated')
  AND (v.state NOT IN ('pending', 'parked') OR r.state NOT IN ('reserved', 'released'));

UPDATE onceward_recovery AS v SET is_orphan = 1, record_id = CAST(id || zeroblob(16) AS BLOB)
WHERE state <> 'compensated'
  AND NOT EXISTS (SELECT 1 FROM onceward_records r WHERE r.id = v.record_id AND r.created_at = v.created_at);

INSERT INTO onceward_records
    (id, tenant, method, idempotency_key, state, fingerprint, lease_owner, created_at, lease_until, keep_until, sweep_at)
SELECT record_id, tenant, method,
    CASE WHEN CAST(idempotency_key AS TEXT) GLOB '*[^ -~]*' OR instr(idempotency_key, x'00')
        THEN hex(idempotency_key) ELSE CAST(idempotency_key AS TEXT) END,
    'parked', x'', id, created_at, changed_at, changed_at, created_at
FROM onceward_recovery WHERE is_orphan = 1 AND record_id NOT IN (SELECT id FROM onceward_records);

UPDATE onceward_records AS r
SET attempts = v.attempts, last_error = v.last_error, recovery_id = CASE WHEN v.state <> 'compensated' THEN v.id END,
    retry_until = v.park_at, has_sent_key = 1,
    state = CASE
        WHEN v.state IN ('compensating', 'compensated') THEN v.state
        WHEN v.state = 'parked' OR v.is_orphan = 1 THEN 'parked'
        WHEN r.state = 'reserved' THEN 'reserved'
        ELSE 'unfinished'
    END
FROM onceward_recovery v WHERE r.id = v.record_id AND r.created_at = v.created_at;

DELETE FROM onceward_recovery WHERE state = 'compensated';
UPDATE onceward_recovery AS v
SET queue = v.method, due_at = NULL, request = CASE WHEN r.outcome IS NULL THEN request END,
    context = CASE WHEN r.outcome IS NULL THEN context ELSE x'' END
FROM onceward_records r WHERE r.id = v.record_id AND r.state = 'parked';

ALTER TABLE onceward_recovery DROP COLUMN state;
ALTER TABLE onceward_recovery DROP COLUMN attempts;
ALTER TABLE onceward_recovery DROP COLUMN last_error;
ALTER TABLE onceward_recovery DROP COLUMN park_at;
ALTER TABLE onceward_recovery DROP COLUMN park_after_ms;

ALTER TABLE onceward_recovery ADD COLUMN wait_id BLOB;
ALTER TABLE onceward_recovery ADD COLUMN wait_until BIGINT;
ALTER TABLE onceward_recovery ADD COLUMN has_waited BIGINT NOT NULL DEFAULT 0;
ALTER TABLE onceward_recovery ADD COLUMN cancel TEXT NOT NULL DEFAULT 'forbidden';
ALTER TABLE onceward_recovery ADD COLUMN cancel_at BIGINT;
ALTER TABLE onceward_recovery ADD COLUMN was_resumed_to_cancel BIGINT NOT NULL DEFAULT 0;
ALTER TABLE onceward_recovery ADD COLUMN operation_owner BLOB;
ALTER TABLE onceward_recovery ADD COLUMN is_announced BIGINT NOT NULL DEFAULT 0;

CREATE INDEX onceward_recovery_operations ON onceward_recovery (operation_owner, id) WHERE operation_owner IS NOT NULL;

CREATE TABLE onceward_operations (
    id        BLOB NOT NULL PRIMARY KEY,
    record_id BLOB NOT NULL UNIQUE,
    tenant    TEXT NOT NULL,
    owner     BLOB,
    progress  BLOB
);

CREATE INDEX onceward_operations_owner ON onceward_operations (owner, id);

CREATE TRIGGER onceward_records_delete_operation AFTER DELETE ON onceward_records
BEGIN
    DELETE FROM onceward_operations WHERE record_id = OLD.id;
END;

CREATE TABLE onceward_events (
    id         BLOB NOT NULL PRIMARY KEY,
    tenant     TEXT NOT NULL,
    name       TEXT NOT NULL,
    event_key  TEXT NOT NULL,
    state      TEXT NOT NULL,
    changed_at BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    waiter     BLOB,
    kind       BIGINT NOT NULL,
    payload    BLOB,
    sent_by    BLOB,
    waited_by  BLOB
);

CREATE INDEX onceward_events_expiry ON onceward_events (keep_until);
CREATE INDEX onceward_events_unread ON onceward_events (changed_at) WHERE state = 'signalled';

DROP TABLE onceward_recovery_schema;

INSERT INTO onceward_schema (table_set, version, oldest_reader) VALUES ('recovery', 2, 2) ON CONFLICT DO NOTHING;
