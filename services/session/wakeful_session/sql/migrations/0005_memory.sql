-- Whoever changes a store's memories holds the lock on its row, so revisions commit in order.
CREATE TABLE memory_stores (
    LIKE vaults INCLUDING ALL,
    revision bigint NOT NULL DEFAULT 0,
    FOREIGN KEY (workspace) REFERENCES workspaces
);

-- Content is bytea because text refuses NUL. Actors have no foreign keys: they may be deleted before their versions.
CREATE TABLE memory_versions (
    id text COLLATE "C" PRIMARY KEY,
    workspace integer NOT NULL,
    store_id text COLLATE "C" NOT NULL REFERENCES memory_stores ON DELETE CASCADE,
    memory_id text COLLATE "C" NOT NULL,
    revision bigint NOT NULL,
    created_at timestamptz NOT NULL,
    operation text NOT NULL,
    api_key_id text,
    session_id text COLLATE "C",
    path text COLLATE "C",
    sha256 text,
    content bytea,
    redacted_at timestamptz,
    redacted_by text
);
CREATE INDEX ON memory_versions (store_id, created_at, id);
CREATE INDEX ON memory_versions (memory_id, created_at, id);
CREATE INDEX ON memory_versions (session_id, revision) WHERE session_id IS NOT NULL;

-- The live memories. Only their versions hold content.
CREATE TABLE memories (
    id text COLLATE "C" PRIMARY KEY,
    workspace integer NOT NULL,
    store_id text COLLATE "C" NOT NULL REFERENCES memory_stores ON DELETE CASCADE,
    path text COLLATE "C" NOT NULL,
    version_id text COLLATE "C" NOT NULL,
    revision bigint NOT NULL,
    sha256 text NOT NULL,
    size integer NOT NULL,
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    UNIQUE (store_id, path)
);
-- The condition is always true. It keeps queries by path, which do not state it, from choosing this index.
CREATE INDEX ON memories (store_id, revision) WHERE revision > 0;

-- Paths whose memory was deleted or renamed, so that sandboxes drop their copies even after a redaction.
CREATE TABLE vacated_memory_paths (
    store_id text COLLATE "C" NOT NULL REFERENCES memory_stores ON DELETE CASCADE,
    path text COLLATE "C" NOT NULL,
    revision bigint NOT NULL,
    PRIMARY KEY (store_id, path)
);
CREATE INDEX ON vacated_memory_paths (store_id, revision);

ALTER TABLE idempotent_requests ADD memory_store_id text;
CREATE INDEX ON idempotent_requests (memory_store_id) WHERE memory_store_id IS NOT NULL;
