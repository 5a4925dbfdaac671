-- name: part_from_original
-- Returns the original's sandbox_owner, to the first replica that starts on a copy.
-- The original's boxes may still run. Under these names, each is found to be lost and is replaced.
-- Its packs come due, and so are copied to our own folder of the object store, since it may delete them.
WITH original AS (
    SELECT sandbox_owner FROM installation WHERE home IS DISTINCT FROM this_database_v1() FOR NO KEY UPDATE
), renamed AS (
    UPDATE installation SET home = this_database_v1(), sandbox_owner = substr(gen_random_uuid()::text, 1, 13)
    FROM original
), lost AS (
    UPDATE hands SET box = box || '-before-restore' FROM original WHERE box IS NOT NULL
), due AS (
    UPDATE packs SET check_at = now() FROM original
), strangers AS (
    DELETE FROM session_replicas USING original
)
SELECT sandbox_owner FROM original;
