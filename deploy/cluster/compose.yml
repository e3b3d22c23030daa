# Makes a cluster of docker-compose.yml, whose tracker becomes the first of three nodes. From the repository's top:
#   deploy/make-secrets
#   docker compose --file docker-compose.yml --file deploy/cluster/compose.yml up --build --detach
# Paths start there too. See docs/operate/cluster.md.

x-nats: &nats
  extends: {file: deploy/base.yml, service: service}
  image: nats:2.11.8-alpine
  user: "10002:10002"
  entrypoint: [sh, /etc/nats/start]
  read_only: true
  tmpfs: [/tmp]
  stop_grace_period: 1m
  secrets: [nats_tracker, nats_route]
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz?js-server-only=true"]
    interval: 10s
    timeout: 5s
    start_period: 2m

x-login: &login
  TRACKER_CLUSTER: nats://nats1:4222,nats://nats2:4222,nats://nats3:4222
  TRACKER_CLUSTER_USERNAME: tracker
  TRACKER_CLUSTER_PASSWORD_FILE: /run/secrets/nats_tracker

x-needs: &needs
  mosquitto: {condition: service_healthy}
  nats1: {condition: service_healthy}
  nats2: {condition: service_healthy}
  nats3: {condition: service_healthy}

x-node: &node
  extends: {file: deploy/base.yml, service: tracker}
  secrets: [mqtt_tracker, http_token, nats_tracker]
  volumes:
    - ${CONFIG_DIR:-./scenarios/ward}:/etc/tracker:ro
    - kernels:/var/cache/tracker
  depends_on: *needs

services:
  # A new volume takes the mode of the folder that it covers, and any user may write to the image's /var/tmp.
  nats1:
    <<: *nats
    command: [nats1]
    volumes: ["./deploy/cluster/nats:/etc/nats:ro", "nats1:/var/tmp"]

  nats2:
    <<: *nats
    command: [nats2]
    volumes: ["./deploy/cluster/nats:/etc/nats:ro", "nats2:/var/tmp"]

  nats3:
    <<: *nats
    command: [nats3]
    volumes: ["./deploy/cluster/nats:/etc/nats:ro", "nats3:/var/tmp"]

  # It keeps the volume `state`, which only `tracker move` reads.
  tracker:
    environment: *login
    secrets: [nats_tracker]
    depends_on: *needs

  tracker2:
    <<: *node
    environment: {<<: *login, TRACKER_HTTP_HOSTS: tracker2}
    ports: ["127.0.0.1:${PAGE2_PORT:-8081}:8080"]

  tracker3:
    <<: *node
    environment: {<<: *login, TRACKER_HTTP_HOSTS: tracker3}
    ports: ["127.0.0.1:${PAGE3_PORT:-8082}:8080"]

  prometheus:
    volumes:
      - ./deploy/cluster/targets.yml:/etc/prometheus/targets.yml:ro

volumes:
  nats1:
  nats2:
  nats3:

secrets:
  nats_tracker: {file: ./deploy/secrets/nats_tracker}
  nats_route: {file: ./deploy/secrets/nats_route}
