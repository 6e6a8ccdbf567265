//! RFC 9111 §4.4 and RFC 9875: what an unsafe request removes.

use crate::fake::{Proxy, get, ok, request, response};
use crate::test;

const PATHS: [&str; 3] = ["/a/1", "/a/2", "/grouped"];

/// What is gone after a request to `/a/1` gets this response.
fn removed_by(method: &str, status: u16, lines: &[&str]) -> Vec<&'static str> {
    let mut proxy = Proxy::with_rule("");
    PATHS[..2].iter().for_each(|path| drop(proxy.get(path, &[])));
    proxy.fill("/grouped", ok(&["cache-control: max-age=60", "cache-groups: \"g\", \"h\""]));
    proxy.origin = response(status, lines, "");
    proxy.exchange(request(method, "/a/1", &[]), "");
    PATHS.into_iter().filter(|path| !proxy.holds(path)).collect()
}

#[test]
fn an_unsafe_request_that_succeeds_removes_its_url() {
    for (method, status) in [("POST", 200), ("PUT", 201), ("DELETE", 204), ("UNKNOWN", 303)] {
        assert_eq!(removed_by(method, status, &[]), ["/a/1"], "{method}");
    }
    for (method, status) in [("POST", 400), ("DELETE", 500), ("OPTIONS", 200)] {
        assert_eq!(removed_by(method, status, &[]), [""; 0], "{method}");
    }
}

#[test]
fn it_also_removes_what_its_response_names_on_the_same_host() {
    for (line, also) in [
        ("location: /a/2", Some("/a/2")),
        ("location: https://APP/a/2#top", Some("/a/2")),
        ("content-location: 2", Some("/a/2")),
        ("location: http://other/a/2", None),
        ("cache-group-invalidation: \"x\", \"h\"", Some("/grouped")),
        ("cache-group-invalidation: \"G\"", None),
    ] {
        let expected = Vec::from_iter(["/a/1"].into_iter().chain(also));
        assert_eq!(removed_by("POST", 200, &[line]), expected, "{line}");
    }
}

#[test]
fn one_host_cannot_invalidate_anothers_group() {
    let mut proxy = Proxy::with_rule("");
    proxy.fill("/", ok(&["cache-control: max-age=60", "cache-groups: \"g\""]));
    let mut elsewhere = get("/", &[]);
    elsewhere.set(":method", "POST");
    elsewhere.set(":authority", "other");
    proxy.origin = ok(&["cache-group-invalidation: \"g\""]);
    proxy.exchange(elsewhere, "");
    assert!(proxy.holds("/"));
}
