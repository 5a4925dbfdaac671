-- Tells this database from any that is made of its dump, in this Postgres or another.
CREATE FUNCTION this_database_v1() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database WHERE datname = current_database()
$$;

-- The database that sandbox_owner was made for. In any other, it is the original's.
ALTER TABLE installation ADD home text;
UPDATE installation SET home = this_database_v1();
