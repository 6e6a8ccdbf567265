# Hands the tokens in the Secret `hotcache` to a Deployment's istio-proxy, gateway or sidecar:
#   kubectl patch deployment NAME --namespace NAMESPACE --patch-file tokens.yaml
spec:
  template:
    spec:
      containers:
        - name: istio-proxy
          image: auto # the injector fills this in
          envFrom:
            - secretRef: {name: hotcache}
