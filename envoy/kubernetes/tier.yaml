# The fleet tier's gateways. They keep no state; bring your own Redis or Valkey.
#
#   kubectl create secret generic hotcache-tier --namespace hotcache \
#     --from-literal HOTCACHE_TIER_TOKEN=... --from-literal HOTCACHE_REDIS=rediss://:password@redis:6379
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hotcache-tier
  namespace: hotcache
spec:
  replicas: 3
  selector:
    matchLabels: {app: hotcache-tier}
  template:
    metadata:
      labels: {app: hotcache-tier}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7380"
    spec:
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: hotcache-tier}
      containers:
        - name: tier
          image: registry.example.com/hotcache-cli:0.1.0
          args: [tier, --listen, "0.0.0.0:7380"]
          envFrom:
            - secretRef: {name: hotcache-tier}
          ports:
            - {name: http, containerPort: 7380}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          lifecycle:
            # Lets the proxies hear that the pod is going before it stops listening.
            preStop: {sleep: {seconds: 5}}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: hotcache-tier
  namespace: hotcache
spec:
  selector: {app: hotcache-tier}
  ports:
    - {name: http, port: 7380}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hotcache-tier
  namespace: hotcache
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: hotcache-tier}
