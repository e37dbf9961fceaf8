-- onceward's tables, format 1, for MySQL and MariaDB. Times are milliseconds since the Unix epoch.

CREATE TABLE IF NOT EXISTS onceward_records (
    id              BINARY(32) PRIMARY KEY,
    tenant          VARCHAR(255) NOT NULL,
    method          TEXT NOT NULL,
    idempotency_key VARCHAR(1020) NOT NULL,
    state           VARCHAR(16) NOT NULL,
    fingerprint     VARBINARY(255) NOT NULL,
    owner           BINARY(16) NOT NULL,
    created_at      BIGINT NOT NULL,
    lease_until     BIGINT NOT NULL,
    expires_at      BIGINT NOT NULL,
    -- No later than expires_at. The index is on this copy, which a completion leaves alone.
    sweep_at        BIGINT NOT NULL,
    outcome         LONGBLOB,
    INDEX onceward_records_sweep_at (sweep_at)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS onceward_steps (
    record_id BINARY(32) NOT NULL,
    -- Binary, because every text collation takes some different names for the same.
    name      VARBINARY(255) NOT NULL,
    tenant    VARCHAR(255) NOT NULL,
    result    LONGBLOB NOT NULL,
    PRIMARY KEY (record_id, name),
    FOREIGN KEY (record_id) REFERENCES onceward_records (id) ON DELETE CASCADE
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS onceward_schema (version BIGINT PRIMARY KEY) ENGINE = InnoDB;

INSERT IGNORE INTO onceward_schema (version) VALUES (1);
