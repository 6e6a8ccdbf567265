//! Finds routes that serve one URL differently but look the same to the filter, which sees only a
//! route's name and cluster.

use std::collections::HashMap;

use yaml_serde::Value;

use super::finding::{Code, Finding};
use super::tree::Tree;

/// What a route can match on that is no part of the cache key.
const UNKEYED_CONDITIONS: [&str; 6] =
    ["headers", "cookies", "runtime_fraction", "tls_context", "dynamic_metadata", "filter_state"];

pub fn lookalikes(route_config: &Value) -> impl Iterator<Item = Finding> {
    route_config.at("virtual_hosts").items().filter_map(lookalikes_in_host)
}

fn lookalikes_in_host(host: &Value) -> Option<Finding> {
    // An earlier route with no conditions takes all of the paths that it covers.
    let mut conditional: HashMap<_, Vec<(usize, Paths)>> = HashMap::new();
    for (position, route) in host.at("routes").items().enumerate() {
        let paths = Paths::of(route.at("match"));
        for cluster in clusters(route.at("route")) {
            let earlier = conditional.entry((route.at("name").text(), cluster)).or_default();
            if let Some((first, _)) =
                earlier.iter().find(|(first, other)| *first != position && paths.overlap(*other))
            {
                return Some(Code::UnnamedRoutes.because(format!(
                    "routes[{first}] and routes[{position}] of virtual host `{}` lead the same URLs to cluster `{cluster}`, \
                     chosen by headers or the like, so one could answer for the other; give each its own `name`",
                    host.at("name").text()
                )));
            }
            if is_conditional(route.at("match")) {
                earlier.push((position, paths));
            }
        }
    }
    None
}

fn is_conditional(matcher: &Value) -> bool {
    let is_keyed_header = |header: &Value| {
        matches!(header.at("name").text(), ":method" | ":authority" | ":scheme" | ":path")
    };
    UNKEYED_CONDITIONS.iter().any(|&condition| match matcher.at(condition) {
        Value::Sequence(tests) => !tests.iter().all(is_keyed_header),
        test => !test.is_null(),
    })
}

fn clusters(action: &Value) -> impl Iterator<Item = &str> {
    let weighted =
        action.at("weighted_clusters.clusters").items().map(|cluster| cluster.at("name"));
    weighted.chain([action.at("cluster")]).filter_map(Value::as_str)
}

#[derive(Clone, Copy)]
enum Paths<'a> {
    Exact(&'a str),
    Under(&'a str),
}

impl<'a> Paths<'a> {
    /// A regular expression or a template is taken to match any path.
    fn of(matcher: &'a Value) -> Self {
        let prefix =
            matcher.at("prefix").as_str().unwrap_or(matcher.at("path_separated_prefix").text());
        matcher.at("path").as_str().map_or(Self::Under(prefix), Self::Exact)
    }

    fn overlap(self, other: Self) -> bool {
        match (self, other) {
            (Self::Exact(a), Self::Exact(b)) => a == b,
            (Self::Exact(path), Self::Under(prefix)) | (Self::Under(prefix), Self::Exact(path)) => {
                path.starts_with(prefix)
            }
            (Self::Under(a), Self::Under(b)) => a.starts_with(b) || b.starts_with(a),
        }
    }
}
