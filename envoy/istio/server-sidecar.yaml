# hotcache in a service's own sidecars: it shields the service from all of its callers.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: hotcache-catalogue
  namespace: shop
spec:
  selector:
    matchLabels: {app: catalogue}
  match:
    - mode: SERVER
      ports: [{number: 8080}]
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
    memory: 64MiB
    admin: {token_env: HOTCACHE_TOKEN}
    rules:
      - name: products
        match: {path_prefix: /products/}
        # Mutual TLS makes every request credentialed, so `anonymous` would cache only `public` responses.
        audience: everyone
        default_ttl: 5m
        stale_while_revalidate: 1h
        stale_if_error: 24h
        # Istio's inbound clusters take no callouts.
        refresh: inline
---
# One address per pod, for `hotcache purge` and `hotcache top`.
apiVersion: v1
kind: Service
metadata:
  name: catalogue-pods
  namespace: shop
spec:
  clusterIP: None
  # A pod that is unready for a moment keeps its cache, so it must hear of purges too.
  publishNotReadyAddresses: true
  selector: {app: catalogue}
  ports:
    - {name: http, port: 8080}
