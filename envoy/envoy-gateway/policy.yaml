# hotcache on Envoy Gateway. Apply the EnvoyProxy too, and name it in the Gateway:
#   spec.infrastructure.parametersRef: {group: gateway.envoyproxy.io, kind: EnvoyProxy, name: hotcache}
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: hotcache
  namespace: shop
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: shop}
  wasm:
    - name: hotcache
      code:
        type: Image
        image:
          url: registry.example.com/hotcache:0.1.0
          # sha256: the digest that `make image` prints
      failOpen: true
      env:
        hostKeys: [HOTCACHE_TOKEN]
      config:
        memory: 128MiB
        admin: {token_env: HOTCACHE_TOKEN}
        rules:
          - name: prices
            match: {path_prefix: /prices/}
            audience: anonymous
            default_ttl: 1m
            stale_while_revalidate: 10m
            stale_if_error: 1h
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata:
  name: hotcache
  namespace: shop
spec:
  # By default these three run after wasm, so a hit would skip SecurityPolicy authorization and rate limits.
  filterOrder:
    - {name: envoy.filters.http.rbac, before: envoy.filters.http.wasm}
    - {name: envoy.filters.http.local_ratelimit, before: envoy.filters.http.wasm}
    - {name: envoy.filters.http.ratelimit, before: envoy.filters.http.wasm}
    # A background refresh skips later filters, so those that edit bodies go first too.
    - {name: envoy.filters.http.compressor, before: envoy.filters.http.wasm}
  provider:
    type: Kubernetes
    kubernetes:
      envoyDeployment:
        container:
          env:
            # The Secret belongs in the namespace of the proxy pods, by default envoy-gateway-system.
            - name: HOTCACHE_TOKEN
              valueFrom:
                secretKeyRef: {name: hotcache, key: HOTCACHE_TOKEN}
