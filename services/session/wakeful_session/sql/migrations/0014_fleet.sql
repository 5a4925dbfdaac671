-- The fleet is ordered by status_at. An index on updated_at would keep each append from rewriting its row in place.
-- lost_at is when the session's harness was found gone, until another has taken over.
ALTER TABLE sessions ADD status_at timestamptz NOT NULL DEFAULT now(), ADD lost_at timestamptz;
UPDATE sessions SET status_at = updated_at;

CREATE INDEX sessions_busy ON sessions (workspace, status_at, id) WHERE archived_at IS NULL
    AND (status <> 'idle' OR coalesce(stop_reason, '') IN ('requires_action', 'budget_reached', 'retries_exhausted'));
CREATE INDEX sessions_idle ON sessions (workspace, status_at, id) WHERE archived_at IS NULL
    AND NOT (status <> 'idle' OR coalesce(stop_reason, '') IN ('requires_action', 'budget_reached', 'retries_exhausted'));
CREATE INDEX sessions_archived ON sessions (workspace, archived_at, id) WHERE archived_at IS NOT NULL;

-- Five minutes a row. As in `spending`, each connection has rows of its own.
CREATE TABLE recent_usage (
    workspace integer NOT NULL,
    start timestamptz NOT NULL,
    writer integer NOT NULL,
    requests bigint NOT NULL,
    cost bigint NOT NULL,
    input_tokens bigint NOT NULL, -- cached ones included
    output_tokens bigint NOT NULL,
    PRIMARY KEY (workspace, start, writer)
);

-- append_v2, with status_at and recent_usage. `spent` ends with the number of model requests.
CREATE FUNCTION append_v3(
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

    IF spent[6] > 0 THEN
        INSERT INTO recent_usage AS kept VALUES (
            s.workspace, date_bin('5 minutes', moment, 'epoch'), pg_backend_pid(),
            spent[6], spent[5], spent[1] + spent[3] + spent[4], spent[2]
        ) ON CONFLICT (workspace, start, writer) DO UPDATE SET
            requests = kept.requests + excluded.requests, cost = kept.cost + excluded.cost,
            input_tokens = kept.input_tokens + excluded.input_tokens,
            output_tokens = kept.output_tokens + excluded.output_tokens;
    END IF;

    IF s.status = 'running' THEN
        s.active := s.active + (moment - s.updated_at);
    END IF;
    IF new_status IS NOT NULL THEN
        s.status := new_status;
        s.stop_reason := new_stop_reason;
        s.status_at := moment;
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
        revision = append_v3.revision, length = append_v3.length, updated_at = append_v3.updated_at,
        active = s.active, status = s.status, stop_reason = s.stop_reason, open_calls = s.open_calls,
        status_at = s.status_at, crashes = s.crashes, owner = s.owner, wake_at = s.wake_at,
        input_tokens = s.input_tokens + spent[1],
        output_tokens = s.output_tokens + spent[2],
        cache_read_input_tokens = s.cache_read_input_tokens + spent[3],
        cache_creation_input_tokens = s.cache_creation_input_tokens + spent[4],
        cost = s.cost + spent[5]
    WHERE key = s.key;
    RETURN NEXT;
END $$;
