-- Finds the events of a type near any position. It goes by stretches of 256 positions, because Postgres stores
-- equal keys once: with the position itself, the index would be ten times the size. It serves whatever the old one did.
CREATE INDEX IF NOT EXISTS events_by_type ON events (session, type, (position >> 8));
DROP INDEX events_session_type_idx;

-- The session list leaves out the archived, which come to be nearly all.
CREATE INDEX IF NOT EXISTS sessions_unarchived ON sessions (workspace, created_at, id) WHERE archived_at IS NULL;

-- A workspace's rows add up to its numbers of sessions. Each change adds a row, so that none waits for another.
CREATE TABLE session_counts (workspace integer NOT NULL, sessions bigint NOT NULL, archived bigint NOT NULL);
CREATE INDEX ON session_counts (workspace);

CREATE FUNCTION count_session() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO session_counts VALUES (
        coalesce(new.workspace, old.workspace),
        num_nonnulls(new.key) - num_nonnulls(old.key),
        num_nonnulls(new.archived_at) - num_nonnulls(old.archived_at)
    );
    RETURN NULL;
END $$;

CREATE TRIGGER count_session AFTER INSERT OR DELETE OR UPDATE OF archived_at ON sessions
    FOR EACH ROW EXECUTE FUNCTION count_session();

INSERT INTO session_counts SELECT workspace, count(*), count(archived_at) FROM sessions GROUP BY workspace;
