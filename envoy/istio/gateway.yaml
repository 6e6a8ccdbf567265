# hotcache on an Istio ingress gateway: one cache per gateway pod, in front of every service.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: hotcache
  namespace: istio-system
spec:
  selector:
    matchLabels: {istio: ingressgateway}
  url: oci://registry.example.com/hotcache:0.1.0
  # sha256: the digest that `make image` prints
  # After JWT checks and AuthorizationPolicy. AUTHN and AUTHZ would serve hits before them.
  phase: STATS
  # Under any other strategy, an image that cannot be pulled denies all traffic.
  failStrategy: FAIL_OPEN
  vmConfig:
    env:
      - {name: HOTCACHE_TOKEN, valueFrom: HOST} # see patches/tokens.yaml
  pluginConfig:
    memory: 128MiB
    admin:
      token_env: HOTCACHE_TOKEN
      # Keeps the admin API off the public host names.
      hosts: [hotcache-gateway.istio-system.svc.cluster.local]
    rules:
      - name: prices
        match: {host: shop.example.com, path_prefix: /prices/}
        audience: anonymous
        default_ttl: 1m
        stale_while_revalidate: 10m
        stale_if_error: 1h
---
# One address per gateway pod, for `hotcache purge` and `hotcache top`.
apiVersion: v1
kind: Service
metadata:
  name: hotcache-gateway
  namespace: istio-system
spec:
  clusterIP: None
  # A pod that is unready for a moment keeps its cache, so it must hear of purges too.
  publishNotReadyAddresses: true
  selector: {istio: ingressgateway}
  ports:
    - {name: http, port: 8080}
