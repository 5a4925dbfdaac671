-- name: has_template
-- A template is a file that is born archived, so that no route shows it. Its document is its recipe's key.
SELECT EXISTS (SELECT FROM files WHERE id = $1);

-- name: save_template
INSERT INTO files (id, workspace, document, kind, hashes, archived_at)
SELECT $2, workspace, convert_to(recipe_key, 'UTF8'), 'template', $3, now() FROM hands WHERE id = $1
ON CONFLICT DO NOTHING;

-- name: templates
-- A recipe gets another with each new default image. Replicas that still have the old image get a day.
SELECT id, convert_from(document, 'UTF8') AS recipe_key,
    lead(created_at) OVER (PARTITION BY document ORDER BY created_at) < now() - interval '1 day' AS is_superseded
FROM files WHERE id LIKE 'template-%';

-- name: remove_templates
DELETE FROM files WHERE id = ANY ($1::text[]);
