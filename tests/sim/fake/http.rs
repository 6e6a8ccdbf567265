//! Short ways to write and read messages. Header fields are written as `"name: value"`.

use std::rc::Rc;
use std::sync::LazyLock;

use bytes::Bytes;
use hotcache::config::Config;
use hotcache::message::{Headers, Response};

const TOKEN: &str = "a-token-for-the-tests";

/// `yaml`, with the admin API on.
pub fn config(yaml: &str) -> Rc<Config> {
    let text = format!("admin: {{token: {TOKEN}}}\n{yaml}");
    Rc::new(Config::parse(text.as_bytes()).unwrap())
}

fn fields<'a>(lines: &[&'a str]) -> impl Iterator<Item = (&'a str, &'a str)> {
    lines.iter().map(|line| line.split_once(": ").unwrap())
}

pub fn request(method: &str, path: &str, lines: &[&str]) -> Headers {
    let start = [(":method", method), (":scheme", "http"), (":authority", "app"), (":path", path)];
    start.into_iter().chain(fields(lines)).collect()
}

pub fn get(path: &str, lines: &[&str]) -> Headers {
    request("GET", path, lines)
}

pub fn admin(method: &str, call: &str, lines: &[&str]) -> Headers {
    let mut headers = request(method, &format!("/_hotcache{call}"), lines);
    headers.push("x-hotcache-token", TOKEN);
    headers
}

pub fn response(status: u16, lines: &[&str], body: impl Into<Bytes>) -> Response {
    let (mut headers, body): (Headers, Bytes) = (fields(lines).collect(), body.into());
    if !body.is_empty() {
        headers.push("content-length", body.len().to_string());
        if !headers.contains("content-type") {
            headers.push("content-type", "text/plain");
        }
    }
    Response { status, headers, body }
}

pub fn ok(lines: &[&str]) -> Response {
    response(200, lines, "0123456789")
}

/// Bytes that do not compress.
pub fn noise(len: usize) -> Bytes {
    static POOL: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut pool = vec![0; 1 << 18];
        fastrand::Rng::with_seed(0).fill(&mut pool);
        pool
    });
    Bytes::from_static(&POOL[..len])
}

pub trait Fields {
    /// All lines of `name` as text; empty if there is none.
    fn field(&self, name: &str) -> String;

    /// `Cache-Status`, less the cache's name.
    fn outcome(&self) -> String {
        self.field("cache-status").trim_start_matches("hotcache; ").into()
    }

    fn is_hit(&self) -> bool {
        self.outcome().starts_with("hit")
    }
}

impl Fields for Headers {
    fn field(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.joined(name).unwrap_or_default()).into()
    }
}

impl Fields for Response {
    fn field(&self, name: &str) -> String {
        self.headers.field(name)
    }
}
