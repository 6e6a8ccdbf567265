# Envoy with hotcache in front of one service. Copy it, then change the service's address, the
# module's path and the rules. From the repository's root, after `make build`:
#
#   envoy -c envoy/envoy.yaml

admin:
  # Metrics are at /stats/prometheus. Keep this port private.
  address: {socket_address: {address: 127.0.0.1, port_value: 9901}}

stats_config:
  stats_tags:
    # Gives the hotcache_rule_* metrics a `rule` label.
    - {tag_name: rule, regex: '^wasmcustom\.hotcache_rule_\w+(\.rule\.(.+))$'}

static_resources:
  listeners:
    - name: main
      # In a container, listen on 0.0.0.0.
      address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: main
                access_log:
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        text_format_source:
                          inline_string: "%REQ(:METHOD)% %PATH(NQ)% %RESPONSE_CODE% %DURATION%ms %FILTER_STATE(wasm.cache_status:PLAIN)%\n"
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        # Name every route. The name is part of the key, so a canary never answers
                        # for stable.
                        - name: service
                          match: {prefix: /}
                          route:
                            cluster: service
                            # For `replicas`: a cold key stays on one host, a hot one spreads.
                            hash_policy: [{header: {header_name: x-hotcache-shard}}]
                http_filters:
                  # Authentication, authorization and filters that edit bodies go here. A hit
                  # skips every filter after the cache.
                  - name: hotcache
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                      config:
                        name: hotcache
                        # Should the module ever fail, requests go on to the service.
                        failure_policy: FAIL_OPEN
                        # Lets the cache read the body of an admin call without forwarding its headers.
                        allow_on_headers_stop_iteration: true
                        vm_config:
                          vm_id: hotcache
                          runtime: envoy.wasm.runtime.v8
                          code: {local: {filename: dist/hotcache.wasm}}
                          environment_variables: {host_env_keys: [HOTCACHE_TOKEN]}
                        configuration:
                          # It must be a string: Envoy would hand a Struct over as binary protobuf.
                          "@type": type.googleapis.com/google.protobuf.StringValue
                          value: |
                            memory: 64MiB  # everything the cache keeps, on all workers together

                            # For purge and status, set this variable (16 characters or more) and uncomment:
                            # admin: {token_env: HOTCACHE_TOKEN}

                            # The first match wins. A request that matches no rule is not cached.
                            rules:
                              - name: prices
                                match: {path_prefix: /prices/}
                                audience: everyone           # all callers get the same answer, signed in or not
                                default_ttl: 3s              # the service states no freshness of its own
                                stale_while_revalidate: 24h  # after that, answer at once and refresh behind
                                stale_if_error: 24h          # and keep answering while the service is down
                                key: {ignore_query: ["utm_*"], sort_query: true}
                                replicas:
                                  count: 10
                                  user_id: {header: x-user-id}
                                  hot_paths: [/prices/CN-SHA]  # other keys spread once they turn hot

                              - name: profiles
                                match: {path_prefix: /profiles}
                                audience: everyone
                                default_ttl: 1h
                                stale_if_error: 24h
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: service
      type: STRICT_DNS
      dns_lookup_family: V4_ONLY
      lb_policy: MAGLEV
      load_assignment:
        cluster_name: service
        endpoints:
          - lb_endpoints:
              # Your service: an IP address, or a name with one address for each instance.
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}
