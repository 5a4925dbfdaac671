-- JSON is kept as bytea: jsonb refuses NUL and reorders keys, which would break the prompt cache.

CREATE TABLE installation (id text PRIMARY KEY);
INSERT INTO installation VALUES (substr(gen_random_uuid()::text, 1, 13));

CREATE TABLE workspaces (
    key integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    name text NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT now(),
    requests_per_minute integer NOT NULL DEFAULT 60000,
    max_running_sessions integer NOT NULL DEFAULT 10000
);

CREATE TABLE agents (
    id text COLLATE "C" PRIMARY KEY,
    workspace integer NOT NULL REFERENCES workspaces,
    version integer NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    archived_at timestamptz
);
CREATE INDEX ON agents (workspace, created_at, id);

CREATE TABLE agent_versions (
    agent_id text COLLATE "C" NOT NULL REFERENCES agents,
    version integer NOT NULL,
    workspace integer NOT NULL REFERENCES workspaces,
    saved_at timestamptz NOT NULL DEFAULT now(),
    document bytea NOT NULL,
    PRIMARY KEY (agent_id, version)
);

CREATE TABLE environments (
    id text COLLATE "C" PRIMARY KEY,
    workspace integer NOT NULL REFERENCES workspaces,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    archived_at timestamptz,
    document bytea NOT NULL
);
CREATE INDEX ON environments (workspace, created_at, id);

CREATE TABLE api_keys (
    id text COLLATE "C" PRIMARY KEY,
    workspace integer NOT NULL REFERENCES workspaces,
    name text NOT NULL,
    role text NOT NULL,
    environment_id text COLLATE "C" REFERENCES environments ON DELETE CASCADE,
    sha256 bytea NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT now(),
    archived_at timestamptz -- when it was revoked
);
CREATE INDEX ON api_keys (workspace, created_at, id);

-- Vaults, credentials and repositories hold no secret here. The vault proxy keeps it, under their id.
CREATE TABLE vaults (LIKE environments INCLUDING ALL, FOREIGN KEY (workspace) REFERENCES workspaces);

CREATE TABLE credentials (
    LIKE environments INCLUDING ALL,
    vault_id text COLLATE "C" NOT NULL REFERENCES vaults ON DELETE CASCADE,
    expires_at timestamptz
);
CREATE INDEX ON credentials (vault_id, created_at, id);

CREATE TABLE harnesses (
    id text PRIMARY KEY,
    beat_at timestamptz NOT NULL
);

-- One sequence for all sessions, so that a fence still rises when a hand changes its holder.
CREATE SEQUENCE epochs;

CREATE TABLE sessions (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    workspace integer NOT NULL REFERENCES workspaces,
    agent_id text COLLATE "C" NOT NULL,
    agent_version integer NOT NULL,
    environment_id text COLLATE "C" NOT NULL REFERENCES environments,
    networking bytea NOT NULL, -- the environment's, when the session was made
    vault_ids text[] NOT NULL DEFAULT '{}',
    thread_id text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    archived_at timestamptz,
    document bytea NOT NULL,

    -- Projections of the log, which commit with their events.
    length bigint NOT NULL DEFAULT 0,
    updated_at timestamptz NOT NULL DEFAULT now(),
    status text NOT NULL DEFAULT 'idle',
    stop_reason text,
    open_calls text[] NOT NULL DEFAULT '{}',
    input_tokens bigint NOT NULL DEFAULT 0,
    output_tokens bigint NOT NULL DEFAULT 0,
    cache_read_input_tokens bigint NOT NULL DEFAULT 0,
    cache_creation_input_tokens bigint NOT NULL DEFAULT 0,
    active interval NOT NULL DEFAULT '0',

    -- The lease. A session needs a harness from wake_at on.
    owner text,
    epoch bigint NOT NULL DEFAULT 0,
    revision bigint NOT NULL DEFAULT 0,
    wake_at timestamptz,
    crashes integer NOT NULL DEFAULT 0,

    FOREIGN KEY (agent_id, agent_version) REFERENCES agent_versions
) WITH (fillfactor = 70); -- Room to rewrite a row in place, which a step does twice.
CREATE INDEX ON sessions (workspace, created_at, id);
CREATE INDEX ON sessions (agent_id, created_at, id);
CREATE INDEX ON sessions (environment_id);
CREATE INDEX ON sessions (workspace) WHERE status <> 'idle';
CREATE INDEX ON sessions (wake_at) WHERE owner IS NULL AND wake_at IS NOT NULL;
CREATE INDEX ON sessions (owner) WHERE owner IS NOT NULL;

-- No foreign keys: checking them costs as much as the insert, and the only function that inserts
-- takes both keys from the session row that it has just locked.
CREATE TABLE events (
    session bigint NOT NULL,
    position bigint NOT NULL,
    processed_at timestamptz NOT NULL,
    workspace integer NOT NULL,
    format smallint NOT NULL DEFAULT 1,
    id text COLLATE "C" NOT NULL,
    type text COLLATE "C" NOT NULL,
    thread_id text, -- NULL for the session's primary thread
    body bytea NOT NULL,
    PRIMARY KEY (session, position)
);
CREATE INDEX ON events USING hash (id);
CREATE INDEX ON events (session, type);

CREATE FUNCTION refuse_rewrite() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'the log is append-only: only deleting its session removes an event';
END $$;

CREATE FUNCTION refuse_partial_delete() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM sessions WHERE key IN (SELECT DISTINCT session FROM deleted)) THEN
        RAISE EXCEPTION 'the log is append-only: only deleting its session removes an event';
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER no_rewrite BEFORE UPDATE OR TRUNCATE ON events EXECUTE FUNCTION refuse_rewrite();
CREATE TRIGGER no_partial_delete AFTER DELETE ON events REFERENCING OLD TABLE AS deleted
    EXECUTE FUNCTION refuse_partial_delete();

CREATE TABLE inbox (
    session bigint NOT NULL REFERENCES sessions ON DELETE CASCADE,
    number bigint GENERATED ALWAYS AS IDENTITY,
    workspace integer NOT NULL,
    format smallint NOT NULL DEFAULT 1,
    id text NOT NULL,
    type text NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (session, number)
);

CREATE TABLE hands (
    id text PRIMARY KEY,
    workspace integer NOT NULL,
    holder bigint NOT NULL UNIQUE REFERENCES sessions ON DELETE CASCADE,
    incarnation integer NOT NULL DEFAULT 0,
    boot_id text,
    since bigint NOT NULL DEFAULT 0
);

CREATE TABLE resources (
    LIKE environments INCLUDING ALL,
    session bigint NOT NULL REFERENCES sessions ON DELETE CASCADE,
    has_token boolean NOT NULL
);
CREATE INDEX ON resources (session, created_at, id);

CREATE TABLE egress_decisions (
    session bigint NOT NULL REFERENCES sessions ON DELETE CASCADE,
    id text COLLATE "C" NOT NULL,
    workspace integer NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (session, id)
);

CREATE TABLE idempotent_requests (
    workspace integer NOT NULL REFERENCES workspaces,
    key text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    request_hmac bytea NOT NULL,
    response bytea,
    session_id text, -- A response can quote its session, so it is deleted with it.
    PRIMARY KEY (workspace, key)
);
CREATE INDEX ON idempotent_requests (created_at);
CREATE INDEX ON idempotent_requests (session_id);

-- The only writer of the log. With an epoch it acts for the lease holder, and returns no row unless that
-- lease and the revision are current. Without one, the caller has locked the session's row.
-- Its name has a version so that old and new servers can overlap. Planning would cost more than the work,
-- so plans are kept, and must not be ones that suit only an empty table.
CREATE FUNCTION append_v1(
    session_id text, held_epoch bigint, seen_revision bigint,
    ids text[], types text[], bodies bytea[], concerns_harness boolean,
    new_status text, new_stop_reason text, opened_calls text[], closed_calls text[], tokens bigint[],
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
    INSERT INTO events (session, workspace, position, processed_at, id, type, body)
    SELECT s.key, s.workspace, s.length + n - 1, moment + n * tick, ids[n], types[n], bodies[n]
    FROM generate_series(1, added) AS n;
    IF cardinality(taken_from_inbox) > 0 THEN
        DELETE FROM inbox WHERE session = s.key AND inbox.id = ANY (taken_from_inbox);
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
        revision = append_v1.revision, length = append_v1.length, updated_at = append_v1.updated_at,
        active = s.active, status = s.status, stop_reason = s.stop_reason, open_calls = s.open_calls,
        crashes = s.crashes, owner = s.owner, wake_at = s.wake_at,
        input_tokens = s.input_tokens + tokens[1],
        output_tokens = s.output_tokens + tokens[2],
        cache_read_input_tokens = s.cache_read_input_tokens + tokens[3],
        cache_creation_input_tokens = s.cache_creation_input_tokens + tokens[4]
    WHERE key = s.key;
    RETURN NEXT;
END $$;
