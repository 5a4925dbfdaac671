-- An event of another thread that the primary thread's log shows too.
ALTER TABLE events ADD is_shared boolean NOT NULL DEFAULT false;
CREATE INDEX ON events (session, thread_id, position) WHERE thread_id IS NOT NULL;

-- The few events of which the latest must be found at once, however long the log is.
CREATE INDEX ON events (session, type, position) WHERE type IN (
    'state.snapshot', 'project.progress', 'wait.started', 'wait.ended', 'session.thread_created',
    'user.define_outcome', 'span.outcome_evaluation_start', 'span.outcome_evaluation_end'
);

-- Costs are in millionths of a US dollar.
ALTER TABLE sessions ADD cost bigint NOT NULL DEFAULT 0, ADD budget bigint;
CREATE INDEX ON sessions (workspace) WHERE stop_reason = 'budget_reached';
ALTER TABLE workspaces ADD monthly_cap bigint, ADD cap_standing text;

-- It outlasts the sessions. Each connection adds to a row of its own, so that appends never wait for each other.
CREATE TABLE spending (
    workspace integer NOT NULL,
    month timestamptz NOT NULL,
    writer integer NOT NULL,
    cost bigint NOT NULL,
    PRIMARY KEY (workspace, month, writer)
);

-- append_v1, with threads and cost.
DROP FUNCTION append_v1;
CREATE FUNCTION append_v2(
    session_id text, held_epoch bigint, seen_revision bigint,
    ids text[], types text[], bodies bytea[], threads text[], are_shared boolean[], concerns_harness boolean,
    new_status text, new_stop_reason text, opened_calls text[], closed_calls text[], spent bigint[],
    is_progress boolean, releases boolean, wake_in_seconds float8, taken_from_inbox text[]
) RETURNS TABLE (id text, epoch bigint, revision bigint, length bigint, updated_at timestamptz)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    s sessions;
    added integer := cardinality(ids);
    tick interval := '1 microsecond';
    moment timestamptz := clock_timestamp();
BEGIN
    SELECT * INTO s FROM sessions WHERE sessions.id = session_id FOR NO KEY UPDATE;
    IF NOT FOUND OR (held_epoch IS NOT NULL
        AND (s.owner IS NULL OR s.epoch <> held_epoch OR s.revision <> seen_revision)) THEN
        RETURN;
    END IF;

    moment := greatest(moment, s.updated_at);
    INSERT INTO events (session, workspace, position, processed_at, id, type, body, thread_id, is_shared)
    SELECT s.key, s.workspace, s.length + n - 1, moment + n * tick, ids[n], types[n], bodies[n],
        threads[n], are_shared[n]
    FROM generate_series(1, added) AS n;
    IF cardinality(taken_from_inbox) > 0 THEN
        DELETE FROM inbox WHERE session = s.key AND inbox.id = ANY (taken_from_inbox);
    END IF;

    IF spent[5] > 0 THEN
        INSERT INTO spending VALUES (s.workspace, date_trunc('month', moment, 'UTC'), pg_backend_pid(), spent[5])
        ON CONFLICT (workspace, month, writer) DO UPDATE SET cost = spending.cost + excluded.cost;
    END IF;

    IF s.status = 'running' THEN
        s.active := s.active + (moment - s.updated_at);
    END IF;
    IF new_status IS NOT NULL THEN
        s.status := new_status;
        s.stop_reason := new_stop_reason;
    END IF;
    IF cardinality(opened_calls) + cardinality(closed_calls) > 0 THEN
        s.open_calls := ARRAY(SELECT c FROM unnest(s.open_calls || opened_calls) AS c WHERE c <> ALL (closed_calls));
    END IF;
    IF is_progress THEN
        s.crashes := 0;
    END IF;
    IF releases THEN
        s.owner := NULL;
    END IF;
    IF releases OR wake_in_seconds IS NOT NULL THEN
        s.wake_at := statement_timestamp() + make_interval(secs => wake_in_seconds);
    END IF;
    id := s.id;
    epoch := s.epoch;
    revision := s.revision + concerns_harness::integer;
    length := s.length + added;
    updated_at := moment + added * tick;

    UPDATE sessions SET
        revision = append_v2.revision, length = append_v2.length, updated_at = append_v2.updated_at,
        active = s.active, status = s.status, stop_reason = s.stop_reason, open_calls = s.open_calls,
        crashes = s.crashes, owner = s.owner, wake_at = s.wake_at,
        input_tokens = s.input_tokens + spent[1],
        output_tokens = s.output_tokens + spent[2],
        cache_read_input_tokens = s.cache_read_input_tokens + spent[3],
        cache_creation_input_tokens = s.cache_creation_input_tokens + spent[4],
        cost = s.cost + spent[5]
    WHERE key = s.key;
    RETURN NEXT;
END $$;
