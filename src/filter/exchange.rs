//! Answers the engine's questions about the stream whose callback is running.

use std::cell::OnceCell;
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;
use proxy_wasm::types::{BufferType, MapType};

use super::abi::{self, Clock};
use crate::config::Direction;
use crate::digest::Parts;
use crate::engine::Exchange;
use crate::message::Headers;
use crate::surroundings::Surroundings;
use crate::time::Instant;

const JWT_AUTHN: &str = "envoy.filters.http.jwt_authn";
const AUTH_FILTERS: [&str; 3] = [JWT_AUTHN, "envoy.filters.http.ext_authz", "istio_authn"];

pub struct Callback {
    /// The body that a body callback is for.
    pub body: BufferType,
    route: OnceCell<Vec<u8>>,
    cluster: OnceCell<Vec<u8>>,
    metadata: OnceCell<Headers>,
}

impl Callback {
    pub fn new(body: BufferType) -> Self {
        Self { body, route: OnceCell::new(), cluster: OnceCell::new(), metadata: OnceCell::new() }
    }

    /// What earlier filters left, by filter. Envoy encodes a map as it does headers, at every level.
    fn metadata(&self) -> &Headers {
        self.metadata
            .get_or_init(|| map(abi::property(b"metadata\0filter_metadata").unwrap_or_default()))
    }
}

fn map(encoded: impl Into<Vec<u8>>) -> Headers {
    Headers::decode(encoded.into()).unwrap_or_default()
}

/// Envoy keeps a number as a double, in which large ids that are close together become one.
fn may_be_rounded(claim: &[u8]) -> bool {
    let number = claim.try_into().map(f64::from_le_bytes);
    number.is_ok_and(|number| (2_f64.powi(53)..=2_f64.powi(64)).contains(&number.abs()))
}

impl Surroundings for Callback {
    fn route(&self) -> &[u8] {
        self.route.get_or_init(|| abi::property(b"xds\0route_name").unwrap_or_default())
    }

    fn cluster(&self) -> &[u8] {
        self.cluster.get_or_init(|| abi::property(b"xds\0cluster_name").unwrap_or_default())
    }

    fn direction(&self) -> Option<Direction> {
        match abi::number_property(b"xds\0listener_direction")? {
            1 => Some(Direction::Inbound),
            2 => Some(Direction::Outbound),
            _ => None,
        }
    }

    fn peer(&self) -> Vec<u8> {
        abi::property(b"source\0address").unwrap_or_default()
    }

    fn is_authenticated(&self) -> bool {
        // As a whole it comes as protobuf, which is empty, and so costs no copy, for most requests.
        // A name found inside some other value errs on the safe side.
        let metadata = abi::property(b"metadata").unwrap_or_default();
        !metadata.is_empty() && AUTH_FILTERS.iter().any(|filter| metadata.contains_str(filter))
    }

    fn jwt_claim(&self, name: &str) -> Option<Vec<u8>> {
        let providers = map(self.metadata().get(JWT_AUTHN)?);
        // Protobuf maps have no order of their own.
        let mut payloads: Vec<_> = providers.iter().collect();
        payloads.sort_unstable_by_key(|(provider, _)| *provider);
        let mut parts = Parts::default();
        for claims in payloads.into_iter().map(|(_, payload)| map(payload)) {
            if let Some(value) = claims.get(name).filter(|value| !value.is_empty()) {
                if may_be_rounded(value) {
                    return None;
                }
                parts.push_optional(claims.get("iss"));
                parts.push(value);
            }
        }
        Some(parts.as_bytes().to_vec()).filter(|claim| !claim.is_empty())
    }
}

impl Exchange for Callback {
    fn now(&self) -> Instant {
        Instant::from_nanos(abi::nanos(Clock::Monotonic))
    }

    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(abi::nanos(Clock::Wall))
    }

    fn request_headers(&self) -> Headers {
        abi::headers(MapType::HttpRequestHeaders)
    }

    fn response_headers(&self) -> Headers {
        abi::headers(MapType::HttpResponseHeaders)
    }

    fn response_headers_size(&self) -> usize {
        abi::headers_size(MapType::HttpResponseHeaders)
    }

    fn is_local_reply(&self) -> bool {
        abi::property(b"response\0code_details").is_some_and(|details| details != b"via_upstream")
    }

    fn chunk(&self) -> Vec<u8> {
        abi::buffer(self.body, usize::MAX)
    }
}
