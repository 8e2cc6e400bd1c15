# Two replicas, Redis, PostgreSQL and Flower. See docs/deploying.md.
# Put REDIS_PASSWORD, POSTGRES_PASSWORD and FLOWER_PASSWORD in .env, each from `openssl rand -hex 24`.

x-environment: &environment
  ONEBEAT_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  ONEBEAT_DATABASE_URL: postgresql://onebeat:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/onebeat
  ONEBEAT_APP_DATABASE_URL: ${ONEBEAT_APP_DATABASE_URL:-}
  # Each variable that deploy/onebeat.toml names is passed on here.
  E2B_API_KEY:
  OPS_WEBHOOK_URL:

x-onebeat: &onebeat
  build: .
  init: true
  restart: unless-stopped
  # Not `service_healthy`: a replica must start, and send, while a store is down.
  depends_on: [redis, postgres]
  volumes: ["./deploy:/etc/onebeat:ro"]

x-health: &health
  interval: 30s
  timeout: 10s
  start_period: 30s

x-worker: &worker
  <<: *onebeat
  command: [celery, -A, tasks, worker]
  stop_grace_period: 1m
  healthcheck:
    <<: *health
    test: [CMD, onebeat, health, worker]

x-beat: &beat
  <<: *onebeat
  command: [celery, -A, tasks, beat]
  healthcheck:
    <<: *health
    test: [CMD, onebeat, health, beat]

services:
  worker-1:
    <<: *worker
    environment: &replica-1
      <<: *environment
      ONEBEAT_REPLICA: replica-1
  beat-1:
    <<: *beat
    environment: *replica-1

  worker-2:
    <<: *worker
    environment: &replica-2
      <<: *environment
      ONEBEAT_REPLICA: replica-2
  beat-2:
    <<: *beat
    environment: *replica-2

  flower:
    <<: *onebeat
    command: [celery, -A, tasks, flower]
    environment:
      <<: *environment
      FLOWER_ADDRESS: 0.0.0.0
      FLOWER_PORT: "5555"
      FLOWER_BASIC_AUTH: onebeat:${FLOWER_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      <<: *health
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:5555/healthcheck")

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    # Nothing on disk: the ledger holds what must last.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, -e, ping]

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: onebeat
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["ledger:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --username, onebeat]

volumes:
  ledger:
