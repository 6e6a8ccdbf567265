#!/bin/sh
# Packs the module into the OCI image that Istio and Envoy Gateway pull, and prints the image's digest.
# The same module always gives the same digest. Needs GNU tar, but no container daemon.
set -eu

[ $# -eq 3 ] || { echo "usage: $0 MODULE VERSION DIRECTORY" >&2; exit 2; }
module=$1 version=$2 layout=$3

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$layout/blobs/sha256"

sha256() { sha256sum <"$1" | cut -d ' ' -f 1; }

# Files a blob in the layout, and prints the fields of its descriptor.
blob() {
    cp "$work/$1" "$layout/blobs/sha256/$(sha256 "$work/$1")"
    printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%d' \
        "$2" "$(sha256 "$work/$1")" "$(wc -c <"$work/$1")"
}

# Both pullers look for plugin.wasm in the last layer.
cp "$module" "$work/plugin.wasm"
tar --format=ustar --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=644 -C "$work" -cf "$work/layer" plugin.wasm
gzip -9n <"$work/layer" >"$work/layer.gz"

printf '{"architecture":"amd64","os":"linux","config":{},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(sha256 "$work/layer")" >"$work/config"

printf '{"schemaVersion":2,"mediaType":"%s","config":{%s},"layers":[{%s}],"annotations":{%s}}' \
    application/vnd.oci.image.manifest.v1+json \
    "$(blob config config.v1+json)" \
    "$(blob layer.gz layer.v1.tar+gzip)" \
    "\"org.opencontainers.image.title\":\"hotcache\",\"org.opencontainers.image.version\":\"$version\"" \
    >"$work/manifest"

printf '{"schemaVersion":2,"manifests":[{%s,"annotations":{"org.opencontainers.image.ref.name":"%s"}}]}' \
    "$(blob manifest manifest.v1+json)" "$version" >"$layout/index.json"
printf '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"

sha256 "$work/manifest"
