-- No foreign key to the environment or the vaults: they may be deleted, and the next run then says so.
CREATE TABLE deployments (
    id text COLLATE "C" PRIMARY KEY,
    workspace integer NOT NULL REFERENCES workspaces,
    agent_id text COLLATE "C" NOT NULL REFERENCES agents,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    archived_at timestamptz,
    document bytea NOT NULL,
    paused_reason bytea,
    next_run_at timestamptz, -- the first occurrence that has not fired
    last_run_at timestamptz
);
CREATE INDEX ON deployments (workspace, created_at, id);
CREATE INDEX ON deployments (agent_id);
CREATE INDEX ON deployments (next_run_at) WHERE archived_at IS NULL AND paused_reason IS NULL;

-- The vault proxy keeps the token of a deployment's repository, under this id.
CREATE TABLE deployment_tokens (
    id text COLLATE "C" PRIMARY KEY,
    deployment_id text COLLATE "C" NOT NULL REFERENCES deployments,
    mount_path text NOT NULL
);
CREATE INDEX ON deployment_tokens (deployment_id);

CREATE TABLE deployment_runs (
    id text COLLATE "C" PRIMARY KEY,
    workspace integer NOT NULL REFERENCES workspaces,
    deployment_id text COLLATE "C" NOT NULL REFERENCES deployments,
    created_at timestamptz NOT NULL DEFAULT now(),
    scheduled_at timestamptz, -- NULL for a manual run
    session_id text COLLATE "C", -- NULL if it failed. The run outlasts its session.
    document bytea NOT NULL,
    UNIQUE (deployment_id, scheduled_at)
);
CREATE INDEX ON deployment_runs (workspace, created_at, id);
CREATE INDEX ON deployment_runs (deployment_id, created_at, id);

ALTER TABLE sessions ADD deployment_id text COLLATE "C";
CREATE INDEX ON sessions (deployment_id, created_at, id) WHERE deployment_id IS NOT NULL;

CREATE FUNCTION archive_deployments() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE deployments SET archived_at = new.archived_at WHERE agent_id = new.id AND archived_at IS NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER archive_deployments AFTER UPDATE OF archived_at ON agents
    FOR EACH ROW EXECUTE FUNCTION archive_deployments();

-- The vault proxy keeps an endpoint's signing secret, under its id.
CREATE TABLE webhook_endpoints (
    id text COLLATE "C" PRIMARY KEY,
    workspace integer NOT NULL REFERENCES workspaces,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    document bytea NOT NULL,
    event_types text[] NOT NULL,
    disabled_reason text -- NULL while it is enabled, and empty if its owner disabled it
);
CREATE INDEX ON webhook_endpoints (workspace, created_at, id);

-- The outbox, and its history. No foreign keys: an append must neither wait for an endpoint's row, nor fail
-- because that has just been deleted.
CREATE TABLE webhook_deliveries (
    id text COLLATE "C" PRIMARY KEY,
    workspace integer NOT NULL,
    endpoint_id text COLLATE "C" NOT NULL,
    created_at timestamptz NOT NULL,
    event_id text NOT NULL,
    data jsonb NOT NULL,
    due_at timestamptz DEFAULT now(), -- NULL once it is delivered or given up
    queued_at timestamptz NOT NULL DEFAULT now(), -- Redelivery starts this and `failures` anew.
    failures integer NOT NULL DEFAULT 0,
    claimed_until timestamptz,
    delivered_at timestamptz,
    attempts jsonb NOT NULL DEFAULT '[]'
);
CREATE INDEX ON webhook_deliveries (endpoint_id, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX ON webhook_deliveries (endpoint_id, created_at, id);
CREATE INDEX ON webhook_deliveries (queued_at);

-- What an endpoint can ask for. `publish_changes` adds to it.
CREATE TABLE webhook_event_types (type text COLLATE "C" PRIMARY KEY);
INSERT INTO webhook_event_types VALUES
    ('session.updated'), ('session.status_run_started'), ('session.running'), ('session.status_rescheduled'),
    ('session.status_idled'), ('session.idled'), ('session.requires_action'), ('session.budget_reached'),
    ('session.status_terminated'), ('session.outcome_evaluation_ended'),
    ('session.thread_created'), ('session.thread_idled'), ('session.thread_terminated'),
    ('vault_credential.refresh_failed'), ('deployment.paused'), ('deployment.unpaused'),
    ('deployment_run.started'), ('deployment_run.succeeded'), ('deployment_run.failed');

-- The budget for which `session.budget_reached` was last sent.
ALTER TABLE sessions ADD published_budget bigint;

CREATE FUNCTION new_id(prefix text) RETURNS text LANGUAGE sql AS $$
    SELECT prefix || '_01' || substr(md5(gen_random_uuid()::text), 1, 22)
$$;

-- Queues one event for each endpoint that wants it, to commit with what it tells of.
CREATE FUNCTION publish_v1(tenant integer, kind text, object_id text, more jsonb DEFAULT '{}')
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    event text := new_id('whe');
    moment timestamptz := clock_timestamp();
BEGIN
    INSERT INTO webhook_deliveries (id, workspace, endpoint_id, created_at, event_id, data)
    SELECT new_id('whd'), tenant, id, moment, event, more || jsonb_build_object(
        'type', kind, 'id', object_id, split_part(kind, '.', 1) || '_id', object_id,
        'workspace_id', (SELECT id FROM workspaces WHERE key = tenant), 'organization_id', (SELECT id FROM installation)
    )
    FROM webhook_endpoints WHERE workspace = tenant AND disabled_reason IS NULL AND kind = ANY (event_types);
END $$;

CREATE FUNCTION publish_row() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    changed record := coalesce(new, old);
    verb text;
    more jsonb := '{}';
BEGIN
    IF NOT EXISTS (SELECT FROM webhook_endpoints WHERE workspace = changed.workspace) THEN
        RETURN NULL;
    END IF;
    verb := CASE
        WHEN tg_op = 'INSERT' THEN 'created'
        WHEN tg_op = 'DELETE' THEN 'deleted'
        WHEN old.archived_at IS NULL AND new.archived_at IS NOT NULL THEN 'archived'
        WHEN new.created_at <> now() THEN 'updated' -- What its own transaction does to a new row is part of making it.
    END;
    IF tg_table_name = 'credentials' THEN
        more := jsonb_build_object('vault_id', changed.vault_id);
    END IF;
    PERFORM publish_v1(changed.workspace, tg_argv[0] || '.' || verb, changed.id, more);
    IF tg_table_name = 'sessions' AND verb = 'archived' THEN
        PERFORM publish_v1(changed.workspace, 'session.status_terminated', changed.id);
    END IF;
    RETURN NULL;
END $$;

-- For a table with id, workspace, created_at and archived_at. Writing `updated_column` is what `updated` means.
CREATE PROCEDURE publish_changes(source regclass, noun text, verbs text[], updated_column text DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO webhook_event_types SELECT noun || '.' || unnest(verbs);
    EXECUTE format(
        'CREATE TRIGGER publish_row AFTER INSERT OR DELETE OR UPDATE OF %s ON %s '
        'FOR EACH ROW EXECUTE FUNCTION publish_row(%L)',
        concat_ws(', ', 'archived_at', quote_ident(updated_column)), source, noun
    );
END $$;

CALL publish_changes('agents', 'agent', '{created,updated,archived}', 'version');
CALL publish_changes('environments', 'environment', '{created,updated,archived,deleted}', 'document');
CALL publish_changes('vaults', 'vault', '{created,archived,deleted}');
CALL publish_changes('credentials', 'vault_credential', '{created,archived,deleted}');
CALL publish_changes('sessions', 'session', '{created,archived,deleted}');
CALL publish_changes('deployments', 'deployment', '{created,updated,archived}', 'document');

CREATE FUNCTION publish_pause() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM publish_v1(
        new.workspace, 'deployment.' || CASE WHEN new.paused_reason IS NULL THEN 'unpaused' ELSE 'paused' END, new.id
    );
    RETURN NULL;
END $$;
CREATE TRIGGER publish_pause AFTER UPDATE OF paused_reason ON deployments
    FOR EACH ROW WHEN ((old.paused_reason IS NULL) <> (new.paused_reason IS NULL)) EXECUTE FUNCTION publish_pause();

CREATE FUNCTION publish_run() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM publish_v1(new.workspace, 'deployment_run.' || verb, new.id)
    FROM unnest(ARRAY['started', CASE WHEN new.session_id IS NULL THEN 'failed' ELSE 'succeeded' END]) AS verb;
    RETURN NULL;
END $$;
CREATE TRIGGER publish_run AFTER INSERT ON deployment_runs
    FOR EACH ROW WHEN (new.scheduled_at IS NOT NULL) EXECUTE FUNCTION publish_run();

-- Bodies are searched as bytes, because Postgres cannot parse JSON that holds a NUL.
CREATE FUNCTION publish_entry() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    session_id text;
    verbs text[];
    thread text;
BEGIN
    IF NOT EXISTS (SELECT FROM webhook_endpoints WHERE workspace = new.workspace) THEN
        RETURN NULL;
    END IF;
    -- An append moves updated_at only after it has inserted. Older events are copies, such as a fork's.
    SELECT id INTO session_id FROM sessions WHERE key = new.session AND updated_at < new.processed_at;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    CASE new.type
    WHEN 'session.updated' THEN verbs := '{updated}';
    WHEN 'session.status_running' THEN verbs := '{status_run_started,running}';
    WHEN 'session.status_rescheduled' THEN verbs := '{status_rescheduled}';
    WHEN 'span.outcome_evaluation_end' THEN verbs := '{outcome_evaluation_ended}';
    WHEN 'session.status_idle' THEN
        verbs := '{status_idled,idled}';
        IF position('"type":"requires_action"' IN new.body) > 0 THEN
            verbs := verbs || '{requires_action}';
        ELSIF position('"type":"budget_reached"' IN new.body) > 0 THEN
            -- The workspace's monthly cap stops sessions with the same reason.
            UPDATE sessions SET published_budget = budget
            WHERE key = new.session AND budget <> coalesce(published_budget, 0)
                AND NOT EXISTS (SELECT FROM workspaces WHERE key = new.workspace AND cap_standing = 'reached');
            IF FOUND THEN
                verbs := verbs || '{budget_reached}';
            END IF;
        END IF;
    WHEN 'session.thread_created' THEN
        verbs := '{thread_created}';
        thread := substring(encode(new.body, 'escape') FROM '"session_thread_id":"(\w+)"');
    WHEN 'session.thread_status_idle', 'session.thread_status_terminated' THEN
        thread := new.thread_id;
        IF thread IS NOT NULL THEN -- The primary thread's changes are the session's.
            verbs := ARRAY[CASE WHEN new.type LIKE '%idle' THEN 'thread_idled' ELSE 'thread_terminated' END];
        END IF;
    ELSE
        RETURN NULL;
    END CASE;
    PERFORM publish_v1(
        new.workspace, 'session.' || verb, session_id,
        jsonb_strip_nulls(jsonb_build_object('session_thread_id', thread))
    ) FROM unnest(verbs) AS verb;
    RETURN NULL;
END $$;

-- Postgres prepares this condition anew for every append, so it is short. No event of an ordinary step meets it.
CREATE TRIGGER publish_entry AFTER INSERT ON events FOR EACH ROW
    WHEN (new.type ^@ ANY ('{session.,span.outcome_evaluation_end}'::text[])) EXECUTE FUNCTION publish_entry();
CALL publish_changes('memory_stores', 'memory_store', '{created,archived,deleted}');
