# The `hotcache` command. The filter's own image needs no Docker: `make image`.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo install --locked --path cli --root /out

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/bin/hotcache /usr/local/bin/hotcache
# By number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/hotcache"]
