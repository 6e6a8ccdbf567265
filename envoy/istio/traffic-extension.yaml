# The same as server-sidecar.yaml in the API that Istio 1.30 added, starting in shadow mode. Apply one or the other.
apiVersion: extensions.istio.io/v1alpha1
kind: TrafficExtension
metadata:
  name: hotcache-catalogue
  namespace: shop
spec:
  selector:
    matchLabels: {app: catalogue}
  match:
    - mode: SERVER
      ports: [{number: 8080}]
  # After JWT checks and AuthorizationPolicy. AUTHN and AUTHZ would serve hits before them.
  phase: STATS
  wasm:
    url: oci://registry.example.com/hotcache:0.1.0
    # sha256: the digest that `make image` prints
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
          audience: everyone
          default_ttl: 5m
          refresh: inline
          # Counts hits and wrong answers but serves nothing. Remove the line when the numbers are good.
          mode: shadow
