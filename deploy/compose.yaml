# A demonstration on one machine, with made-up traffic. docs/deploy.md walks through it.
name: sketchcf

x-sketchcf: &sketchcf
  image: sketchcf:0.1.0
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: on-failure # a worker ends if it starts before the input topic exists
  stop_grace_period: 30s
  depends_on:
    kafka: {condition: service_healthy}

x-worker: &worker
  <<: *sketchcf
  command: [worker]
  environment:
    SKETCHCF_BROKERS: kafka:9092
    SKETCHCF_STATE: /var/lib/sketchcf
    SKETCHCF_API_HOST: 0.0.0.0
    SKETCHCF_METRICS_HOST: 0.0.0.0
    SKETCHCF_API_TOKEN: ${SKETCHCF_API_TOKEN:?set it to the output of openssl rand -hex 32}

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:9092,OUTSIDE://:9094,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9094"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "localhost:9092"]
      interval: 10s
      timeout: 20s
      retries: 12

  traffic:
    <<: *sketchcf
    command: [demo, --brokers, "kafka:9092", --traffic, "200", --input, ratings]

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["worker-1:/var/lib/sketchcf"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["worker-2:/var/lib/sketchcf"]

  prometheus:
    image: prom/prometheus:v3.5.0
    entrypoint:
      - sh
      - -c
      - >-
        sed '1,/^spec:/d' /etc/sketchcf/alerts.yaml > /tmp/rules.yaml &&
        exec prometheus --config.file=/etc/sketchcf/prometheus.yaml --storage.tsdb.path=/prometheus
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./compose/prometheus.yaml:/etc/sketchcf/prometheus.yaml:ro
      - ./kubernetes/components/prometheus-operator/alerts.yaml:/etc/sketchcf/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/sketchcf/dashboards/sketchcf.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/sketchcf.yaml:ro
      - ./compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/sketchcf.yaml:ro
      - ./grafana/dashboard.json:/etc/sketchcf/dashboards/sketchcf.json:ro

volumes:
  kafka:
  worker-1:
  worker-2:
