# hotcache in a caller's sidecars: a hit never leaves the pod.
# It also never meets the destination's AuthorizationPolicy, so select only callers that may read these paths.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: hotcache-storefront
  namespace: shop
spec:
  selector:
    matchLabels: {app: storefront}
  match:
    - mode: CLIENT
  url: oci://registry.example.com/hotcache:0.1.0
  # sha256: the digest that `make image` prints
  phase: STATS
  # Under any other strategy, an image that cannot be pulled denies all traffic.
  failStrategy: FAIL_OPEN
  vmConfig:
    env:
      - {name: HOTCACHE_TIER_TOKEN, valueFrom: HOST} # see patches/tokens.yaml
  pluginConfig:
    memory: 32MiB
    # Outbound listeners have no admin API. Purges arrive through the tier: ../kubernetes/tier.yaml.
    tiers:
      main:
        clusters: ["outbound|7380||hotcache-tier.hotcache.svc.cluster.local"]
        namespace: shop
        token_env: HOTCACHE_TIER_TOKEN
        on_failure: origin
    rules:
      - name: profiles
        match:
          cluster: "outbound|8080||profiles.shop.svc.cluster.local"
          path_prefix: /profiles/
        audience: everyone
        default_ttl: 10m
        stale_if_error: 1h
        tier: main
        local_ttl: 30s
