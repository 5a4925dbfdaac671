-- An object in the store at WAKEFUL_BLOB_URL: the blobs of one write, end to end. It never changes.
CREATE TABLE packs (
    name text COLLATE "C" PRIMARY KEY,
    size bigint NOT NULL,
    check_at timestamptz, -- when to see whether all of it is still in use
    delete_at timestamptz -- set once none of it is
);
CREATE INDEX ON packs (check_at) WHERE check_at IS NOT NULL;
CREATE INDEX ON packs (delete_at) WHERE delete_at IS NOT NULL;

-- A blob has either its data or a place in a pack.
ALTER TABLE blobs ALTER data DROP NOT NULL, ADD pack text COLLATE "C", ADD start integer, ADD size integer;
CREATE INDEX ON blobs (pack) WHERE pack IS NOT NULL;

-- The hour lets one rewrite serve many deletes.
CREATE FUNCTION release_packs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE packs SET check_at = now() + interval '1 hour' WHERE name IN (
        SELECT name FROM packs WHERE name IN (SELECT pack FROM deleted) ORDER BY name FOR NO KEY UPDATE
    );
    RETURN NULL;
END $$;
CREATE TRIGGER release_packs AFTER DELETE ON blobs REFERENCING OLD TABLE AS deleted EXECUTE FUNCTION release_packs();

ALTER TABLE installation ADD packs_listed_at timestamptz NOT NULL DEFAULT now();

-- Where the replicas of the session service find each other.
CREATE TABLE session_replicas (
    id text PRIMARY KEY,
    url text NOT NULL,
    beat_at timestamptz NOT NULL
);
