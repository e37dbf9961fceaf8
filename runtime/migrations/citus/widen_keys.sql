-- Readies onceward's tables for Citus, which needs the tenant in every unique key, and in the type of the user's own column.
-- The setting onceward.tenant_type names that type, and onceward.nobody is the tenant of a row that has none.
--
-- The tenant goes last in each key, so that a row can still be found by its id alone.
DO $$
DECLARE
    tenant_type text := current_setting('onceward.tenant_type');
    -- A record's id is a hash of its tenant's name, so each name must read back from the new type just as it was.
    standard_form text := CASE tenant_type
        WHEN 'uuid' THEN '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'
        WHEN 'bigint' THEN '^(0|-?[1-9][0-9]{0,18})$'
        ELSE '.'
    END;
    tables regclass[] := ARRAY [
        'onceward_records', 'onceward_steps', 'onceward_labels', 'onceward_history', 'onceward_outbox',
        'onceward_outbox_orders', 'onceward_recovery', 'onceward_events', 'onceward_operations'
    ];
    our_table regclass;
    old_key record;
    misfit text;
BEGIN
    IF EXISTS (
        SELECT FROM onceward_outbox o JOIN onceward_recovery v ON v.id = o.recovery_id
        WHERE o.tenant <> v.tenant AND o.state <> 'done'
    ) THEN
        RAISE 'a recovering call has sent as another tenant, which it could not follow to another shard: let it finish first';
    END IF;

    FOR old_key IN
        SELECT conrelid::regclass AS owner, conname FROM pg_constraint
        WHERE conrelid = ANY (tables) AND contype IN ('f', 'p', 'u') AND conparentid = 0 ORDER BY contype
    LOOP
        EXECUTE format('ALTER TABLE %s DROP CONSTRAINT %I', old_key.owner, old_key.conname);
    END LOOP;
    DROP INDEX onceward_recovery_record;

    -- What an operator did to a schedule is no tenant's.
    UPDATE onceward_history SET tenant = current_setting('onceward.nobody') WHERE tenant = '';
    FOREACH our_table IN ARRAY tables LOOP
        EXECUTE format('SELECT tenant FROM %s WHERE tenant !~ $1 LIMIT 1', our_table) INTO misfit USING standard_form;
        IF misfit = '' AND our_table <> 'onceward_history'::regclass THEN
            RAISE '% has rows of a runtime with no tenants, which cannot be distributed', our_table;
        ELSIF misfit <> '' THEN
            RAISE '% has the tenant %, which is not a % in its standard form', our_table, quote_literal(misfit), tenant_type;
        END IF;
        IF tenant_type <> 'text' THEN
            EXECUTE format('ALTER TABLE %s ALTER tenant TYPE %s USING tenant::%2$s', our_table, tenant_type);
        END IF;
    END LOOP;

    ALTER TABLE onceward_records ADD PRIMARY KEY (id, tenant);
    ALTER TABLE onceward_steps ADD PRIMARY KEY (record_id, name, tenant);
    ALTER TABLE onceward_labels ADD PRIMARY KEY (record_id, name, value_hash, tenant);
    ALTER TABLE onceward_history ADD PRIMARY KEY (subject_id, id, tenant);
    ALTER TABLE onceward_outbox ADD PRIMARY KEY (id, tenant);
    ALTER TABLE onceward_outbox_orders ADD PRIMARY KEY (id, tenant);
    ALTER TABLE onceward_recovery ADD PRIMARY KEY (id, tenant);
    CREATE UNIQUE INDEX onceward_recovery_record ON onceward_recovery (record_id, created_at, tenant);
    ALTER TABLE onceward_events ADD PRIMARY KEY (id, tenant);
    ALTER TABLE onceward_operations ADD PRIMARY KEY (id, tenant), ADD UNIQUE (record_id, tenant);
END $$;
