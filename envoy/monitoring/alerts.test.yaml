# Each test has one series that must alert, and neighbours that must not. Samples are a minute apart.
rule_files: [alerts.yaml]
tests:
  - name: a low hit ratio alerts, unless waiters make up for it or traffic is light
    interval: 1m
    input_series:
      - {series: 'hotcache_rule_hits{rule="cold"}', values: 0+600x40}
      - {series: 'hotcache_rule_coalesced{rule="cold"}', values: 0+0x40}
      - {series: 'hotcache_rule_misses{rule="cold"}', values: 0+400x40}
      - {series: 'hotcache_rule_hits{rule="crowded"}', values: 0+600x40}
      - {series: 'hotcache_rule_coalesced{rule="crowded"}', values: 0+110x40}
      - {series: 'hotcache_rule_misses{rule="crowded"}', values: 0+290x40}
      - {series: 'hotcache_rule_hits{rule="quiet"}', values: 0+0x40}
      - {series: 'hotcache_rule_coalesced{rule="quiet"}', values: 0+0x40}
      - {series: 'hotcache_rule_misses{rule="quiet"}', values: 0+5x40}
    alert_rule_test:
      - {alertname: HotcacheLowHitRatio, eval_time: 10m, exp_alerts: []}
      - alertname: HotcacheLowHitRatio
        eval_time: 30m
        exp_alerts:
          - exp_labels: {rule: cold, severity: warning}
            exp_annotations: {summary: Rule cold has a hit ratio of 60%}

  - name: a busy proxy alerts only if it runs the cache
    interval: 1m
    input_series:
      - {series: 'container_cpu_usage_seconds_total{pod="busy", container="istio-proxy"}', values: 0+108x30}
      - {series: 'container_cpu_usage_seconds_total{pod="calm", container="envoy"}', values: 0+90x30}
      - {series: 'container_cpu_usage_seconds_total{pod="uncached", container="envoy"}', values: 0+120x30}
      - {series: 'kube_pod_init_container_resource_limits{pod="busy", container="istio-proxy", resource="cpu"}', values: 2+0x30}
      - {series: 'kube_pod_container_resource_limits{pod="calm", container="envoy", resource="cpu"}', values: 2+0x30}
      - {series: 'kube_pod_container_resource_limits{pod="uncached", container="envoy", resource="cpu"}', values: 2+0x30}
      - {series: 'hotcache_bytes{pod="busy"}', values: 0+0x30}
      - {series: 'hotcache_bytes{pod="calm"}', values: 0+0x30}
    alert_rule_test:
      - alertname: HotcacheProxyCpuHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: {pod: busy, severity: warning}
            exp_annotations: {summary: The proxy in busy uses 90% of its CPU limit}

  - name: a slow origin and a failing one alert
    interval: 1m
    input_series:
      - {series: 'hotcache_rule_origin_latency_ms_bucket{rule="slow", le="1000"}', values: 0+90x30}
      - {series: 'hotcache_rule_origin_latency_ms_bucket{rule="slow", le="2500"}', values: 0+100x30}
      - {series: 'hotcache_rule_origin_latency_ms_bucket{rule="slow", le="+Inf"}', values: 0+100x30}
      - {series: 'hotcache_rule_origin_latency_ms_bucket{rule="quick", le="1000"}', values: 0+99x30}
      - {series: 'hotcache_rule_origin_latency_ms_bucket{rule="quick", le="2500"}', values: 0+100x30}
      - {series: 'hotcache_rule_origin_latency_ms_bucket{rule="quick", le="+Inf"}', values: 0+100x30}
      - {series: 'hotcache_rule_unhealthy_origins{rule="down"}', values: 0 1 1 1 1 1}
      - {series: 'hotcache_rule_unhealthy_origins{rule="blip"}', values: 0 0 0 0 1 1}
    alert_rule_test:
      - alertname: HotcacheOriginSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {rule: slow, severity: warning}
            exp_annotations: {summary: The origin of rule slow takes over a second at the 95th percentile}
      - alertname: HotcacheOriginUnhealthy
        eval_time: 5m
        exp_alerts:
          - exp_labels: {rule: down, severity: critical}
            exp_annotations: {summary: The origin of rule down is failing}

  - name: a full cache alerts only if it churns
    interval: 1m
    input_series:
      - {series: 'hotcache_bytes{instance="churning"}', values: 99+0x50}
      - {series: 'hotcache_memory_limit_bytes{instance="churning"}', values: 100+0x50}
      - {series: 'hotcache_entries{instance="churning"}', values: 1000+0x50}
      - {series: 'hotcache_evictions{instance="churning"}', values: 0+300x50}
      - {series: 'hotcache_bytes{instance="full"}', values: 99+0x50}
      - {series: 'hotcache_memory_limit_bytes{instance="full"}', values: 100+0x50}
      - {series: 'hotcache_entries{instance="full"}', values: 1000+0x50}
      - {series: 'hotcache_evictions{instance="full"}', values: 0+30x50}
    alert_rule_test:
      - alertname: HotcacheMemoryTooSmall
        eval_time: 45m
        exp_alerts:
          - exp_labels: {instance: churning, severity: warning}
            exp_annotations: {summary: Entries on churning are evicted within five minutes}

  - name: oversized responses alert only if they keep coming
    interval: 1m
    input_series:
      - {series: 'hotcache_rule_oversized{rule="often"}', values: 0+20x40}
      - {series: 'hotcache_rule_oversized{rule="seldom"}', values: 0+1x40}
    alert_rule_test:
      - alertname: HotcacheOversizedResponses
        eval_time: 30m
        exp_alerts:
          - exp_labels: {rule: often, severity: info}
            exp_annotations: {summary: Rule often keeps meeting responses over max_object_size}

  - name: one dead VM among three alerts, and a restart does not
    interval: 1m
    input_series:
      - {series: 'hotcache_vm_uptime_ms{instance="hurt"}', values: 0+180000x4 840000+120000x10}
      - {series: 'hotcache_vm_uptime_ms{instance="restarted"}', values: 0+180000x9 0+180000x5}
      - {series: 'envoy_server_concurrency{instance="hurt"}', values: 2+0x15}
      - {series: 'envoy_server_concurrency{instance="restarted"}', values: 2+0x15}
    alert_rule_test:
      - alertname: HotcacheVmDead
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: hurt, severity: critical}
            exp_annotations: {summary: A worker of hurt has lost its cache}

  - name: a shadow rule that would mix up callers alerts
    interval: 1m
    input_series:
      - {series: 'hotcache_rule_shadow_hits{rule="personal"}', values: 0+1000x50}
      - {series: 'hotcache_rule_shadow_mismatches_other_caller{rule="personal"}', values: 0+500x50}
      - {series: 'hotcache_rule_shadow_hits{rule="shared"}', values: 0+1000x50}
      - {series: 'hotcache_rule_shadow_mismatches_other_caller{rule="shared"}', values: 0+1x50}
    alert_rule_test:
      - alertname: HotcacheShadowPersonalised
        eval_time: 45m
        exp_alerts:
          - exp_labels: {rule: personal, severity: info}
            exp_annotations: {summary: Rule personal would give callers answers that differ from their own}

  - name: a failing tier alerts
    interval: 1m
    input_series:
      - {series: 'hotcache_gateway_calls_total{job="bad", result="ok"}', values: 0+75x20}
      - {series: 'hotcache_gateway_calls_total{job="bad", result="error"}', values: 0+25x20}
      - {series: 'hotcache_gateway_calls_total{job="good", result="ok"}', values: 0+99x20}
      - {series: 'hotcache_gateway_calls_total{job="good", result="error"}', values: 0+1x20}
      - {series: 'hotcache_tier_unhealthy_clusters{job="bad"}', values: 1+0x20}
      - {series: 'hotcache_tier_unhealthy_clusters{job="good"}', values: 0+0x20}
    alert_rule_test:
      - alertname: HotcacheTierUnreachable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations: {summary: Proxies have stopped calling a tier cluster because it fails}
      - alertname: HotcacheTierUnhealthy
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations: {summary: 25% of the tier's calls fail in Redis}

  - name: late purges, feeds and bootstraps alert
    interval: 1m
    input_series:
      - {series: 'hotcache_tier_stream_lag_ms{job="late"}', values: 30000+0x10}
      - {series: 'hotcache_tier_stream_lag_ms{job="prompt"}', values: 1000+0x10}
      - {series: 'hotcache_gateway_feed_lag_seconds{tier_namespace="late"}', values: 120+0x10}
      - {series: 'hotcache_gateway_feed_lag_seconds{tier_namespace="prompt"}', values: 2+0x10}
      - {series: 'hotcache_gateway_feed_age_seconds{tier_namespace="late"}', values: 300+60x10}
      - {series: 'hotcache_gateway_feed_age_seconds{tier_namespace="prompt"}', values: 1+0x10}
      - {series: 'hotcache_gateway_bootstrap_age_seconds{tier_namespace="late"}', values: 172800+0x10}
      - {series: 'hotcache_gateway_bootstrap_age_seconds{tier_namespace="prompt"}', values: 86400+0x10}
    alert_rule_test:
      - alertname: HotcachePurgeLag
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: late, severity: critical}
            exp_annotations: {summary: A proxy's purges are 30s behind}
      - alertname: HotcacheFeedLag
        eval_time: 10m
        exp_alerts:
          - exp_labels: {tier_namespace: late, severity: warning}
            exp_annotations: {summary: The feed of late is 2m 0s behind its source}
      - alertname: HotcacheFeedStopped
        eval_time: 10m
        exp_alerts:
          - exp_labels: {tier_namespace: late, severity: warning}
            exp_annotations: {summary: The feed of late has stopped reporting}
      - alertname: HotcacheBootstrapOverdue
        eval_time: 10m
        exp_alerts:
          - exp_labels: {tier_namespace: late, severity: warning}
            exp_annotations: {summary: No bootstrap of late has finished for 2d 0h 0m 0s}
