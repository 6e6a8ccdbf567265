# docs/monitoring.md says what to do about each. Tests: promtool test rules alerts.test.yaml
groups:
  - name: hotcache
    rules:
      - alert: HotcacheLowHitRatio
        # Below one request a second, a ratio says little.
        expr: |
          sum by (job, namespace, rule) (rate(hotcache_rule_hits[10m]) + rate(hotcache_rule_coalesced[10m]))
          / (sum by (job, namespace, rule) (
              rate(hotcache_rule_hits[10m]) + rate(hotcache_rule_coalesced[10m]) + rate(hotcache_rule_misses[10m])
            ) > 1)
          < 0.7
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Rule {{ $labels.rule }} has a hit ratio of {{ $value | humanizePercentage }}

      - alert: HotcacheProxyCpuHigh
        # Envoy does not report its CPU, so this needs cAdvisor, kube-state-metrics and a CPU limit.
        expr: |
          sum by (namespace, pod) (rate(container_cpu_usage_seconds_total{container=~"istio-proxy|envoy"}[5m]))
          / max by (namespace, pod) ({
              __name__=~"kube_pod_(init_)?container_resource_limits", container=~"istio-proxy|envoy", resource="cpu"
            })
          > 0.8
          and on (namespace, pod) hotcache_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The proxy in {{ $labels.pod }} uses {{ $value | humanizePercentage }} of its CPU limit

      - alert: HotcacheOriginSlow
        expr: |
          histogram_quantile(0.95, sum by (job, namespace, rule, le) (rate(hotcache_rule_origin_latency_ms_bucket[5m])))
          > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The origin of rule {{ $labels.rule }} takes over a second at the 95th percentile

      - alert: HotcacheOriginUnhealthy
        # Stale answers hide this from the callers, and so from alerts on error rates.
        expr: max by (job, namespace, rule) (hotcache_rule_unhealthy_origins) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The origin of rule {{ $labels.rule }} is failing

      - alert: HotcacheMemoryTooSmall
        # A full cache is normal. One that replaces all of its entries every five minutes is not.
        expr: hotcache_bytes > 0.8 * hotcache_memory_limit_bytes and increase(hotcache_evictions[5m]) > hotcache_entries
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Entries on {{ $labels.instance }} are evicted within five minutes

      - alert: HotcacheOversizedResponses
        expr: sum by (job, namespace, rule) (rate(hotcache_rule_oversized[10m])) > 0.1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Rule {{ $labels.rule }} keeps meeting responses over max_object_size

      - alert: HotcacheVmDead
        # Envoy runs one VM for each worker and one for its main thread, and does not count those that die.
        expr: rate(hotcache_vm_uptime_ms[2m]) / 1000 < envoy_server_concurrency + 0.5
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: A worker of {{ $labels.instance }} has lost its cache

      - alert: HotcacheShadowPersonalised
        expr: |
          sum by (job, namespace, rule) (rate(hotcache_rule_shadow_mismatches_other_caller[30m]))
          / sum by (job, namespace, rule) (rate(hotcache_rule_shadow_hits[30m]))
          > 0.01
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Rule {{ $labels.rule }} would give callers answers that differ from their own

  - name: hotcache-tier
    rules:
      - alert: HotcacheTierUnreachable
        # As the proxies see it, so that it fires even when no gateway is left to report.
        expr: max by (job, namespace) (hotcache_tier_unhealthy_clusters) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Proxies have stopped calling a tier cluster because it fails

      - alert: HotcacheTierUnhealthy
        expr: |
          sum by (job, namespace) (rate(hotcache_gateway_calls_total{result="error"}[5m]))
          / sum by (job, namespace) (rate(hotcache_gateway_calls_total[5m]))
          > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tier's calls fail in Redis"

      - alert: HotcachePurgeLag
        expr: max by (job, namespace) (hotcache_tier_stream_lag_ms) / 1000 > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A proxy's purges are {{ $value | humanizeDuration }} behind

      - alert: HotcacheFeedLag
        expr: max by (job, tier_namespace) (hotcache_gateway_feed_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The feed of {{ $labels.tier_namespace }} is {{ $value | humanizeDuration }} behind its source

      - alert: HotcacheFeedStopped
        expr: min by (job, tier_namespace) (hotcache_gateway_feed_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The feed of {{ $labels.tier_namespace }} has stopped reporting

      - alert: HotcacheBootstrapOverdue
        # For a daily bootstrap. Set it a little above your own period.
        expr: min by (job, tier_namespace) (hotcache_gateway_bootstrap_age_seconds) > 26 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No bootstrap of {{ $labels.tier_namespace }} has finished for {{ $value | humanizeDuration }}
