# Wakeful on one host, from the repository's root: docker compose --file deploy/compose.yaml up --detach
name: wakeful

x-container: &container
  image: ${WAKEFUL_IMAGE:-wakeful:0.1.0}
  pull_policy: never  # You build it (docs/deployment.md). A registry's image of that name is not ours.
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  restart: unless-stopped
  logging: {driver: local}

x-service: &service
  <<: *container
  env_file: [{path: settings.env, required: false}]  # Yours: any WAKEFUL_* setting that is not secret.
  environment: &environment
    WAKEFUL_SECRETS_DIR: /secrets
    WAKEFUL_SESSION_URL: http://session:8421
    WAKEFUL_SANDBOX_URL: http://sandbox:8421
    WAKEFUL_VAULT_PROXY_URL: http://vault-proxy:8421
    WAKEFUL_URL: http://session:8420
    WAKEFUL_SANDBOX: docker
  depends_on:
    postgres: {condition: service_healthy}
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8421/readyz')"]
    interval: 5s
    start_period: 2m

services:
  secrets:
    <<: *container
    user: "0"  # New volumes are root's.
    command: [generate-secrets, --folder, /secrets, --postgres-host, postgres]
    restart: "no"
    network_mode: none
    volumes:
      - api-key:/secrets/api-key
      - internal-token:/secrets/internal-token
      - encryption-key:/secrets/encryption-key
      - database:/secrets/database
      - vault-database:/secrets/vault-database

  postgres:
    <<: *container
    entrypoint: [wakeful-postgres]
    environment: {WAKEFUL_SECRETS_DIR: /secrets, PGHOST: /tmp, PGUSER: postgres}
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck: {test: [CMD, pg_isready], interval: 2s, start_period: 2m}
    stop_signal: SIGINT  # On SIGTERM it would wait for its clients.
    shm_size: 256m
    tmpfs: [/tmp]
    volumes: [data:/data, database:/secrets/database:ro, vault-database:/secrets/vault-database:ro]

  session:
    <<: *service
    command: [serve, session, --host, 0.0.0.0]
    ports: ["127.0.0.1:${WAKEFUL_PORT:-8420}:8420"]
    volumes:
      - /tmp
      - internal-token:/secrets/internal-token:ro
      - api-key:/secrets/api-key:ro
      - database:/secrets/database:ro

  harness:
    <<: *service
    command: [serve, harness, --host, 0.0.0.0]
    environment:
      <<: *environment
      ANTHROPIC_API_KEY:
      WAKEFUL_MODEL_API_KEY:
    volumes: [/tmp, internal-token:/secrets/internal-token:ro]

  sandbox:
    <<: *service
    command: [serve, sandbox, --host, 0.0.0.0]
    user: "0"  # Whoever has the engine's socket is root on the host anyway.
    volumes:
      - /tmp
      - internal-token:/secrets/internal-token:ro
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock

  vault-proxy:
    <<: *service
    command: [serve, vault-proxy, --host, 0.0.0.0]
    volumes:
      - /tmp
      - internal-token:/secrets/internal-token:ro
      - encryption-key:/secrets/encryption-key:ro
      - vault-database:/secrets/vault-database:ro

volumes:
  data:
  api-key:
  internal-token:
  encryption-key:
  database:
  vault-database:
