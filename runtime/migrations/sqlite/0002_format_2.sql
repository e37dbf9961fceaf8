-- Takes onceward's tables from format 1 to format 2, on SQLite. The script for PostgreSQL says what each column holds.
--
-- The two columns are renamed so that every statement of release 0.1 fails from here on. A replica of that release reads the
-- version only at start-up, and would otherwise run calls that recovery owns.

ALTER TABLE onceward_records RENAME COLUMN owner TO lease_owner;
ALTER TABLE onceward_records RENAME COLUMN expires_at TO keep_until;
ALTER TABLE onceward_records ADD COLUMN attempts BIGINT NOT NULL DEFAULT 1;
ALTER TABLE onceward_records ADD COLUMN handler_version BIGINT NOT NULL DEFAULT 1;
ALTER TABLE onceward_records ADD COLUMN ttl_ms BIGINT;
ALTER TABLE onceward_records ADD COLUMN retry_until BIGINT;
ALTER TABLE onceward_records ADD COLUMN has_sent_key BIGINT NOT NULL DEFAULT 0;
ALTER TABLE onceward_records ADD COLUMN recovery_id BLOB;
ALTER TABLE onceward_records ADD COLUMN last_error TEXT;
ALTER TABLE onceward_records ADD COLUMN error_code TEXT;

-- The other engines have a foreign key for this, which here would hold only on connections that have switched those on.
CREATE TRIGGER onceward_records_keep_for_recovery BEFORE DELETE ON onceward_records WHEN OLD.recovery_id IS NOT NULL
BEGIN
    SELECT RAISE(ABORT, 'recovery owns this record: use `onceward calls forget --force`');
END;

ALTER TABLE onceward_steps ADD COLUMN step_order BIGINT NOT NULL DEFAULT 0;
ALTER TABLE onceward_steps ADD COLUMN committed_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE onceward_steps ADD COLUMN attempt BIGINT NOT NULL DEFAULT 0;
ALTER TABLE onceward_steps ADD COLUMN also_begun TEXT;

CREATE TABLE IF NOT EXISTS onceward_labels (
    record_id   BLOB NOT NULL,
    name        TEXT NOT NULL,
    value_hash  BLOB NOT NULL,
    value       BLOB NOT NULL,
    index_key   BIGINT NOT NULL DEFAULT 0,
    tenant      TEXT NOT NULL,
    labelled_at BIGINT NOT NULL,
    sweep_at    BIGINT NOT NULL,
    PRIMARY KEY (record_id, name, value_hash)
);

CREATE INDEX IF NOT EXISTS onceward_labels_value ON onceward_labels (value_hash);
CREATE INDEX IF NOT EXISTS onceward_labels_sweep_at ON onceward_labels (sweep_at);

CREATE TABLE IF NOT EXISTS onceward_history (
    subject_id    BLOB NOT NULL,
    id            BLOB NOT NULL,
    subject_kind  TEXT NOT NULL,
    tenant        TEXT NOT NULL,
    happened_at   BIGINT NOT NULL,
    sweep_at      BIGINT NOT NULL,
    kind          TEXT NOT NULL,
    attempt       BIGINT NOT NULL,
    detail        TEXT NOT NULL,
    is_action     BIGINT NOT NULL,
    operator_name TEXT NOT NULL,
    reason        TEXT NOT NULL,
    title         TEXT NOT NULL,
    PRIMARY KEY (subject_id, id)
);

CREATE INDEX IF NOT EXISTS onceward_history_sweep_at ON onceward_history (sweep_at);
CREATE INDEX IF NOT EXISTS onceward_history_actions ON onceward_history (happened_at) WHERE is_action = 1;

DROP TABLE onceward_schema;
CREATE TABLE onceward_schema (
    version       BIGINT NOT NULL,
    oldest_reader BIGINT NOT NULL DEFAULT 1,
    table_set     TEXT NOT NULL DEFAULT 'records',
    PRIMARY KEY (table_set, version)
);

INSERT INTO onceward_schema (table_set, version, oldest_reader) VALUES ('records', 1, 1), ('records', 2, 2);
