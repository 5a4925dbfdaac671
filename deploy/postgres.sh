#!/usr/bin/env bash
# Postgres for the Compose file and for a trial cluster. Its two roles get the passwords of the generated URLs.
set -euo pipefail
data=/data/postgres

password_in() { sed -E 's#^[^:]*://[^:]*:([^@]*)@.*#\1#' "$WAKEFUL_SECRETS_DIR/$1"; }
run_alone() { postgres --single -D "$1" -c exit_on_error=on "$2" >/dev/null; }

if [ ! -e "$data" ]; then
    rm -rf "$data.new"
    initdb --username postgres --encoding UTF8 --no-locale --auth-local trust --auth-host scram-sha-256 "$data.new" >/dev/null
    echo "host wakeful wakeful,wakeful_vault all scram-sha-256" >>"$data.new/pg_hba.conf"
    run_alone "$data.new" postgres <<SQL
CREATE ROLE wakeful LOGIN
CREATE ROLE wakeful_vault LOGIN
CREATE DATABASE wakeful OWNER wakeful
SQL
    run_alone "$data.new" wakeful <<<"CREATE SCHEMA vault AUTHORIZATION wakeful_vault"
    mv "$data.new" "$data"
fi
chmod 700 "$data"  # Kubernetes can open a volume to its group when it mounts it.

run_alone "$data" postgres <<SQL
ALTER ROLE wakeful PASSWORD '$(password_in database/WAKEFUL_DATABASE_URL)'
ALTER ROLE wakeful_vault PASSWORD '$(password_in vault-database/WAKEFUL_VAULT_DATABASE_URL)'
SQL
exec postgres -D "$data" -c listen_addresses='*' -c unix_socket_directories=/tmp -c max_connections=300 \
    -c shared_buffers=256MB "$@"
