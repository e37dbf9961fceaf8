-- Takes the outbox's tables from format 1 to format 2, on PostgreSQL.
--
-- The column is renamed so that no relay of release 0.1 can take a call from here on. It would not read the encoding.

-- A row for each schedule that a replica has declared. It is no tenant's.
CREATE TABLE IF NOT EXISTS onceward_schedules (
    -- A SHA-256 of the name.
    id            BYTEA NOT NULL PRIMARY KEY,
    name          TEXT NOT NULL,
    -- Each occurrence up to this time has been sent, or counted as missed or skipped.
    handled_until BIGINT NOT NULL,
    -- When any replica last looked at it.
    seen_at       BIGINT NOT NULL,
    -- The definition that was declared last, when a replica that has it last looked, and the next occurrence by it.
    confirmed_at  BIGINT NOT NULL,
    expression    TEXT NOT NULL,
    time_zone     TEXT NOT NULL,
    next_at       BIGINT,
    -- The last occurrence that was sent, and the id of its call in onceward_outbox.
    last_sent_at  BIGINT,
    last_call     BYTEA,
    -- How many occurrences have been sent; passed over for a later one; and held back by an undelivered predecessor.
    sent          BIGINT NOT NULL DEFAULT 0,
    missed        BIGINT NOT NULL DEFAULT 0,
    skipped       BIGINT NOT NULL DEFAULT 0
);

DO $$
DECLARE
    lock_timeout text := current_setting('lock_timeout');
    granted record;
BEGIN
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'onceward_outbox'::regclass AND attname = 'owner') THEN
        -- Autovacuum gives way only to a lock that has waited for a second. This one holds up no call while it waits.
        PERFORM set_config('lock_timeout', '1min', true);
        LOCK TABLE onceward_outbox IN SHARE UPDATE EXCLUSIVE MODE;
        PERFORM set_config('lock_timeout', lock_timeout, true);

        ALTER TABLE onceward_outbox RENAME owner TO lease_owner;
        -- How the payload is stored: 0 is as it was given, and 1 encrypted.
        ALTER TABLE onceward_outbox ADD COLUMN encoding BIGINT NOT NULL DEFAULT 0;
        -- How many of its leases in a row have ended with no result, as when a process dies. Each is counted in advance.
        ALTER TABLE onceward_outbox ADD COLUMN crashes BIGINT NOT NULL DEFAULT 0;
        -- The gRPC code or the refusal's reason in last_error.
        ALTER TABLE onceward_outbox ADD COLUMN error_code TEXT;
        -- The id of the record of the keyed call that sent it. That call's labels are its labels too.
        ALTER TABLE onceward_outbox ADD COLUMN sent_by BYTEA;
        -- When it last died, failed in a new way or was released as a compensation. Zero if it never has.
        ALTER TABLE onceward_outbox ADD COLUMN changed_at BIGINT NOT NULL DEFAULT 0;

        -- Whoever may use the outbox's table may use the new one beside it.
        FOR granted IN
            SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
            FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = 'onceward_outbox'::regclass
        LOOP
            EXECUTE format('GRANT %s ON onceward_schedules TO %s', granted.privilege_type, granted.grantee);
        END LOOP;
    END IF;
END $$;

-- A call that is 'done' keeps its destination, and has no due_at. Any relay deletes it, once none is ahead of it in its order.
CREATE INDEX IF NOT EXISTS onceward_outbox_done ON onceward_outbox (id) WHERE state = 'done';

-- For a poll whose cost does not depend on the number of destinations. The sum keeps every other statement from using it.
CREATE INDEX IF NOT EXISTS onceward_outbox_recent ON onceward_outbox ((due_at + 0)) WHERE due_at + 0 IS NOT NULL;

DROP TABLE IF EXISTS onceward_outbox_schema;

INSERT INTO onceward_schema (table_set, version, oldest_reader) VALUES ('outbox', 2, 2) ON CONFLICT DO NOTHING;
