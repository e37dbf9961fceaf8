-- Partitions onceward_records by a hash of its id, so that autovacuum works on several smaller tables at once. No other key will do,
-- because the primary key must stay `id` alone.
--
-- Run it once onceward has made its tables. It fails if a policy would hide a row from it, so if you have forced row-level security, first
-- run ALTER TABLE onceward_records NO FORCE ROW LEVEL SECURITY. Grants and policies are not copied.

BEGIN;
SET LOCAL row_security = off;
ALTER TABLE onceward_records RENAME TO onceward_records_old;
CREATE TABLE onceward_records (LIKE onceward_records_old INCLUDING ALL) PARTITION BY HASH (id);
DO $$ BEGIN FOR n IN 0..3 LOOP
    EXECUTE format('CREATE TABLE onceward_records_%s PARTITION OF onceward_records
        FOR VALUES WITH (MODULUS 4, REMAINDER %s)
        WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000)', n, n);
END LOOP; END $$;
INSERT INTO onceward_records SELECT * FROM onceward_records_old;
DROP TABLE onceward_records_old CASCADE;
ALTER TABLE onceward_steps ADD FOREIGN KEY (record_id) REFERENCES onceward_records (id) ON DELETE CASCADE;
ALTER TABLE IF EXISTS onceward_recovery ADD FOREIGN KEY (record_id) REFERENCES onceward_records (id);
ALTER TABLE IF EXISTS onceward_operations ADD FOREIGN KEY (record_id) REFERENCES onceward_records (id) ON DELETE CASCADE;
COMMIT;
