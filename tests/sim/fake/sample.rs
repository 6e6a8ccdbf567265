//! A small store with something in every table.

use hotcache::message::Response;
use hotcache::store::{Cas, SharedMemory};

use super::{Clock, Memory, Proxy, admin, config, noise, ok, response};

const CONFIG: &str = "memory: 4MiB
rules:
- {name: packed, match: {path_prefix: /packed/}, memory: 64KiB}
- {name: inbox, match: {path: /inbox}, audience: user, identity: [{header: x-user}]}
- {name: rest, audience: everyone, version_header: x-version, stale_while_revalidate: 1h}";

const FRESH: &str = "cache-control: max-age=600";
pub const PACKED_ENTRIES: usize = 14;

pub fn text(index: usize) -> String {
    format!("Entry {index} says this. ").repeat(220)
}

pub fn versioned(version: u64) -> Response {
    ok(&[FRESH, "etag: \"1\"", &format!("x-version: {version}")])
}

pub fn build() -> Proxy {
    let mut proxy = Proxy::new(CONFIG);
    // Entries are compressed only while their part of the budget is nearly full.
    proxy.fill("/packed/ballast", response(200, &[FRESH], noise(57_200)));
    for index in 0..PACKED_ENTRIES {
        proxy.fill(&format!("/packed/{index}"), response(200, &[FRESH], text(index)));
    }
    proxy.purge("url=http://app/packed/ballast");
    for path in ["/plain", "/purged/url", "/purged/prefix/a", "/soft"] {
        proxy.fill(path, versioned(7));
    }
    proxy.fill("/purged/tag", ok(&[FRESH, "cache-tag: old"]));
    proxy.origin = ok(&[FRESH, "vary: accept-language"]);
    proxy.get("/varied", &["accept-language: fr"]);
    proxy.get("/inbox", &["x-user: ann"]);
    proxy.fill("/unshareable", ok(&["cache-control: no-store"]));
    proxy.exchange(admin("PUT", "/entry?url=http://app/pushed", &[FRESH]), "pushed");
    proxy.wait(1);
    proxy.purge("url=http://app/purged/url&version=9");
    proxy.purge("prefix=http://app/purged/prefix/");
    proxy.purge("tag=old");
    proxy.purge("url=http://app/soft&soft=true");
    proxy
}

/// New workers, two seconds into the life of a store that has these records.
pub fn restore(records: Vec<([u8; 16], Vec<u8>)>) -> Proxy {
    let (memory, clock) = (Memory::default(), Clock::default());
    for (key, value) in records {
        memory.set(&key, &value, Cas::ANY);
    }
    clock.advance(std::time::Duration::from_secs(2));
    Proxy::on(memory, clock, config(CONFIG))
}

/// Has the workers read and write every table. It panics if a request gets no answer.
pub fn exercise(mut proxy: Proxy) {
    if !proxy.is_running() {
        return;
    }
    proxy.origin = versioned(8);
    let paths = ["/plain", "/varied", "/inbox", "/pushed", "/packed/0", "/packed/7", "/soft"];
    for path in paths.into_iter().chain(["/purged/url", "/purged/tag", "/unshareable"]) {
        proxy.get(path, &["accept-language: fr", "x-user: ann", "range: bytes=1-"]);
        proxy.get(path, &["accept-language: fr", "x-user: ann"]);
    }
    for (method, call) in [
        ("GET", "/entry?url=http://app/plain"),
        ("POST", "/purge?prefix=http://app/purged/"),
        ("GET", "/status"),
    ] {
        proxy.exchange(admin(method, call, &[]), "");
    }
    proxy.wait(700);
    proxy.get("/plain", &[]);
}
