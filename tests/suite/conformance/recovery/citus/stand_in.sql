-- As much of Citus's catalog, functions and settings as onceward uses, for a PostgreSQL that does not have the extension.
-- It moves no row, and takes any statement. Like Citus, it wants the distribution column in every unique index.
SET allow_system_table_mods = on;

CREATE TABLE pg_catalog.pg_dist_partition (logicalrelid regclass PRIMARY KEY, partmethod "char", partkey text, colocationid integer);
GRANT ALL ON pg_dist_partition TO public;

CREATE FUNCTION pg_catalog.create_distributed_table(name regclass, key text, colocate_with text DEFAULT NULL) RETURNS void AS $$
DECLARE
    key_column pg_attribute := (SELECT a FROM pg_attribute a WHERE attrelid = name AND attname = key);
BEGIN
    IF key IS NOT NULL AND EXISTS (SELECT FROM pg_index WHERE indrelid = name AND indisunique AND key_column.attnum <> ALL (indkey)) THEN
        RAISE 'a unique index of % lacks %', name, key;
    END IF;
    -- Tables are colocated if their columns have one type.
    INSERT INTO pg_dist_partition VALUES (name, CASE WHEN key IS NULL THEN 'n' ELSE 'h' END, key, key_column.atttypid);
END $$ LANGUAGE plpgsql;

CREATE FUNCTION pg_catalog.citus_add_local_table_to_metadata(regclass) RETURNS void
    LANGUAGE sql AS $$ INSERT INTO pg_dist_partition VALUES ($1, 'n') $$;
CREATE FUNCTION pg_catalog.undistribute_table(regclass) RETURNS void
    LANGUAGE sql AS 'DELETE FROM pg_dist_partition WHERE logicalrelid = $1';
CREATE FUNCTION pg_catalog.truncate_local_data_after_distributing_table(regclass) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION pg_catalog.column_to_column_name(regclass, text) RETURNS text LANGUAGE sql AS 'SELECT $2';
CREATE FUNCTION pg_catalog.relation_is_a_known_shard(regclass) RETURNS boolean LANGUAGE sql AS 'SELECT false';
CREATE FUNCTION pg_catalog.get_shard_id_for_distribution_column(regclass, anyelement) RETURNS bigint
    LANGUAGE sql AS 'SELECT hashtext($2::text)::bigint & 3';

ALTER ROLE ALL SET citus.version = 'a stand-in';
ALTER ROLE ALL SET citus.propagate_set_commands = 'none';
