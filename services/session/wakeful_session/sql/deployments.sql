-- name: due_deployments
SELECT id, workspace FROM deployments
WHERE next_run_at <= now() AND archived_at IS NULL AND paused_reason IS NULL
    AND EXISTS (SELECT FROM deployment_tokens WHERE deployment_id = deployments.id) = $1
ORDER BY next_run_at;

-- name: lock_deployed_agent
-- Before the deployment's own row, since archiving an agent takes the two in that order.
SELECT FROM agents WHERE id = (SELECT agent_id FROM deployments WHERE workspace = $1 AND id = $2) FOR SHARE;

-- name: claim_occurrence
-- No row if another replica is firing it, or has.
SELECT *, statement_timestamp() AS read_at FROM deployments
WHERE id = $1 AND next_run_at <= now() AND archived_at IS NULL AND paused_reason IS NULL
FOR NO KEY UPDATE SKIP LOCKED;

-- name: finish_occurrence
UPDATE deployments SET last_run_at = now(), next_run_at = $2, paused_reason = $3::bytea,
    updated_at = CASE WHEN $3 IS NULL THEN updated_at ELSE now() END
WHERE id = $1;
