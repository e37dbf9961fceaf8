-- Takes onceward's tables from format 1 to format 2, on PostgreSQL. It rewrites no row, whatever the size of the tables.
--
-- The two columns are renamed so that every statement of release 0.1 fails from here on. A replica of that release reads the
-- version only at start-up, and would otherwise run calls that recovery owns.

DO $$
DECLARE
    lock_timeout text := current_setting('lock_timeout');
BEGIN
    -- Autovacuum gives way only to a lock that has waited for a second. This one holds up no call while it waits.
    PERFORM set_config('lock_timeout', '1min', true);
    LOCK TABLE onceward_steps, onceward_records IN SHARE UPDATE EXCLUSIVE MODE;
    PERFORM set_config('lock_timeout', lock_timeout, true);

    -- The steps come first, as they do in the statement that commits one.
    ALTER TABLE onceward_steps
        -- A call's steps in the order of their commits, from 1. Both are 0 for a step of format 1.
        ADD COLUMN IF NOT EXISTS step_order   BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN IF NOT EXISTS committed_at BIGINT NOT NULL DEFAULT 0,
        -- The attempt that wrote the row, and the names of the other steps that it had begun and not committed, as hashes.
        ADD COLUMN IF NOT EXISTS attempt      BIGINT NOT NULL DEFAULT 0,
        ADD COLUMN IF NOT EXISTS also_begun   TEXT;

    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'onceward_records'::regclass AND attname = 'expires_at') THEN
        ALTER TABLE onceward_records RENAME owner TO lease_owner;
        -- The record expires then, unless recovery owns it.
        ALTER TABLE onceward_records RENAME expires_at TO keep_until;
        ALTER TABLE onceward_records
            -- How many attempts have begun.
            ADD COLUMN attempts        BIGINT NOT NULL DEFAULT 1,
            -- The version of the handler that began the call.
            ADD COLUMN handler_version BIGINT NOT NULL DEFAULT 1,
            -- NULL for a record of format 1.
            ADD COLUMN ttl_ms          BIGINT,
            -- No attempt begins from then on, since a remote system may have forgotten a key that it was sent. NULL for no limit.
            ADD COLUMN retry_until     BIGINT,
            -- 1 once an attempt has died, or has used key_for. The limit then stays, whatever later attempts do.
            ADD COLUMN has_sent_key    BIGINT NOT NULL DEFAULT 0,
            -- While recovery owns the call: the id of its row in onceward_recovery.
            ADD COLUMN recovery_id     BYTEA,
            -- Why the last attempt failed, if recovery has owned the call and it has not succeeded.
            ADD COLUMN last_error      TEXT;
    END IF;

    -- A release can use a set of tables if it knows the version in the oldest_reader of each of that set's rows.
    IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'onceward_schema'::regclass AND attname = 'table_set') THEN
        ALTER TABLE onceward_schema
            ADD COLUMN oldest_reader BIGINT NOT NULL DEFAULT 1,
            ADD COLUMN table_set     TEXT NOT NULL DEFAULT 'records',
            DROP CONSTRAINT onceward_schema_pkey,
            ADD PRIMARY KEY (table_set, version);
    END IF;
END $$;

INSERT INTO onceward_schema (table_set, version, oldest_reader) VALUES ('records', 2, 2) ON CONFLICT DO NOTHING;
