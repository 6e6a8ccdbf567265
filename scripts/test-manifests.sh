#!/bin/sh
# Submits every manifest under envoy/ to a throwaway Kubernetes API server that holds the given CRDs, so that
# schemas, CEL rules and unknown fields are judged as a cluster would judge them. No controller runs.
set -eu

[ $# -eq 1 ] || { echo "usage: $0 DIRECTORY-OF-CRDS" >&2; exit 2; }
crds=$1
port=${PORT:-16443}
etcd_url=http://127.0.0.1:$((port + 1))

work=$(mktemp -d)
etcd='' apiserver=''
stop() {
    for pid in $apiserver $etcd; do kill -9 "$pid" 2>/dev/null || true; done
    rm -rf "$work"
}
trap stop EXIT
trap 'exit 130' INT TERM

token=$(openssl rand -hex 16)
echo "$token,test,test,system:masters" >"$work/tokens"
openssl genrsa -out "$work/key" 2048 2>/dev/null

etcd --data-dir "$work/etcd" --listen-client-urls "$etcd_url" --advertise-client-urls "$etcd_url" \
    --listen-peer-urls "http://127.0.0.1:$((port + 2))" >"$work/log" 2>&1 &
etcd=$!
kube-apiserver --etcd-servers "$etcd_url" --bind-address 127.0.0.1 --secure-port "$port" \
    --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 \
    --cert-dir "$work/certs" --token-auth-file "$work/tokens" --service-account-issuer https://localhost \
    --service-account-key-file "$work/key" --service-account-signing-key-file "$work/key" >>"$work/log" 2>&1 &
apiserver=$!

kube() {
    kubectl --kubeconfig /dev/null --cache-dir "$work/cache" --server "https://127.0.0.1:$port" \
        --certificate-authority "$work/certs/apiserver.crt" --token "$token" "$@"
}

tries=0
until kube get --raw /readyz >/dev/null 2>&1; do
    tries=$((tries + 1))
    [ "$tries" -lt 120 ] || { tail -n 20 "$work/log" >&2; exit 1; }
    sleep 1
done

kube create --filename "$crds" >/dev/null
kube wait --for condition=established --timeout 120s customresourcedefinitions --all >/dev/null
for namespace in istio-system shop hotcache; do kube create namespace "$namespace" >/dev/null; done
kube create --dry-run=server --validate=strict --filename envoy/istio --filename envoy/envoy-gateway \
    --filename envoy/kubernetes

# The patch needs something to apply to.
kube create deployment patched --image none --namespace shop >/dev/null
kube patch deployment patched --namespace shop --dry-run=server --patch-file envoy/istio/patches/tokens.yaml
