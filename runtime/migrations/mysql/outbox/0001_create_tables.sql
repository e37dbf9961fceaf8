-- The tables of onceward's outbox, version 1, for MySQL and MariaDB. Times are milliseconds since the Unix epoch.

CREATE TABLE IF NOT EXISTS onceward_outbox (
    -- A UUID, in the order of sending within one process.
    id              BINARY(16) NOT NULL PRIMARY KEY,
    -- A service's full name; 'topic:' and a topic's; or 'onceward:done' in that state.
    -- Binary, because every text collation merges some names.
    destination     VARBINARY(512) NOT NULL,
    method          TEXT NOT NULL,
    tenant          VARCHAR(255) NOT NULL,
    -- 'pending'; 'dead'; 'dormant' for a compensation that is not released; or 'done' for a call that is
    -- delivered or withdrawn and has yet to be deleted.
    state           VARCHAR(16) NOT NULL,
    -- When a relay may next take it: after its delay, its backoff or its lease. NULL for a dead letter, a dormant
    -- call, and a call that waits for the one in after_id.
    due_at          BIGINT,
    created_at      BIGINT NOT NULL,
    eligible_at     BIGINT NOT NULL,
    -- The start of the first attempt that may have had an effect.
    first_effect_at BIGINT,
    timeout_ms      BIGINT NOT NULL,
    -- How long the receiver remembers a key. Zero if it keeps none.
    ttl_ms          BIGINT NOT NULL,
    attempts        BIGINT NOT NULL DEFAULT 0,
    owner           BINARY(16),
    after_id        BINARY(16),
    -- If a step of a recovering call wrote it: that call's id in onceward_recovery.
    recovery_id     BINARY(16),
    -- Above zero for a compensation. The highest goes first.
    undo_order      BIGINT NOT NULL,
    -- These are NULL or empty for none. A key that is in the request is not in metadata_key.
    last_error      TEXT,
    order_key       VARCHAR(255) NOT NULL,
    metadata_key    TEXT NOT NULL,
    traceparent     TEXT NOT NULL,
    tracestate      TEXT NOT NULL,
    payload         LONGBLOB NOT NULL,
    INDEX onceward_outbox_due (destination, due_at),
    INDEX onceward_outbox_after (after_id),
    INDEX onceward_outbox_recovery (recovery_id, state),
    INDEX onceward_outbox_dead (state)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- A row for each order key that has calls. A sender holds its lock until it commits, which fixes the order.
CREATE TABLE IF NOT EXISTS onceward_outbox_orders (
    -- A SHA-256 of the tenant and the key.
    id          BINARY(32) NOT NULL PRIMARY KEY,
    tenant      VARCHAR(255) NOT NULL,
    last_id     BINARY(16) NOT NULL,
    previous_id BINARY(16)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- A release can use these tables if it knows the version in every row's oldest_reader.
CREATE TABLE IF NOT EXISTS onceward_outbox_schema (
    version       BIGINT NOT NULL PRIMARY KEY,
    oldest_reader BIGINT NOT NULL
) ENGINE = InnoDB;

INSERT IGNORE INTO onceward_outbox_schema (version, oldest_reader) VALUES (1, 1);
