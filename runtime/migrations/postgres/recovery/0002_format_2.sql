-- Takes recovery's tables from format 1 to format 2, on PostgreSQL.
--
-- A call's state, attempts, deadline and last error move to its record, which also says that recovery owns it. What stays here is the saved
-- request, and when the call is next looked at. The only records that change are those with a row here.

-- A row for each event that has been signalled or waited for.
CREATE TABLE IF NOT EXISTS onceward_events (
    -- A SHA-256 of the tenant, the name and the key.
    id         BYTEA NOT NULL PRIMARY KEY,
    tenant     TEXT NOT NULL,
    name       TEXT NOT NULL,
    event_key  TEXT NOT NULL,
    -- Since changed_at: 'open' once a call has waited for it, 'signalled', 'read' by that call, or 'closed' with no signal.
    -- A 'new' row is as good as none.
    state      TEXT NOT NULL,
    changed_at BIGINT NOT NULL,
    -- It expires then, unless its waiter has yet to come back for it.
    keep_until BIGINT NOT NULL,
    -- The id in onceward_recovery of the call that waits for it, or has.
    waiter     BYTEA,
    -- The kind of its value, and the value while that is unread. Both are as for a step's result.
    kind       BIGINT NOT NULL,
    payload    BYTEA,
    -- The ids of the records of the calls that signalled it and that waited for it, if there are such calls.
    sent_by    BYTEA,
    waited_by  BYTEA
);

CREATE INDEX IF NOT EXISTS onceward_events_expiry ON onceward_events (keep_until);
CREATE INDEX IF NOT EXISTS onceward_events_unread ON onceward_events (changed_at) WHERE state = 'signalled';

DO $$
DECLARE
    lock_timeout text := current_setting('lock_timeout');
    forced regclass[];
    forced_table regclass;
    granted record;
    new_table text;
    old_policy record;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'onceward_recovery'::regclass AND attname = 'state') THEN
        RETURN;
    END IF;

    -- Autovacuum gives way only to a lock that has waited for a second. This one holds up no call while it waits.
    PERFORM set_config('lock_timeout', '1min', true);
    LOCK TABLE onceward_records, onceward_outbox, onceward_recovery IN SHARE UPDATE EXCLUSIVE MODE;
    PERFORM set_config('lock_timeout', lock_timeout, true);

    ALTER TABLE onceward_recovery
        -- 1 if a replica without recovery deleted the call's record or ended the call, as format 1 allowed. It is never run again.
        ADD COLUMN is_orphan BIGINT NOT NULL DEFAULT 0,
        -- How the request and the context are stored: 0 is as they were given, and 1 encrypted.
        ADD COLUMN encoding  BIGINT NOT NULL DEFAULT 0,
        -- A copy of the record's, so that a replica finds only the calls that it can run.
        ADD COLUMN handler_version BIGINT NOT NULL DEFAULT 1,
        -- The wait that the call has reached and that is not over, and its deadline. For an event, the id is that of its row.
        ADD COLUMN wait_id    BYTEA,
        ADD COLUMN wait_until BIGINT,
        -- 1 once the call has been suspended at any wait.
        ADD COLUMN has_waited BIGINT NOT NULL DEFAULT 0,
        -- 'forbidden', 'allowed', 'requested' or 'passed' its point of no return; and when the call is cancelled by itself, if that is allowed.
        ADD COLUMN cancel     TEXT NOT NULL DEFAULT 'forbidden',
        ADD COLUMN cancel_at  BIGINT,
        -- 1 once the call was parked, and has been resumed so that it could be cancelled.
        ADD COLUMN was_resumed_to_cancel BIGINT NOT NULL DEFAULT 0,
        -- For a long-running operation: its owner, as in onceward_operations, and 1 once anyone has been told its name.
        ADD COLUMN operation_owner BYTEA,
        ADD COLUMN is_announced    BIGINT NOT NULL DEFAULT 0;

    CREATE INDEX onceward_recovery_operations ON onceward_recovery (operation_owner, id) WHERE operation_owner IS NOT NULL;

    -- A row for each long-running operation, for as long as its record is kept.
    CREATE TABLE onceward_operations (
        -- The id that its call has, or had, in onceward_recovery. The operation is named after it.
        id        BYTEA NOT NULL PRIMARY KEY,
        record_id BYTEA NOT NULL UNIQUE REFERENCES onceward_records (id) ON DELETE CASCADE,
        tenant    TEXT NOT NULL,
        -- A SHA-256 of the tenant and the caller. NULL once the operation has been deleted.
        owner     BYTEA,
        -- Its latest progress, stored as a step's result is.
        progress  BYTEA
    );
    CREATE INDEX onceward_operations_owner ON onceward_operations (owner, id);

    -- The new tables get the grants and the row-level security that recovery's table has.
    FOREACH new_table IN ARRAY ARRAY ['onceward_events', 'onceward_operations'] LOOP
        FOR granted IN
            SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
            FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = 'onceward_recovery'::regclass
        LOOP
            EXECUTE format('GRANT %s ON %I TO %s', granted.privilege_type, new_table, granted.grantee);
        END LOOP;
        IF (SELECT relrowsecurity FROM pg_class WHERE oid = 'onceward_recovery'::regclass) THEN
            EXECUTE format('ALTER TABLE %I ENABLE ROW LEVEL SECURITY', new_table);
        END IF;
        IF (SELECT relforcerowsecurity FROM pg_class WHERE oid = 'onceward_recovery'::regclass) THEN
            EXECUTE format('ALTER TABLE %I FORCE ROW LEVEL SECURITY', new_table);
        END IF;
        BEGIN
            FOR old_policy IN
                SELECT *, (SELECT string_agg(quote_ident(role), ', ') FROM unnest(roles) AS role) AS role_list
                FROM pg_policies WHERE schemaname = current_schema() AND tablename = 'onceward_recovery'
            LOOP
                EXECUTE format('CREATE POLICY %I ON %I AS %s FOR %s TO %s %s %s', old_policy.policyname, new_table,
                    old_policy.permissive, old_policy.cmd, old_policy.role_list,
                    'USING (' || old_policy.qual || ')', 'WITH CHECK (' || old_policy.with_check || ')');
            END LOOP;
        EXCEPTION WHEN undefined_column OR undefined_table THEN
            -- A policy reads more than the tenant. With none, the table shows nothing, and start-up asks for them.
            RAISE WARNING 'the policies of onceward_recovery do not fit %: give that its own', new_table;
        END;
    END LOOP;

    -- Row-level security must hide no call from what follows. With row_security off, a statement that a policy would limit fails.
    forced := ARRAY (
        SELECT oid::regclass FROM pg_class
        WHERE relforcerowsecurity AND oid IN ('onceward_records'::regclass, 'onceward_outbox'::regclass, 'onceward_recovery'::regclass)
    );
    FOREACH forced_table IN ARRAY forced LOOP
        EXECUTE format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', forced_table);
    END LOOP;
    SET LOCAL row_security = off;

    -- A call that a replica without recovery has completed with a reply is over. Only an error's outcome begins with field 1.
    WITH succeeded AS (
        DELETE FROM onceward_recovery v USING onceward_records r
        WHERE r.id = v.record_id AND r.created_at = v.created_at
          AND v.state NOT IN ('compensating', 'compensated') AND r.state = 'completed'
          AND substr(r.outcome, 1, 1) = decode('01', 'hex') AND substr(r.outcome, 6, 1) <> decode('08', 'hex')
        RETURNING v.id
    )
    DELETE FROM onceward_outbox WHERE state = 'dormant' AND recovery_id IN (SELECT id FROM succeeded);

    -- Any other that such a replica has ended is an orphan.
    UPDATE onceward_recovery v SET is_orphan = 1 FROM onceward_records r
    WHERE r.id = v.record_id AND r.created_at = v.created_at AND v.state NOT IN ('compensating', 'compensated')
      AND (v.state NOT IN ('pending', 'parked') OR r.state NOT IN ('reserved', 'released'));

    -- So is one that has lost its record. It gets another under an id of its own, since its key may be a later call's by now.
    WITH lost AS (
        UPDATE onceward_recovery v SET is_orphan = 1, record_id = id || decode(repeat('00', 16), 'hex')
        WHERE state <> 'compensated'
          AND NOT EXISTS (SELECT FROM onceward_records r WHERE r.id = v.record_id AND r.created_at = v.created_at)
        RETURNING *
    )
    INSERT INTO onceward_records
        (id, tenant, method, idempotency_key, state, fingerprint, lease_owner, created_at, lease_until, keep_until, sweep_at)
    SELECT record_id, tenant, method, encode(idempotency_key, 'escape'), 'parked', '', id, created_at, changed_at, changed_at, created_at
    FROM lost;

    UPDATE onceward_records r
    SET attempts = v.attempts, last_error = v.last_error, recovery_id = CASE WHEN v.state <> 'compensated' THEN v.id END,
        retry_until = v.park_at, has_sent_key = 1,
        state = CASE
            WHEN v.state IN ('compensating', 'compensated') THEN v.state
            WHEN v.state = 'parked' OR v.is_orphan = 1 THEN 'parked'
            WHEN r.state = 'reserved' THEN 'reserved'
            ELSE 'unfinished'
        END
    FROM onceward_recovery v WHERE r.id = v.record_id AND r.created_at = v.created_at;

    -- Recovery has no more to do for a call that is compensated, and nothing for one that is parked. That one goes back to its
    -- method's queue, where it is looked for once an operator has resumed it.
    DELETE FROM onceward_recovery WHERE state = 'compensated';
    UPDATE onceward_recovery v
    SET queue = v.method, due_at = NULL, request = CASE WHEN r.outcome IS NULL THEN request END,
        context = CASE WHEN r.outcome IS NULL THEN context ELSE '' END
    FROM onceward_records r WHERE r.id = v.record_id AND r.state = 'parked';

    ALTER TABLE onceward_recovery
        DROP COLUMN state,
        DROP COLUMN attempts,
        DROP COLUMN last_error,
        DROP COLUMN park_at,
        DROP COLUMN park_after_ms,
        -- Not even SQL can delete a record from under its call.
        ADD FOREIGN KEY (record_id) REFERENCES onceward_records (id);

    SET LOCAL row_security TO DEFAULT;
    FOREACH forced_table IN ARRAY forced LOOP
        EXECUTE format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', forced_table);
    END LOOP;
END $$;

DROP TABLE IF EXISTS onceward_recovery_schema;

INSERT INTO onceward_schema (table_set, version, oldest_reader) VALUES ('recovery', 2, 2) ON CONFLICT DO NOTHING;
