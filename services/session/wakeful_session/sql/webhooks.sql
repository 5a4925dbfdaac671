-- name: webhook_endpoints_between
-- The first $5 in list order that come after $3 and before $4, where those are given. $2 is 1 or -1, for the order.
WITH placed AS (
    SELECT *, $2 * row_number() OVER (ORDER BY created_at, id) AS place FROM webhook_endpoints WHERE workspace = $1
)
SELECT * FROM placed
WHERE place > ALL (SELECT place FROM placed WHERE id = $3) AND place < ALL (SELECT place FROM placed WHERE id = $4)
ORDER BY place LIMIT $5;

-- name: update_webhook_endpoint
UPDATE webhook_endpoints SET document = $2, event_types = $3, disabled_reason = $4, updated_at = now()
WHERE id = $1 AND (document, event_types, disabled_reason) IS DISTINCT FROM ($2, $3, $4);

-- name: claim_deliveries
-- $1 names the endpoint of each attempt that the caller has under way, and an endpoint may have $2 of those.
WITH due AS MATERIALIZED (
    SELECT delivery.id, document FROM webhook_endpoints AS endpoint, LATERAL (
        SELECT id FROM webhook_deliveries
        WHERE endpoint_id = endpoint.id AND due_at <= now() AND (claimed_until IS NULL OR claimed_until < now())
        ORDER BY due_at LIMIT $2 - cardinality(array_positions($1::text[], endpoint.id)) FOR NO KEY UPDATE SKIP LOCKED
    ) AS delivery
    WHERE disabled_reason IS NULL
)
UPDATE webhook_deliveries SET claimed_until = now() + $3::interval FROM due WHERE webhook_deliveries.id = due.id
RETURNING webhook_deliveries.id, endpoint_id, event_id, created_at, data, failures, claimed_until, document AS endpoint;

-- name: record_attempt
-- Only under the claim $2. A failure has a wait, $4, and is the last if it comes $5 or more after the queueing.
UPDATE webhook_deliveries SET claimed_until = NULL,
    attempts = CASE WHEN jsonb_array_length(attempts) < 100 THEN attempts ELSE attempts - 0 END || $3::jsonb,
    delivered_at = CASE WHEN $4::interval IS NULL THEN now() END,
    failures = failures + ($4 IS NOT NULL)::integer,
    due_at = CASE WHEN now() < queued_at + $5::interval THEN now() + $4 END
WHERE id = $1 AND claimed_until = $2
RETURNING due_at IS NULL AND delivered_at IS NULL AS is_given_up;

-- name: disable_dead_endpoint
-- Unless it has accepted a delivery, or its owner has changed it, in the last $2.
UPDATE webhook_endpoints SET disabled_reason = $3, updated_at = now()
WHERE id = $1 AND disabled_reason IS NULL AND updated_at < now() - $2::interval
    AND NOT EXISTS (SELECT FROM webhook_deliveries WHERE endpoint_id = $1 AND delivered_at > now() - $2);

-- name: redeliver
-- An attempt that is under way keeps its claim, so there are never two at once.
UPDATE webhook_deliveries SET due_at = now(), queued_at = now(), failures = 0 WHERE id = $1;

-- name: forget_deliveries
DELETE FROM webhook_deliveries WHERE id IN (
    SELECT id FROM webhook_deliveries WHERE queued_at < now() - $1::interval LIMIT 5000 FOR UPDATE SKIP LOCKED
) RETURNING true;

-- name: publish_refresh_failure
SELECT publish_v1(workspace, 'vault_credential.refresh_failed', id, jsonb_build_object('vault_id', vault_id))
FROM credentials WHERE id = $1;

-- name: webhook_deliveries
SELECT *, NULL AS archived_at,
    CASE WHEN due_at IS NOT NULL THEN 'pending' WHEN delivered_at IS NULL THEN 'failed' ELSE 'delivered' END AS status
FROM webhook_deliveries;
