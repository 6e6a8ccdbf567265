# Packaging, and the checks on what is packaged.

.PHONY: image dist schema deny compose test-docker test-manifests test-install

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
ARCHIVE = hotcache-$(VERSION)-$(shell rustc --print host-tuple)
IMAGE ?= registry.example.com/hotcache:$(VERSION)
COMPOSE := docker compose --file envoy/compose/compose.yaml

image: module ## Pack the module as an OCI image in dist/image, and say how to push it as IMAGE
	@rm -rf dist/image
	@scripts/make-image dist/hotcache.wasm $(VERSION) dist/image >dist/image.sha256
	@printf '\nPush it with either of:\n  crane push dist/image %s\n' '$(IMAGE)'
	@printf '  skopeo copy --preserve-digests oci:dist/image docker://%s\n' '$(IMAGE)'
	@printf 'Pin it in the manifest with:\n  sha256: %s\n' "$$(cat dist/image.sha256)"

dist: build ## Pack the module, the command, the examples and the manual into dist/*.tar.gz
	scripts/make-dist $(ARCHIVE)

schema: ## Regenerate the configuration's JSON Schema
	schema=$$(cargo run -q -p hotcache-cli -- schema) && printf '%s\n' "$$schema" >envoy/hotcache.schema.json

deny: $(BIN)/cargo-deny ## Check the dependencies' licences, sources and advisories
	scripts/deny

compose: module ## Run the demo in Docker, with Prometheus and Grafana
	$(COMPOSE) up --build

test-docker: module ## Run the smoke tests against the Compose stack; needs Docker
	cargo test -p hotcache-cli --test docker --no-run
	trap '$(COMPOSE) down' EXIT; $(COMPOSE) up --build --detach && cargo test -p hotcache-cli --test docker

test-manifests: $(BIN)/etcd $(BIN)/kube-apiserver $(BIN)/kubectl ## Check the manifests against the CRD files in CRDS=directory
	scripts/test-manifests "$(or $(CRDS),$(error set CRDS to a directory of Istio's and Envoy Gateway's CRD files))"

test-install: dist envoy ## Install from git, from packaged crates and from the archive; slow
	scripts/test-install dist/$(ARCHIVE).tar.gz

test test-envoy: $(BIN)/promtool $(BIN)/docker-compose $(BIN)/crane $(BIN)/tmux

test-fleet: $(BIN)/promtool

PACKAGE_kube-apiserver := kubernetes-server
PACKAGE_kubectl := kubernetes-client

$(BIN)/promtool:
	scripts/install-prometheus
