-- A hand outlasts its boxes, and a session can have several. A row is one session's time with a hand: passing
-- it on ends the row and starts another, and deleting the session leaves the row to the collector.
DROP TABLE hands;
CREATE TABLE hands (
    id text COLLATE "C" PRIMARY KEY,
    workspace integer NOT NULL,
    holder bigint REFERENCES sessions ON DELETE SET NULL,
    name text COLLATE "C" NOT NULL,
    held_from bigint NOT NULL DEFAULT -1, -- positions in the holder's log; -1 for a hand that it began with
    held_until bigint,

    -- The environment as it was when the hand was made.
    environment_id text COLLATE "C" NOT NULL,
    description bytea NOT NULL DEFAULT 'null',
    networking bytea NOT NULL,
    recipe bytea NOT NULL DEFAULT '{}',
    recipe_key text NOT NULL DEFAULT '',
    tools bytea NOT NULL DEFAULT '[]',

    incarnation integer NOT NULL DEFAULT 0,
    box text COLLATE "C",
    boot_id text,
    since bigint NOT NULL DEFAULT 0,
    notice bytea,

    checkpoint text COLLATE "C",
    checkpoint_number bigint NOT NULL DEFAULT 0,
    history_bytes bigint NOT NULL DEFAULT 0
);
CREATE INDEX ON hands (holder);
CREATE UNIQUE INDEX ON hands (holder, name) WHERE held_until IS NULL;
CREATE INDEX ON hands (box) WHERE box IS NOT NULL;
CREATE INDEX ON hands (checkpoint) WHERE checkpoint IS NOT NULL;
CREATE INDEX ON hands (recipe_key) WHERE recipe_key <> '';
CREATE INDEX ON hands (environment_id);

INSERT INTO hands (id, workspace, holder, name, environment_id, networking, since)
SELECT 'hand_' || substr(id, 6), workspace, key, 'main', environment_id, networking, length FROM sessions;

ALTER TABLE environments ADD recipe_key text NOT NULL DEFAULT '';

-- A fork with another model has an agent of its own.
ALTER TABLE sessions ADD own_agent bytea, ADD forked_from bytea;

CREATE TABLE sandbox_services (
    id text PRIMARY KEY,
    beat_at timestamptz NOT NULL
);

-- The collector looks at a blob from check_at on, and removes it unless a checkpoint names it.
CREATE TABLE blobs (
    workspace integer NOT NULL,
    hash bytea NOT NULL,
    check_at timestamptz,
    data bytea NOT NULL, -- Zstandard
    PRIMARY KEY (workspace, hash)
);
ALTER TABLE blobs ALTER data SET STORAGE EXTERNAL;
CREATE INDEX ON blobs (check_at) WHERE check_at IS NOT NULL;

-- A checkpoint lists what changed since its parent. Forks share the chain up to where they part.
CREATE TABLE checkpoints (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    workspace integer NOT NULL,
    hand text COLLATE "C" NOT NULL,
    parent text COLLATE "C",
    number bigint NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    format smallint NOT NULL DEFAULT 1,
    manifest bytea NOT NULL
);
CREATE INDEX ON checkpoints (hand);
CREATE INDEX ON checkpoints (parent);

-- The blobs that came with each checkpoint. No foreign keys: with 100,000 files, they cost more than the inserts.
CREATE TABLE checkpoint_blobs (
    checkpoint bigint NOT NULL,
    workspace integer NOT NULL,
    hash bytea NOT NULL
);
CREATE INDEX ON checkpoint_blobs (checkpoint);
CREATE INDEX ON checkpoint_blobs (hash);

CREATE FUNCTION store_blobs_v1(tenant integer, hashes bytea[], contents bytea[]) RETURNS void LANGUAGE sql AS $$
    INSERT INTO blobs
    SELECT tenant, hash, now() + interval '1 hour', data FROM unnest(hashes, contents) AS blob (hash, data)
    ORDER BY hash -- One lock order everywhere.
    ON CONFLICT (workspace, hash) DO UPDATE SET check_at = excluded.check_at
$$;

-- Only the hand's present box may save. It numbers its attempts, so one that arrives late changes nothing.
CREATE FUNCTION save_checkpoint_v1(
    hand_id text, box_id text, new_id text, parent_id text, new_number bigint, new_manifest bytea,
    hashes bytea[], last_hashes bytea[], last_contents bytea[], size bigint, max_history bigint
) RETURNS text LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    h hands;
    present bigint;
    new_key bigint;
BEGIN
    SELECT * INTO h FROM hands WHERE id = hand_id AND box = box_id AND holder IS NOT NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN 'fenced';
    ELSIF h.checkpoint = new_id THEN -- It was sent again after a lost reply.
        RETURN 'saved';
    ELSIF new_number <= h.checkpoint_number OR (parent_id IS NOT NULL AND NOT EXISTS (
        SELECT FROM checkpoints WHERE id = parent_id AND workspace = h.workspace AND number < new_number
    )) THEN
        RETURN 'outdated';
    ELSIF h.history_bytes + size > max_history THEN
        RETURN 'full';
    END IF;

    PERFORM store_blobs_v1(h.workspace, last_hashes, last_contents);
    PERFORM FROM blobs WHERE workspace = h.workspace AND hash = ANY (hashes) FOR KEY SHARE;
    GET DIAGNOSTICS present = ROW_COUNT;
    IF present < cardinality(hashes) THEN
        RETURN 'outdated';
    END IF;
    INSERT INTO checkpoints (id, workspace, hand, parent, number, manifest)
    VALUES (new_id, h.workspace, h.id, parent_id, new_number, new_manifest) RETURNING key INTO new_key;
    INSERT INTO checkpoint_blobs SELECT new_key, h.workspace, unnest(hashes);
    UPDATE hands SET checkpoint = new_id, checkpoint_number = new_number, history_bytes = history_bytes + size
    WHERE id = h.id;
    RETURN 'saved';
END $$;
