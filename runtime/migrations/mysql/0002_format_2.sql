-- Takes onceward's tables from format 1 to format 2, on MySQL and MariaDB. The script for PostgreSQL says what each column holds.
--
-- The two columns are renamed so that every statement of release 0.1 fails from here on. A replica of that release reads the
-- version only at start-up, and would otherwise run calls that recovery owns.
--
-- Each ALTER commits by itself here, and MySQL has no ADD COLUMN IF NOT EXISTS. So each is prepared only if it is still to be
-- done, and the script can be run again after it was stopped at any point.

SET @onceward_sql = IF(EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'onceward_records' AND column_name = 'expires_at'
), '
    ALTER TABLE onceward_records
        RENAME COLUMN owner TO lease_owner,
        RENAME COLUMN expires_at TO keep_until,
        ADD COLUMN attempts        BIGINT NOT NULL DEFAULT 1,
        ADD COLUMN handler_version BIGINT NOT NULL DEFAULT 1,
        ADD COLUMN ttl_ms          BIGINT,
        ADD COLUMN retry_until     BIGINT,
        ADD COLUMN has_sent_key    BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN recovery_id     BINARY(16),
        ADD COLUMN last_error      TEXT,
        ADD COLUMN error_code      VARCHAR(32)
', 'DO 0');
PREPARE onceward_step FROM @onceward_sql;
EXECUTE onceward_step;

SET @onceward_sql = IF(NOT EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'onceward_steps' AND column_name = 'step_order'
), '
    ALTER TABLE onceward_steps
        ADD COLUMN step_order   BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN committed_at BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN attempt      BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN also_begun   MEDIUMTEXT
', 'DO 0');
PREPARE onceward_step FROM @onceward_sql;
EXECUTE onceward_step;

SET @onceward_sql = IF(NOT EXISTS (
    SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'onceward_schema' AND column_name = 'table_set'
), '
    ALTER TABLE onceward_schema
        ADD COLUMN oldest_reader BIGINT NOT NULL DEFAULT 1,
        ADD COLUMN table_set     VARCHAR(32) NOT NULL DEFAULT ''records'',
        DROP PRIMARY KEY,
        ADD PRIMARY KEY (table_set, version)
', 'DO 0');
PREPARE onceward_step FROM @onceward_sql;
EXECUTE onceward_step;

DEALLOCATE PREPARE onceward_step;

CREATE TABLE IF NOT EXISTS onceward_labels (
    record_id   BINARY(32) NOT NULL,
    name        VARCHAR(64) NOT NULL,
    value_hash  BINARY(32) NOT NULL,
    value       BLOB NOT NULL,
    index_key   BIGINT NOT NULL DEFAULT 0,
    tenant      VARCHAR(255) NOT NULL,
    labelled_at BIGINT NOT NULL,
    sweep_at    BIGINT NOT NULL,
    PRIMARY KEY (record_id, name, value_hash),
    INDEX onceward_labels_value (value_hash),
    INDEX onceward_labels_sweep_at (sweep_at)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS onceward_history (
    subject_id    BINARY(32) NOT NULL,
    id            BINARY(16) NOT NULL,
    subject_kind  VARCHAR(16) NOT NULL,
    tenant        VARCHAR(255) NOT NULL,
    happened_at   BIGINT NOT NULL,
    sweep_at      BIGINT NOT NULL,
    kind          VARCHAR(32) NOT NULL,
    attempt       BIGINT NOT NULL,
    detail        TEXT NOT NULL,
    is_action     BIGINT NOT NULL,
    operator_name TEXT NOT NULL,
    reason        TEXT NOT NULL,
    title         TEXT NOT NULL,
    PRIMARY KEY (subject_id, id),
    INDEX onceward_history_sweep_at (sweep_at),
    INDEX onceward_history_actions (is_action, happened_at)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

INSERT IGNORE INTO onceward_schema (table_set, version, oldest_reader) VALUES ('records', 2, 2);
