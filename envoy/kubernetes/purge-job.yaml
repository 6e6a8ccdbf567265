# One purge on every pod of ../istio/server-sidecar.yaml, as a step of a deploy: kubectl create -f purge-job.yaml
# The Job fails unless each pod acknowledges. Under strict mutual TLS it must itself run in the mesh.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: hotcache-purge-
  namespace: shop
spec:
  backoffLimit: 4
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      annotations:
        # An ordinary sidecar would keep the Job from ever finishing.
        sidecar.istio.io/nativeSidecar: "true"
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: purge
          image: registry.example.com/hotcache-cli:0.1.0
          args: [purge, --tag, products, --fleet, "http://catalogue-pods.shop.svc.cluster.local:8080"]
          envFrom:
            - secretRef: {name: hotcache}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
