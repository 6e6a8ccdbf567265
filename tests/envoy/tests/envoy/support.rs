//! Origins, filters and data that several topics use.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use hotcache_kit::config::{filter, merged, typed};
use hotcache_kit::{
    Envoy, Origin, Reply, Request, Response, Seen, Value, eventually, json, sleep_ms,
};

/// Fresh for longer than any test runs.
pub const FRESH: &str = "max-age=3600";

/// Stale after [`expire`], and then served while it is refreshed.
pub const BRIEF: &str = "max-age=1, stale-while-revalidate=3600";

/// A config under which waiters outlast a busy machine.
pub const PATIENT: &str = "fetch_timeout: 2m";

/// Outlives a lifetime of one second.
pub async fn expire() {
    sleep_ms(1100).await
}

/// An origin whose script also gets how often the path has been asked for, from 1.
pub async fn counting(mut script: impl FnMut(&Seen, usize) -> Reply + Send + 'static) -> Origin {
    let mut counts = HashMap::<String, usize>::new();
    Origin::start(move |seen| {
        let count = counts.entry(seen.path().into()).or_default();
        *count += 1;
        script(seen, *count)
    })
    .await
}

/// The body `v1`, `v2` and so on.
pub fn version(number: usize) -> Reply {
    Reply::ok(format!("v{number}"))
}

/// An origin that answers each path with `v1`, `v2` and so on.
pub async fn versions(cache_control: &'static str) -> Origin {
    counting(move |_, n| version(n).cache_control(cache_control)).await
}

/// Like [`versions`], with the status from `x-status` and a header for each `x-reply-NAME`.
pub async fn obedient() -> Origin {
    counting(|seen, n| {
        let status = seen.header("x-status").map_or(200, |status| status.parse().unwrap());
        let wanted = seen
            .headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str().strip_prefix("x-reply-")?, value)));
        let reply =
            Reply::status(status).body(if status == 204 { String::new() } else { format!("v{n}") });
        wanted.fold(reply, |reply, (name, value)| reply.header(name, value))
    })
    .await
}

/// Tells the [`obedient`] origin what to answer.
pub trait Asking {
    fn asking(self, header: &str, value: &str) -> Self;
    fn asking_cache_control(self, directives: &str) -> Self;
}

impl Asking for Request {
    fn asking(self, header: &str, value: &str) -> Self {
        self.header(&format!("x-reply-{header}"), value)
    }

    fn asking_cache_control(self, directives: &str) -> Self {
        self.asking("cache-control", directives)
    }
}

/// Sends the request twice, and tells whether the second was a hit.
pub async fn is_cached(request: Request) -> bool {
    request.clone().await.assert_forwarded();
    request.await.is_hit()
}

/// Repeats the request until it is a hit with this body.
pub async fn until_hit(request: Request, body: &str) -> Response {
    eventually(&format!("`{body}` is a hit"), async || {
        Some(request.clone().await).filter(|response| response.is_hit() && response.body == body)
    })
    .await
}

/// Sends GETs, spread over every worker, and returns once Envoy has them all.
pub async fn crowd(
    envoy: &Envoy,
    target: &str,
    size: usize,
) -> impl Future<Output = Vec<Response>> + use<> {
    let workers = envoy.workers_http2().await;
    let before = envoy.received().await;
    let requests: Vec<_> =
        workers.iter().cycle().take(size).map(|worker| worker.get(target)).collect();
    let responses = hotcache_kit::all(requests);
    envoy.wait_for_requests(before + size as u64).await;
    responses
}

/// An HTTP date this many seconds from now.
pub fn http_date(offset: i64) -> String {
    let (now, distance) = (SystemTime::now(), Duration::from_secs(offset.unsigned_abs()));
    httpdate::fmt_http_date(if offset < 0 { now - distance } else { now + distance })
}

/// Incompressible bytes, the same for the same length.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

pub fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// The body, after undoing the `content-encoding` that the response declares.
pub fn decoded(response: &Response) -> Vec<u8> {
    let mut plain = Vec::new();
    match response.header("content-encoding") {
        None => plain.extend(&response.body),
        Some("gzip") => drop(GzDecoder::new(&response.body[..]).read_to_end(&mut plain).unwrap()),
        Some(other) => panic!("unexpected encoding {other}"),
    }
    plain
}

/// Entries for `request_headers_to_add` or `response_headers_to_add`.
pub fn added_headers(headers: &[(&str, &str)]) -> Value {
    headers.iter().map(|(name, value)| json!({"header": {"key": name, "value": value}})).collect()
}

pub fn cors_filter() -> Value {
    filter("cors", "v3.Cors", json!({}))
}

/// For a virtual host: lets every `https://` origin in.
pub fn cors_policy() -> Value {
    let policy =
        json!({"allow_origin_string_match": [{"prefix": "https://"}], "expose_headers": "x-fare"});
    let policy = typed("envoy.extensions.filters.http.cors.v3.CorsPolicy", policy);
    json!({"typed_per_filter_config": {"envoy.filters.http.cors": policy}})
}

const JWT_KEY: &[u8] = b"a key that signs only test tokens";

/// Envoy's JWT filter. It lets callers with no token through, strips the token of the others, and
/// passes their subject on as `x-subject`. `provider` adds to its settings.
pub fn jwt_filter(provider: Value) -> Value {
    let keys =
        json!({"keys": [{"kty": "oct", "alg": "HS256", "k": URL_SAFE_NO_PAD.encode(JWT_KEY)}]});
    let usual = json!({
        "issuer": "tests",
        "local_jwks": {"inline_string": keys.to_string()},
        "payload_in_metadata": "payload",
        "claim_to_headers": [{"header_name": "x-subject", "claim_name": "sub"}],
    });
    let requirement = json!({"requires_any": {"requirements": [{"provider_name": "tests"}, {"allow_missing": {}}]}});
    let rules = json!([{"match": {"prefix": "/"}, "requires": requirement}]);
    let fields = json!({"providers": {"tests": merged(usual, provider)}, "rules": rules});
    filter("jwt_authn", "v3.JwtAuthentication", fields)
}

/// An `authorization` value that [`jwt_filter`] accepts.
pub fn bearer(subject: &str) -> String {
    let parts = [json!({"alg": "HS256", "typ": "JWT"}), json!({"iss": "tests", "sub": subject})];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("Bearer {signed}.{}", URL_SAFE_NO_PAD.encode(hmac_sha256::HMAC::mac(&signed, JWT_KEY)))
}
