-- No foreign keys to stores or sessions: a dream's record outlives them.
CREATE TABLE dreams (
    LIKE vaults INCLUDING ALL,
    status text NOT NULL DEFAULT 'pending',
    ended_at timestamptz,
    error bytea,
    usage bytea NOT NULL,
    input_store_id text COLLATE "C" NOT NULL,
    input_session_ids text[] NOT NULL,
    is_in_place boolean NOT NULL,
    output_store_id text COLLATE "C",
    session_id text COLLATE "C",
    is_settled boolean NOT NULL DEFAULT false, -- It has ended, and its session can write no more.
    FOREIGN KEY (workspace) REFERENCES workspaces
);
CREATE INDEX ON dreams (created_at) WHERE NOT is_settled;
CREATE UNIQUE INDEX ON dreams (input_store_id) WHERE is_in_place AND NOT is_settled;
