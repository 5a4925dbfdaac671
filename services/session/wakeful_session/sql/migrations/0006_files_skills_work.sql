-- A file's content is blobs, so a copy, or an output that a checkpoint holds, takes no more room.
CREATE TABLE files (
    LIKE vaults INCLUDING ALL,
    kind text NOT NULL, -- upload, mount (a session's copy of one), output, or skill (a zip, which no route lists)
    session bigint REFERENCES sessions ON DELETE CASCADE,
    place text, -- of an output: its hand and its path
    expires_at timestamptz,
    hashes bytea[] NOT NULL
);
CREATE INDEX ON files (session, created_at, id);
CREATE UNIQUE INDEX ON files (session, place) WHERE place IS NOT NULL;
CREATE INDEX ON files (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX ON files USING gin (hashes) WITH (fastupdate = off);

CREATE FUNCTION release_blobs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE blobs SET check_at = coalesce(check_at, now()) FROM (
        SELECT workspace, hash FROM blobs WHERE (workspace, hash) IN (SELECT workspace, unnest(hashes) FROM deleted)
        ORDER BY hash FOR NO KEY UPDATE
    ) AS doubtful WHERE (blobs.workspace, blobs.hash) = (doubtful.workspace, doubtful.hash);
    RETURN NULL;
END $$;
CREATE TRIGGER release_blobs AFTER DELETE ON files REFERENCING OLD TABLE AS deleted EXECUTE FUNCTION release_blobs();

-- A built-in skill is the operator's, and every workspace can read it.
CREATE TABLE skills (LIKE vaults INCLUDING ALL, is_builtin boolean NOT NULL);
CREATE TABLE skill_versions (
    LIKE vaults INCLUDING ALL,
    skill_id text COLLATE "C" NOT NULL REFERENCES skills,
    file_id text COLLATE "C" NOT NULL REFERENCES files ON DELETE CASCADE
);
CREATE INDEX ON skill_versions (skill_id, created_at, id);
CREATE INDEX ON skill_versions (file_id);

-- A session's skills are resources too, which no route shows.
ALTER TABLE resources ADD kind text NOT NULL DEFAULT 'github_repository',
    ADD file_id text COLLATE "C" REFERENCES files ON DELETE CASCADE;
CREATE INDEX ON resources (file_id);

ALTER TABLE sessions ADD is_self_hosted boolean NOT NULL DEFAULT false,
    ADD unseen_from bigint, ADD unseen_since timestamptz; -- a turn that began while no stream was open
CREATE INDEX ON sessions (environment_id) WHERE is_self_hosted AND (status = 'running' OR stop_reason = 'requires_action');

CREATE TABLE work_items (
    LIKE vaults INCLUDING ALL,
    environment_id text COLLATE "C" NOT NULL REFERENCES environments ON DELETE CASCADE,
    session_id text COLLATE "C" NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    state text NOT NULL DEFAULT 'queued',
    ttl_seconds integer NOT NULL DEFAULT 300,
    polled_at timestamptz,
    acknowledged_at timestamptz,
    started_at timestamptz,
    latest_heartbeat_at timestamptz,
    stop_requested_at timestamptz,
    stopped_at timestamptz
);
CREATE INDEX ON work_items (environment_id, created_at, id);
CREATE INDEX ON work_items (session_id, stopped_at);
CREATE INDEX ON work_items (environment_id, created_at) WHERE state <> 'stopped';
CREATE UNIQUE INDEX ON work_items (session_id) WHERE state <> 'stopped';

CREATE TABLE polling_workers (
    environment_id text COLLATE "C" NOT NULL REFERENCES environments ON DELETE CASCADE,
    id text NOT NULL,
    polled_at timestamptz NOT NULL,
    PRIMARY KEY (environment_id, id)
);

-- A work item's token is a key, which ends with the item and with the key that polled for it.
ALTER TABLE api_keys ADD work_id text COLLATE "C" UNIQUE REFERENCES work_items ON DELETE CASCADE, ADD issued_by bytea;
