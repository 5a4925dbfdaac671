-- name: add_hand
INSERT INTO hands (
    id, workspace, holder, name, held_from, held_until,
    environment_id, description, networking, recipe, recipe_key, tools
)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12);

-- name: copy_hand
-- The hand $1 as a new row $2, without its box or its files.
INSERT INTO hands (
    id, workspace, holder, name, held_from, held_until,
    environment_id, description, networking, recipe, recipe_key, tools
)
SELECT $2, workspace, $3, $4, $5, $6, environment_id, description, networking, recipe, recipe_key, tools
FROM hands WHERE id = $1;

-- name: held_hands
SELECT * FROM hands WHERE holder = $1 AND held_until IS NULL ORDER BY name;

-- name: hand
SELECT hands.*, sessions.id AS session_id, epoch AS fence FROM hands JOIN sessions ON key = holder
WHERE hands.id = $1 AND held_until IS NULL AND archived_at IS NULL;

-- name: assign_box
UPDATE hands SET incarnation = incarnation + 1, box = $3, boot_id = $4
WHERE id = $1 AND incarnation = $2 AND box IS NULL AND held_until IS NULL;

-- name: vacate
-- Repeated after a lost reply, it finds its own notice.
UPDATE hands SET incarnation = $2 + 1, notice = $3, box = CASE WHEN $5 THEN box END,
    since = CASE WHEN $4 THEN coalesce((SELECT length FROM sessions WHERE key = holder), 0) ELSE since END
WHERE id = $1 AND held_until IS NULL AND (incarnation = $2 OR (incarnation = $2 + 1 AND notice = $3))
RETURNING true;

-- name: end_holding
WITH before AS (SELECT * FROM hands WHERE id = $1 FOR NO KEY UPDATE)
UPDATE hands SET held_until = $2, box = NULL FROM before WHERE hands.id = before.id RETURNING before.*;

-- name: take_over
UPDATE hands SET box = $2, boot_id = $3, checkpoint = $4, checkpoint_number = $5, incarnation = $6::integer + 1
WHERE id = $1;

-- name: holder_of
SELECT key, status, open_calls FROM sessions WHERE key = (SELECT holder FROM hands WHERE id = $1);

-- name: has_result
-- A result's body begins with the id of its call.
SELECT EXISTS (
    SELECT FROM events WHERE session = $1 AND position >= $2
        AND type IN ('agent.tool_result', 'client.tool_result', 'job.tool_result', 'project.tool_result')
        AND substring(body FOR octet_length($3::bytea)) = $3
);

-- name: census
WITH beat AS (
    INSERT INTO sandbox_services VALUES ($1, now()) ON CONFLICT (id) DO UPDATE SET beat_at = now()
), forgotten AS (
    DELETE FROM sandbox_services WHERE id <> $1 AND beat_at < now() - interval '1 day'
)
SELECT
    ARRAY(
        SELECT ROW(box, hands.id) FROM hands JOIN sessions ON key = holder
        WHERE box = ANY ($2::text[]) AND archived_at IS NULL
    ) AS hands,
    ARRAY(SELECT id FROM sandbox_services WHERE beat_at > now() - $3::interval) AS services;

-- name: wanted_recipes
SELECT wanted FROM unnest($1::text[]) AS wanted
WHERE EXISTS (SELECT FROM environments WHERE recipe_key = wanted AND archived_at IS NULL) OR EXISTS (
    SELECT FROM hands JOIN sessions ON key = holder
    WHERE recipe_key = wanted AND recipe_key <> '' AND held_until IS NULL AND archived_at IS NULL
);
