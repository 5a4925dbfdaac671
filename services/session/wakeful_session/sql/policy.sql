-- name: policy
SELECT networking,
    coalesce(
        own_agent, (SELECT document FROM agent_versions WHERE agent_id = sessions.agent_id AND version = agent_version)
    ) AS agent,
    ARRAY(
        SELECT ROW(id, vault_id, document) FROM credentials WHERE vault_id = ANY (vault_ids) AND archived_at IS NULL
        ORDER BY array_position(vault_ids, vault_id COLLATE "default"), created_at
    ) AS credentials,
    ARRAY(
        SELECT ROW(id, document, has_token) FROM resources WHERE session = key AND kind = 'github_repository'
        ORDER BY created_at
    ) AS repositories
FROM sessions WHERE id = $1 AND archived_at IS NULL;

-- name: record_decisions
-- A batch is sent again after a lost reply. Those of a deleted session are dropped.
INSERT INTO egress_decisions (session, id, workspace, body)
SELECT key, decision.id, workspace, body
FROM unnest($1::text[], $2::text[], $3::bytea[]) AS decision (session_id, id, body)
JOIN (SELECT key, id, workspace FROM sessions WHERE id = ANY ($1) FOR KEY SHARE) AS live ON live.id = session_id
ON CONFLICT DO NOTHING;

-- name: still_wanted
SELECT id FROM sessions WHERE id = ANY ($1::text[]) AND archived_at IS NULL
UNION ALL
SELECT id FROM credentials WHERE id = ANY ($1) AND archived_at IS NULL
UNION ALL
SELECT resources.id FROM resources JOIN sessions ON key = session
WHERE resources.id = ANY ($1) AND sessions.archived_at IS NULL
UNION ALL
SELECT token.id FROM deployment_tokens AS token JOIN deployments ON deployments.id = deployment_id
WHERE token.id = ANY ($1) AND archived_at IS NULL
UNION ALL
SELECT id FROM webhook_endpoints WHERE id = ANY ($1);
