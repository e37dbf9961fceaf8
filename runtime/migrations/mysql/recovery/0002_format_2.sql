-- Takes recovery's tables from format 1 to format 2, on MySQL and MariaDB. The script for PostgreSQL says what each step is for.
--
-- Each ALTER commits by itself here, and MySQL has no ADD COLUMN IF NOT EXISTS. So each is prepared only if it is still to be
-- done, and the script can be run again after it was stopped at any point.

SET @onceward_sql = IF(NOT EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'onceward_recovery' AND column_name = 'is_orphan'
), '
    ALTER TABLE onceward_recovery
        ADD COLUMN is_orphan BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN encoding  BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN handler_version BIGINT NOT NULL DEFAULT 1,
        ADD COLUMN wait_id    BINARY(32),
        ADD COLUMN wait_until BIGINT,
        ADD COLUMN has_waited BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN cancel     VARCHAR(16) NOT NULL DEFAULT ''forbidden'',
        ADD COLUMN cancel_at  BIGINT,
        ADD COLUMN was_resumed_to_cancel BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN operation_owner BINARY(32),
        ADD COLUMN is_announced    BIGINT NOT NULL DEFAULT 0,
        ADD INDEX onceward_recovery_operations (operation_owner, id)
', 'DO 0');
PREPARE onceward_step FROM @onceward_sql;
EXECUTE onceward_step;

-- Until the record has its recovery_id, a call's state is still in this table.
SET @onceward_has_state = EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'onceward_recovery' AND column_name = 'state'
);

SET @onceward_sql = IF(@onceward_has_state, '
    DELETE v, o FROM onceward_recovery v
    JOIN onceward_records r ON r.id = v.record_id AND r.created_at = v.created_at
    LEFT JOIN onceward_outbox o ON o.recovery_id = v.id AND o.state = ''dormant''
    WHERE v.state NOT IN (''compensating'', ''compensated'') AND r.state = ''completed''
      AND SUBSTR(r.outcome, 1, 1) = UNHEX(''01'') AND SUBSTR(r.outcome, 6, 1) <> UNHEX(''08'')
', 'DO 0');
PREPARE onceward_step FROM @onceward_sql;
EXECUTE onceward_step;

SET @onceward_sql = IF(@onceward_has_state, '
    UPDATE onceward_recovery v
    LEFT JOIN onceward_records r ON r.id = v.record_id AND r.created_at = v.created_at
    SET v.record_id = IF(r.id IS NULL, RPAD(v.id, 32, UNHEX(''00'')), v.record_id), v.is_orphan = 1
    WHERE r.recovery_id IS NULL AND v.state <> ''compensated'' AND (r.id IS NULL OR v.state <> ''compensating''
      AND (v.state NOT IN (''pending'', ''parked'') OR r.state NOT IN (''reserved'', ''released'')))
', 'DO 0');
PREPARE onceward_step FROM @onceward_sql;
EXECUTE onceward_step;

SET @onceward_sql = IF(@onceward_has_state, '
    INSERT INTO onceward_records
        (id, tenant, method, idempotency_key, state, fingerprint, lease_owner, created_at, lease_until, keep_until, sweep_at)
    SELECT v.record_id, v.tenant, v.method,
        IF(HEX(v.idempotency_key) REGEXP ''^([2-6].|7[^F])*$'', CONVERT(v.idempotency_key USING latin1), HEX(v.idempotency_key)),
        ''parked'', '''', v.id, v.created_at, v.changed_at, v.changed_at, v.created_at
    FROM onceward_recovery v LEFT JOIN onceward_records r ON r.id = v.record_id
    WHERE v.is_orphan = 1 AND r.id IS NULL
', 'DO 0');
PREPARE onceward_step FROM @onceward_sql;
EXECUTE onceward_step;

SET @onceward_sql = IF(@onceward_has_state, '
    UPDATE onceward_records r JOIN onceward_recovery v ON r.id = v.record_id AND r.created_at = v.created_at
    SET r.attempts = v.attempts, r.last_error = v.last_error, r.recovery_id = IF(v.state = ''compensated'', NULL, v.id),
        r.retry_until = v.park_at, r.has_sent_key = 1,
        r.state = CASE
            WHEN v.state IN (''compensating'', ''compensated'') THEN v.state
            WHEN v.state = ''parked'' OR v.is_orphan = 1 THEN ''parked''
            WHEN r.state = ''reserved'' THEN ''reserved''
            ELSE ''unfinished''
        END
    WHERE r.recovery_id IS NULL
', 'DO 0');
PREPARE onceward_step FROM @onceward_sql;
EXECUTE onceward_step;

SET @onceward_sql = IF(@onceward_has_state, '
    DELETE FROM onceward_recovery WHERE state = ''compensated''
', 'DO 0');
PREPARE onceward_step FROM @onceward_sql;
EXECUTE onceward_step;

SET @onceward_sql = IF(@onceward_has_state, '
    ALTER TABLE onceward_recovery
        DROP COLUMN state,
        DROP COLUMN attempts,
        DROP COLUMN last_error,
        DROP COLUMN park_at,
        DROP COLUMN park_after_ms,
        ADD FOREIGN KEY (record_id) REFERENCES onceward_records (id)
', 'DO 0');
PREPARE onceward_step FROM @onceward_sql;
EXECUTE onceward_step;

DEALLOCATE PREPARE onceward_step;

CREATE TABLE IF NOT EXISTS onceward_events (
    id         BINARY(32) NOT NULL PRIMARY KEY,
    tenant     VARCHAR(255) NOT NULL,
    name       VARCHAR(255) NOT NULL,
    event_key  VARCHAR(255) NOT NULL,
    state      VARCHAR(16) NOT NULL,
    changed_at BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    waiter     BINARY(16),
    kind       BIGINT NOT NULL,
    payload    LONGBLOB,
    sent_by    BINARY(32),
    waited_by  BINARY(32),
    INDEX onceward_events_expiry (keep_until),
    INDEX onceward_events_unread (state, changed_at)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS onceward_operations (
    id        BINARY(16) NOT NULL PRIMARY KEY,
    record_id BINARY(32) NOT NULL UNIQUE,
    tenant    VARCHAR(255) NOT NULL,
    owner     BINARY(32),
    progress  LONGBLOB,
    INDEX onceward_operations_owner (owner, id),
    FOREIGN KEY (record_id) REFERENCES onceward_records (id) ON DELETE CASCADE
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

DROP TABLE IF EXISTS onceward_recovery_schema;

UPDATE onceward_recovery v JOIN onceward_records r ON r.id = v.record_id
SET v.queue = v.method, v.due_at = NULL,
    v.request = IF(r.outcome IS NULL, v.request, NULL), v.context = IF(r.outcome IS NULL, v.context, '')
WHERE r.state = 'parked';

INSERT IGNORE INTO onceward_schema (table_set, version, oldest_reader) VALUES ('recovery', 2, 2);
