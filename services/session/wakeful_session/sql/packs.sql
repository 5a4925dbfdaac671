-- name: pin_blobs
-- Returns those that are there.
UPDATE blobs SET check_at = now() + interval '1 hour' FROM (
    SELECT hash FROM blobs WHERE workspace = $1 AND hash = ANY ($2::bytea[]) ORDER BY hash FOR NO KEY UPDATE
) AS present WHERE workspace = $1 AND blobs.hash = present.hash RETURNING blobs.hash;

-- name: pack_folder
-- A copy of the database gets another, so that it deletes nothing of the original's.
SELECT sandbox_owner || '/' AS folder, clock_timestamp() AS now FROM installation;

-- name: add_pack
-- Returns no row if the upload, begun at $3, took so long that the pack could have been deleted as an orphan.
INSERT INTO packs SELECT $1, $2, now() + interval '1 hour' WHERE clock_timestamp() < $3::timestamptz + interval '1 hour'
ON CONFLICT (name) DO UPDATE SET check_at = excluded.check_at, delete_at = NULL RETURNING true;

-- name: add_packed_blobs
INSERT INTO blobs (workspace, hash, check_at, pack, start, size)
SELECT $1, hash, now() + interval '1 hour', $2, start, size
FROM unnest($3::bytea[], $4::integer[], $5::integer[]) AS blob (hash, start, size)
ORDER BY hash ON CONFLICT DO NOTHING;

-- name: move_packed_blobs
-- Those that are still in the pack $6.
UPDATE blobs SET pack = $2, start = moved.start FROM (
    SELECT hash, blob.start FROM unnest($3::bytea[], $4::integer[], $5::integer[]) AS blob (hash, start, size)
    JOIN blobs USING (hash) WHERE workspace = $1 AND pack = $6 ORDER BY hash FOR NO KEY UPDATE OF blobs
) AS moved WHERE workspace = $1 AND blobs.hash = moved.hash;

-- name: blobs_of_pack
SELECT workspace, hash, pack, start, size FROM blobs WHERE pack = $1 ORDER BY start;

-- name: lock_due_packs
SELECT name FROM packs WHERE check_at <= now() ORDER BY check_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED;

-- name: settle_due_packs
-- An unused pack is deleted after $2. One that is partly used, or in another folder than $3, is to be rewritten,
-- and comes due again to be found unused.
WITH due AS (
    SELECT name, used IS NULL AS is_unused, coalesce(used < size OR used > 0 AND NOT name ^@ $3, false) AS needs_rewrite
    FROM packs, LATERAL (SELECT sum(size) AS used FROM blobs WHERE pack = name) AS measured WHERE name = ANY ($1::text[])
)
UPDATE packs SET check_at = CASE WHEN needs_rewrite THEN now() + interval '10 minutes' END,
    delete_at = CASE WHEN is_unused THEN now() + $2::interval END
FROM due WHERE packs.name = due.name RETURNING due.name, needs_rewrite;

-- name: expired_packs
SELECT name FROM packs WHERE delete_at <= now() ORDER BY delete_at LIMIT $1;

-- name: forget_packs
DELETE FROM packs WHERE name = ANY ($1::text[]);

-- name: begin_listing_packs
-- Returns a row to one replica a day.
UPDATE installation SET packs_listed_at = now() WHERE packs_listed_at < now() - interval '1 day' RETURNING true;

-- name: note_listed_packs
-- One that has no row is an orphan, unless its writer is about to add it.
INSERT INTO packs (name, size, delete_at) SELECT name, size, now() + $3::interval
FROM unnest($1::text[], $2::bigint[]) AS listed (name, size) ON CONFLICT DO NOTHING;

-- name: some_packs_in_use
SELECT DISTINCT pack FROM blobs WHERE pack IS NOT NULL ORDER BY pack DESC LIMIT 3;
