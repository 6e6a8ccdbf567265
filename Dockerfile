# The `hotcache` command. The filter's own image needs no Docker: `make image`.
FROM rust:1.95-bookworm AS source
WORKDIR /src
COPY . .

FROM gcr.io/distroless/cc-debian12:nonroot AS runtime
# By number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532

# For envoy/compose.
FROM source AS build-example-service
RUN cargo install --locked --debug --path envoy/demo --root /out

FROM runtime AS example-service
COPY --from=build-example-service /out/bin/hotcache-demo /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/hotcache-demo"]

FROM source AS build-command
RUN cargo install --locked --path cli --root /out

FROM runtime AS command
COPY --from=build-command /out/bin/hotcache /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/hotcache"]
