-- name: store_blobs
-- The functions are in the migrations.
SELECT store_blobs_v1($1, $2, $3);

-- name: workspace_of_hand
SELECT workspace FROM hands WHERE id = $1;

-- name: save_checkpoint
SELECT save_checkpoint_v1($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11);

-- name: blobs
SELECT hash, data, pack, start, size FROM blobs WHERE workspace = $1 AND hash = ANY ($2::bytea[]);

-- name: checkpoint_chain
-- Those after number $3 of the chain that ends in $2, up to about $4 bytes.
WITH RECURSIVE chain AS (
    SELECT key, parent, number, manifest FROM checkpoints
    WHERE id = $2 AND workspace = (SELECT workspace FROM hands WHERE id = $1)
    UNION ALL
    SELECT earlier.* FROM chain, LATERAL (
        SELECT key, parent, number, manifest FROM checkpoints WHERE id = chain.parent LIMIT 1
    ) AS earlier WHERE chain.number > $3
), measured AS (
    SELECT *, sum(octet_length(manifest)) OVER (ORDER BY number) - octet_length(manifest) AS bytes_before
    FROM chain WHERE number > $3
)
SELECT number, manifest, ARRAY(SELECT hash FROM checkpoint_blobs WHERE checkpoint = key) AS hashes
FROM measured WHERE bytes_before < $4::bigint ORDER BY number;

-- name: forget_unheld_hand
-- Also keeps two collectors from each sparing a checkpoint for the other's sake.
DELETE FROM hands
WHERE id = (SELECT id FROM hands WHERE holder IS NULL LIMIT 1) AND pg_try_advisory_xact_lock(x'636b7074'::integer)
RETURNING id, checkpoint;

-- name: remove_unreachable_checkpoints
-- Of the checkpoints that the hand $1 made or built on, those that no other hand needs.
WITH RECURSIVE candidates AS (
    SELECT id, parent, hand FROM checkpoints WHERE hand = $1 OR id = $2
    UNION
    SELECT earlier.* FROM candidates, LATERAL (
        SELECT id, parent, hand FROM checkpoints WHERE id = candidates.parent LIMIT 1
    ) AS earlier
), needed AS (
    SELECT id, parent FROM candidates
    WHERE EXISTS (SELECT FROM hands WHERE hands.checkpoint = candidates.id)
        OR EXISTS (SELECT FROM hands WHERE hands.id = candidates.hand)
        OR id IN (
            SELECT child.parent FROM (
                SELECT id, parent FROM checkpoints WHERE parent IN (SELECT id FROM candidates)
                EXCEPT SELECT id, parent FROM candidates
            ) AS child
        )
    UNION
    SELECT earlier.* FROM needed, LATERAL (
        SELECT id, parent FROM checkpoints WHERE id = needed.parent LIMIT 1
    ) AS earlier
), removed AS (
    DELETE FROM checkpoints WHERE id = ANY (ARRAY(SELECT id FROM candidates EXCEPT SELECT id FROM needed)) RETURNING key
), unnamed AS (
    DELETE FROM checkpoint_blobs WHERE checkpoint = ANY (ARRAY(SELECT key FROM removed)) RETURNING workspace, hash
), doubtful AS (
    SELECT blob.* FROM (SELECT DISTINCT workspace, hash FROM unnamed ORDER BY hash) AS gone, LATERAL (
        SELECT workspace, hash FROM blobs WHERE (workspace, hash) = (gone.workspace, gone.hash) FOR NO KEY UPDATE
    ) AS blob
)
UPDATE blobs SET check_at = now() FROM doubtful WHERE (blobs.workspace, blobs.hash) = (doubtful.workspace, doubtful.hash);

-- name: lock_due_blobs
SELECT ctid FROM blobs WHERE check_at <= now() ORDER BY check_at LIMIT $1 FOR UPDATE SKIP LOCKED;

-- name: settle_due_blobs
-- A statement of its own, so that it sees every checkpoint that committed before the locks were taken.
WITH due AS (
    SELECT ctid AS place, (
        SELECT true FROM checkpoint_blobs AS named WHERE (named.hash, named.workspace) = (blobs.hash, blobs.workspace) LIMIT 1
    ) OR nullif(EXISTS (SELECT FROM files WHERE hashes @> ARRAY[blobs.hash] AND workspace = blobs.workspace), false) AS is_named
    FROM blobs WHERE ctid = ANY ($1::tid[])
), kept AS (
    UPDATE blobs SET check_at = NULL WHERE ctid = ANY (ARRAY(SELECT place FROM due WHERE is_named))
)
DELETE FROM blobs WHERE ctid = ANY (ARRAY(SELECT place FROM due WHERE is_named IS NULL));
