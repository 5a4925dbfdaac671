-- What a browser holds in place of an API key: sign-ins, previews, and the one-time links that lead to them.
CREATE TABLE console_passes (
    sha256 bytea PRIMARY KEY,
    kind text NOT NULL,
    key_sha256 bytea NOT NULL, -- No foreign key: the operator's hash changes with its key, which must end its passes.
    workspace_id text COLLATE "C" NOT NULL,
    sign_in bytea REFERENCES console_passes ON DELETE CASCADE, -- the sign-in that opened a preview
    subject text NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON console_passes (expires_at);
CREATE INDEX ON console_passes (sign_in) WHERE sign_in IS NOT NULL;
