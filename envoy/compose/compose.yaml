# The example service behind the official Envoy image, with Prometheus and Grafana: make compose
#
#   http://localhost:10000/prices/CN-SHA   through the cache
#   http://localhost:3000                  the dashboard
#   http://localhost:9090/alerts           the alerts
name: hotcache

services:
  envoy:
    image: envoyproxy/envoy:v${ENVOY_VERSION:-1.40.2}
    # The image's own entry point would drop root; this one replaces it.
    user: envoy
    entrypoint: [sh, envoy/compose/start-envoy]
    working_dir: /hotcache
    environment:
      # Every port below is published on loopback only.
      HOTCACHE_TOKEN: ${HOTCACHE_TOKEN:-hotcache-demo-token}
    volumes:
      - ../../dist:/hotcache/dist:ro
      - ..:/hotcache/envoy:ro
    ports: ["127.0.0.1:10000:10000"]
    depends_on: [service]

  service:
    build: {context: ../.., target: example-service}
    command: [serve, --listen, "0.0.0.0:8080"]

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/hotcache/prometheus.yaml]
    volumes: ["../monitoring:/etc/hotcache:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/hotcache/dashboard.json
    volumes:
      - ./datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ../monitoring:/etc/hotcache:ro
    ports: ["127.0.0.1:3000:3000"]
