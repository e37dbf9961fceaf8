-- Takes onceward's tables from format 1 to format 2, on PostgreSQL. It rewrites no row, whatever the size of the tables.
--
-- The two columns are renamed so that every statement of release 0.1 fails from here on. A replica of that release reads the
-- version only at start-up, and would otherwise run calls that recovery owns.
--
-- A record's id is a SHA-256 of its tenant, method and key. In idempotency_key, a quote, a backslash and any byte outside printable ASCII
-- are escaped. lease_owner is the attempt that may write, and lease_until is when its lease ends or the call was completed. Its state is:
--
--   reserved      an attempt is running, or died
--   failed        the last attempt failed before it could have an effect
--   unfinished    the last attempt failed, and the call may have done part of its work
--   waiting       the call sleeps or waits for an event
--   parked        the call waits for an operator
--   compensating  outcome holds an error, and the steps are being undone; then compensated
--   completed     outcome holds the reply or the recorded error
--   spent         the effect committed without its outcome

DO $$
DECLARE
    lock_timeout text := current_setting('lock_timeout');
    granted record;
    new_table text;
    old_policy record;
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
            -- Why the last attempt failed, if the call has not succeeded, and the gRPC code or the refusal's reason in that.
            ADD COLUMN last_error      TEXT,
            ADD COLUMN error_code      TEXT;

        -- What operators find a call by. Neither this table nor the next has a foreign key, since their rows may outlive the record.
        CREATE TABLE IF NOT EXISTS onceward_labels (
            record_id   BYTEA NOT NULL,
            name        TEXT NOT NULL,
            -- A SHA-256 of the whole value, and its first 255 bytes.
            value_hash  BYTEA NOT NULL,
            value       BYTEA NOT NULL,
            -- 0, or the check value of an index key. The hash is then an HMAC under that key, and the value is encrypted.
            index_key   BIGINT NOT NULL DEFAULT 0,
            tenant      TEXT NOT NULL,
            -- A label from before its record's created_at is that of an earlier call with the same key.
            labelled_at BIGINT NOT NULL,
            -- When the sweep next looks whether anything still needs it.
            sweep_at    BIGINT NOT NULL,
            PRIMARY KEY (record_id, name, value_hash)
        );
        CREATE INDEX IF NOT EXISTS onceward_labels_value ON onceward_labels (value_hash);
        CREATE INDEX IF NOT EXISTS onceward_labels_sweep_at ON onceward_labels (sweep_at);

        -- What has happened to each call that did not simply succeed, and all that operators have done.
        CREATE TABLE IF NOT EXISTS onceward_history (
            -- For a 'call' its record's id; for an 'outgoing' call its id in the outbox and 16 zeros; for any 'other' a SHA-256.
            subject_id    BYTEA NOT NULL,
            id            BYTEA NOT NULL,
            subject_kind  TEXT NOT NULL,
            tenant        TEXT NOT NULL,
            happened_at   BIGINT NOT NULL,
            -- It is deleted from then on, once its call has no record.
            sweep_at      BIGINT NOT NULL,
            kind          TEXT NOT NULL,
            attempt       BIGINT NOT NULL,
            detail        TEXT NOT NULL,
            -- 1 for what an operator did to the subject: who that was, why, and the subject in words.
            is_action     BIGINT NOT NULL,
            operator_name TEXT NOT NULL,
            reason        TEXT NOT NULL,
            title         TEXT NOT NULL,
            PRIMARY KEY (subject_id, id)
        );
        CREATE INDEX IF NOT EXISTS onceward_history_sweep_at ON onceward_history (sweep_at);
        CREATE INDEX IF NOT EXISTS onceward_history_actions ON onceward_history (happened_at) WHERE is_action = 1;

        -- The new tables get the grants and the row-level security that the records have.
        FOREACH new_table IN ARRAY ARRAY ['onceward_labels', 'onceward_history'] LOOP
            FOR granted IN
                SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
                FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = 'onceward_records'::regclass
            LOOP
                EXECUTE format('GRANT %s ON %I TO %s', granted.privilege_type, new_table, granted.grantee);
            END LOOP;
            IF (SELECT relrowsecurity FROM pg_class WHERE oid = 'onceward_records'::regclass) THEN
                EXECUTE format('ALTER TABLE %I ENABLE ROW LEVEL SECURITY', new_table);
            END IF;
            IF (SELECT relforcerowsecurity FROM pg_class WHERE oid = 'onceward_records'::regclass) THEN
                EXECUTE format('ALTER TABLE %I FORCE ROW LEVEL SECURITY', new_table);
            END IF;
            BEGIN
                FOR old_policy IN
                    SELECT *, (SELECT string_agg(quote_ident(role), ', ') FROM unnest(roles) AS role) AS role_list
                    FROM pg_policies WHERE schemaname = current_schema() AND tablename = 'onceward_records'
                LOOP
                    EXECUTE format('CREATE POLICY %I ON %I AS %s FOR %s TO %s %s %s', old_policy.policyname, new_table,
                        old_policy.permissive, old_policy.cmd, old_policy.role_list,
                        'USING (' || old_policy.qual || ')', 'WITH CHECK (' || old_policy.with_check || ')');
                END LOOP;
            EXCEPTION WHEN undefined_column OR undefined_table THEN
                -- A policy reads more than the tenant. With none, the table shows nothing, and start-up asks for them.
                RAISE WARNING 'the policies of onceward_records do not fit %: give that its own', new_table;
            END;
        END LOOP;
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
