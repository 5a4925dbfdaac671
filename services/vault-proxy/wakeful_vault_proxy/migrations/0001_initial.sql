-- Each secret has a key of its own, which is stored wrapped by the encryption key that key_id names.
CREATE TABLE vault.secrets (
    path text COLLATE "C" PRIMARY KEY,
    format smallint NOT NULL DEFAULT 1,
    key_id text NOT NULL,
    wrapped_key bytea NOT NULL,
    ciphertext bytea NOT NULL
);

-- A row is written before its call is sent, and gets its output before the harness does.
CREATE TABLE vault.calls (
    session_id text COLLATE "C" NOT NULL,
    call_id text COLLATE "C" NOT NULL,
    runner text NOT NULL,
    beat_at timestamptz NOT NULL DEFAULT now(),
    cancelled boolean NOT NULL DEFAULT false,
    output bytea,
    PRIMARY KEY (session_id, call_id)
);
