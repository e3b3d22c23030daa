# deploy/make-secrets && docker compose up --build --detach
# See docs/operate/deploy.md.

services:
  mosquitto:
    extends: {file: deploy/base.yml, service: service}
    image: eclipse-mosquitto:2.0.22
    user: "1883:1883"
    entrypoint: [sh, /mosquitto/config/start]
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 1m
    ports: ["127.0.0.1:${MQTT_PORT:-1883}:1883"]
    secrets: [mqtt_tracker, mqtt_device, mqtt_operator, mqtt_simulator, mqtt_health]
    volumes:
      - ./deploy/mosquitto:/mosquitto/config:ro
      - broker:/mosquitto/data
    healthcheck:
      test:
        - CMD-SHELL
        - mosquitto_sub -h 127.0.0.1 -p 1883 -u health -P "$$(cat /run/secrets/mqtt_health)" -t '$$SYS/broker/uptime' -E
      interval: 15s
      timeout: 5s
      start_period: 1m

  tracker:
    extends: {file: deploy/base.yml, service: tracker}
    environment:
      TRACKER_HTTP_HOSTS: tracker
    ports: ["127.0.0.1:${PAGE_PORT:-8080}:8080"]
    secrets: [mqtt_tracker, http_token]
    volumes:
      - ${CONFIG_DIR:-./scenarios/ward}:/etc/tracker:ro
      - state:/var/lib/tracker
      - kernels:/var/cache/tracker
    depends_on:
      mosquitto: {condition: service_healthy}

  # It waits for the tracker, since nothing is kept for a session that has never subscribed.
  simulator:
    extends: {file: deploy/base.yml, service: program}
    command: [simulate, /etc/tracker]
    environment:
      TRACKER_BROKER: mqtt://simulator@mosquitto:1883
      TRACKER_PASSWORD_FILE: /run/secrets/mqtt_simulator
      NUMBA_CACHE_DIR: /tmp/kernels
    secrets: [mqtt_simulator]
    volumes:
      - ${CONFIG_DIR:-./scenarios/ward}:/etc/tracker:ro
    depends_on:
      tracker: {condition: service_healthy}

  prometheus:
    extends: {file: deploy/base.yml, service: service}
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --web.listen-address=0.0.0.0:9090
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    secrets: [http_token]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      timeout: 5s
      start_period: 2m

  grafana:
    extends: {file: deploy/base.yml, service: service}
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana_admin
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/service.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    secrets: [grafana_admin]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      timeout: 5s
      start_period: 2m

volumes:
  broker:
  state:
  kernels:
  prometheus:
  grafana:

secrets:
  mqtt_tracker: {file: ./deploy/secrets/mqtt_tracker}
  mqtt_device: {file: ./deploy/secrets/mqtt_device}
  mqtt_operator: {file: ./deploy/secrets/mqtt_operator}
  mqtt_simulator: {file: ./deploy/secrets/mqtt_simulator}
  mqtt_health: {file: ./deploy/secrets/mqtt_health}
  http_token: {file: ./deploy/secrets/http_token}
  grafana_admin: {file: ./deploy/secrets/grafana_admin}
