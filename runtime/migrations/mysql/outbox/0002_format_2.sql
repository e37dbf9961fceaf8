-- Takes the outbox's tables from format 1 to format 2, on MySQL and MariaDB. The script for PostgreSQL says why.
--
-- Each ALTER commits by itself here, and MySQL has no ADD COLUMN IF NOT EXISTS. So each is prepared only if it is still to be
-- done, and the script can be run again after it was stopped at any point.

SET @onceward_sql = IF(EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'onceward_outbox' AND column_name = 'owner'
), '
    ALTER TABLE onceward_outbox
        RENAME COLUMN owner TO lease_owner,
        ADD COLUMN lease_until BIGINT,
        ADD COLUMN encoding    BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN crashes     BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN error_code  VARCHAR(32),
        ADD COLUMN sent_by     BINARY(32),
        ADD COLUMN changed_at  BIGINT NOT NULL DEFAULT 0,
        ADD INDEX onceward_outbox_recent (due_at)
', 'DO 0');
PREPARE onceward_step FROM @onceward_sql;
EXECUTE onceward_step;

DEALLOCATE PREPARE onceward_step;

CREATE TABLE IF NOT EXISTS onceward_schedules (
    id            BINARY(32) NOT NULL PRIMARY KEY,
    name          VARCHAR(255) NOT NULL,
    handled_until BIGINT NOT NULL,
    seen_at       BIGINT NOT NULL,
    confirmed_at  BIGINT NOT NULL,
    expression    TEXT NOT NULL,
    time_zone     TEXT NOT NULL,
    next_at       BIGINT,
    last_sent_at  BIGINT,
    last_call     BINARY(16),
    sent          BIGINT NOT NULL DEFAULT 0,
    missed        BIGINT NOT NULL DEFAULT 0,
    skipped       BIGINT NOT NULL DEFAULT 0
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

DROP TABLE IF EXISTS onceward_outbox_schema;

-- Format 1 had the end of a lease in due_at alone.
UPDATE onceward_outbox SET lease_until = due_at WHERE lease_owner IS NOT NULL AND lease_until IS NULL;

INSERT IGNORE INTO onceward_schema (table_set, version, oldest_reader) VALUES ('outbox', 2, 2);
