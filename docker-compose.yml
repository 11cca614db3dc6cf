# Kafka, two workers, a simulated audience, Prometheus and Grafana: `docker compose up --build`.
# For trying Slatepace: the tokens are no secret and nothing else asks for one, so ports are on loopback only.

x-slatepace: &slatepace
  build: {context: ., dockerfile: deploy/Dockerfile}
  environment:
    SLATEPACE_BROKER: kafka:19092
  init: true
  cap_drop: [ALL]

x-worker: &worker
  <<: *slatepace
  command: [worker, --model, /models/model.safetensors, --api, "0.0.0.0:8080", --listen, "0.0.0.0:9464"]
  environment:
    SLATEPACE_BROKER: kafka:19092
    SLATEPACE_API_TOKEN: ${SLATEPACE_API_TOKEN:-api-token-for-trying}
    SLATEPACE_ADMIN_TOKEN: ${SLATEPACE_ADMIN_TOKEN:-admin-token-for-trying}
  depends_on:
    prepare: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
    interval: 5s
    start_period: 5m
  restart: unless-stopped
  stop_grace_period: 30s

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      retries: 12

  prepare:
    <<: *slatepace
    entrypoint: [sh, -ec]
    command:
      - |
        slatepace simulate --out /data/log --users 2000 --items 1000 --visits 6000 --ending-now
        slatepace train /data/log/events.jsonl --out /models/model.safetensors --epochs 5
        slatepace send policy /etc/slatepace/policy.toml
        slatepace send items /data/log/items.jsonl
        slatepace send events /data/log/events.jsonl
    volumes: ["models:/models", "./deploy/policy.toml:/etc/slatepace/policy.toml:ro"]
    depends_on:
      kafka: {condition: service_healthy}

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["models:/models:ro", "worker-1:/data"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["models:/models:ro", "worker-2:/data"]

  feed:
    <<: *slatepace
    command: [feed, --users, "2000", --items, "1000", --rate, "10"]
    depends_on:
      worker-1: {condition: service_healthy}
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/slatepace.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/slatepace.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/slatepace.json:ro

volumes:
  kafka:
  models:
  worker-1:
  worker-2:
