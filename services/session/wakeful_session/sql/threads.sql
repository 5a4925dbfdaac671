-- name: threads
-- Each that was created, oldest first, with its last change of status.
SELECT created.body, created.processed_at AS created_at, last.type, last.processed_at AS updated_at
FROM events AS created LEFT JOIN LATERAL (
    SELECT type, processed_at FROM events
    WHERE session = $1 AND is_shared AND type ^@ 'session.thread_status_'
        AND thread_id = convert_from(substring(created.body FROM octet_length($2::bytea) + 1 FOR $3), 'UTF8')
    ORDER BY position DESC LIMIT 1
) AS last ON true
WHERE created.session = $1 AND created.type = 'session.thread_created' ORDER BY created.position;

-- name: thread_accounts
-- What is needed to add up the time and the usage of these threads. The primary is ''.
SELECT coalesce(thread_id, '') AS thread, type, processed_at, CASE WHEN type = ANY ($3::text[]) THEN body END AS body
FROM events WHERE session = $1 AND coalesce(thread_id, '') = ANY ($2::text[]) AND type = ANY ($3 || $4::text[])
ORDER BY position;
