-- name: month_spent
SELECT coalesce(sum(cost), 0)::bigint FROM spending WHERE workspace = $1 AND month = date_trunc('month', now(), 'UTC');

-- name: outdated_cap_standings
WITH standing AS (
    SELECT key, name, cap_standing,
        CASE WHEN spent >= monthly_cap THEN 'reached' WHEN spent >= monthly_cap * $1::float8 THEN 'near' END AS actual
    FROM workspaces, LATERAL (
        SELECT coalesce(sum(cost), 0) AS spent FROM spending
        WHERE workspace = key AND month = date_trunc('month', now(), 'UTC')
    ) AS month
    WHERE monthly_cap IS NOT NULL OR cap_standing IS NOT NULL
)
SELECT * FROM standing WHERE actual IS DISTINCT FROM cap_standing;

-- name: set_cap_standing
UPDATE workspaces SET cap_standing = $3 WHERE key = $1 AND cap_standing IS NOT DISTINCT FROM $2 RETURNING true;

-- name: sessions_under_cap
-- In the order in which appends lock them.
SELECT id, status, thread_id, cost, budget, coalesce(
    own_agent, (SELECT document FROM agent_versions WHERE agent_id = sessions.agent_id AND version = agent_version)
) AS agent
FROM sessions WHERE workspace = $1 AND archived_at IS NULL AND (status <> 'idle' OR stop_reason = 'budget_reached')
ORDER BY id FOR NO KEY UPDATE;
