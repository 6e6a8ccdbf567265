# Scrapes Istio's proxies with the Prometheus Operator. If something scrapes them already, add only the
# metricRelabelings to it; they suit Envoy Gateway too.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: hotcache
  namespace: istio-system
spec:
  namespaceSelector: {any: true}
  selector: {}
  podMetricsEndpoints:
    - port: http-envoy-prom
      path: /stats/prometheus
      params: {filter: ['hotcache_|server\.concurrency']}
      # A mesh's bootstrap has no stats tag for rules, so the rule arrives inside the metric's name, as in
      # hotcache_rule_hits_rule_prices. Histograms go first, because their suffix comes after the rule.
      metricRelabelings:
        - sourceLabels: [__name__]
          regex: (hotcache_rule_[a-z_]+?_ms)_rule_(.+)(_bucket|_sum|_count)
          targetLabel: rule
          replacement: ${2}
        - sourceLabels: [__name__]
          regex: (hotcache_rule_[a-z_]+?_ms)_rule_(.+)(_bucket|_sum|_count)
          targetLabel: __name__
          replacement: ${1}${3}
        - sourceLabels: [__name__]
          regex: (hotcache_rule_[a-z_]+?)_rule_(.+)
          targetLabel: rule
          replacement: ${2}
        - sourceLabels: [__name__]
          regex: (hotcache_rule_[a-z_]+?)_rule_(.+)
          targetLabel: __name__
          replacement: ${1}
