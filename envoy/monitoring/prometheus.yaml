# For envoy/compose. The `rule` label comes from `stats_tags` in envoy.yaml.
global: {scrape_interval: 5s, evaluation_interval: 15s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: envoy
    metrics_path: /stats/prometheus
    static_configs:
      - targets: ["envoy:9901"]
