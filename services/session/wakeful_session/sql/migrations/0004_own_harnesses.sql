-- The name of the workspace's own harness that runs the session, or '' for the built-in one.
ALTER TABLE sessions ADD harness text NOT NULL DEFAULT '';

-- So that sessions which wait for one harness cost the claims of another nothing.
DROP INDEX sessions_wake_at_idx;
CREATE INDEX ON sessions (harness, wake_at) WHERE owner IS NULL AND wake_at IS NOT NULL;

CREATE FUNCTION name_harness() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    agent bytea := coalesce(
        NEW.own_agent,
        (SELECT document FROM agent_versions WHERE agent_id = NEW.agent_id AND version = NEW.agent_version)
    );
    -- Postgres cannot look inside JSON that has a NUL anywhere.
    named text := replace(convert_from(agent, 'UTF8'), '\u0000', '\u0020')::json #>> '{wakeful,harness}';
BEGIN
    NEW.harness := CASE WHEN named NOT IN ('default', 'long-running') THEN named ELSE '' END;
    RETURN NEW;
END $$;

CREATE TRIGGER name_harness BEFORE INSERT ON sessions FOR EACH ROW EXECUTE FUNCTION name_harness();
