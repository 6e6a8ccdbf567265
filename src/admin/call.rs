//! Reads an admin call. Nothing is done until the whole of it has been found sound.

use super::api::{PurgeRequest, TOKEN_HEADER};
use crate::message::Headers;
use crate::request::{DEBUG_HEADER, credential_in};
use crate::semantics::freshness::Credentials;
use crate::semantics::storable::is_hop_by_hop;
use crate::semantics::tags::MAX_TAG_LEN;
use crate::store::{Purge, Selector, Strength};
use crate::url::{Url, split_target};

/// The longest body of a purge: room for the longest URL, escaped.
pub const MAX_PURGE_LEN: usize = 64 << 10;
const MAX_PUSHED_FIELDS: usize = 100;
const MAX_PUSHED_FIELDS_SIZE: usize = 32 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Call {
    /// `None` if the body says what to purge.
    Purge(Option<Purge>),
    Push {
        url: Url,
        headers: Headers,
    },
    Explain(Url),
    Status,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    pub status: u16,
    pub problem: String,
}

impl Refusal {
    pub fn new(status: u16, problem: impl Into<String>) -> Self {
        Self { status, problem: problem.into() }
    }
}

fn malformed(problem: impl Into<String>) -> Refusal {
    Refusal::new(400, problem)
}

impl Call {
    /// `target` is what follows the admin path.
    pub fn read(target: &[u8], request: &Headers) -> Result<Self, Refusal> {
        let (path, query) = split_target(target);
        let query = query.unwrap_or_default();
        match (path, request.get(":method").unwrap_or_default()) {
            (b"/purge", b"POST") if query.is_empty() => Ok(Self::Purge(None)),
            (b"/purge", b"POST") if request.number("content-length") > Some(0) => {
                Err(malformed("say what to purge in the query or in the body, not both"))
            }
            (b"/purge", b"POST") => Ok(Self::Purge(Some(purge_in_query(query)?.try_into()?))),
            (b"/entry", b"PUT") => {
                Ok(Self::Push { url: url_in(query)?, headers: pushed_fields(request)? })
            }
            (b"/entry", b"GET") => Ok(Self::Explain(url_in(query)?)),
            (b"/status", b"GET") => Ok(Self::Status),
            (b"/purge", _) => Err(Refusal::new(405, "/purge takes POST")),
            (b"/entry", _) => Err(Refusal::new(405, "/entry takes GET or PUT")),
            (b"/status", _) => Err(Refusal::new(405, "/status takes GET")),
            _ => Err(Refusal::new(404, "no such call; there are /purge, /entry and /status")),
        }
    }
}

pub fn purge_in_body(body: &[u8]) -> Result<Purge, Refusal> {
    if body.trim_ascii_start().first() != Some(&b'{') {
        return Err(malformed(
            r#"the body must be a JSON object, such as {"url": "http://host/path"}"#,
        ));
    }
    let mut input = serde_json::Deserializer::from_slice(body);
    let request: PurgeRequest = serde_path_to_error::deserialize(&mut input)
        .map_err(|error| malformed(error.to_string()))?;
    input.end().map_err(|error| malformed(error.to_string()))?;
    request.try_into()
}

fn purge_in_query(query: &[u8]) -> Result<PurgeRequest, Refusal> {
    let mut request = PurgeRequest::default();
    for (name, value) in form_urlencoded::parse(query) {
        let flag =
            || value.parse().map_err(|_| malformed(format!("{name}: must be true or false")));
        let is_repeated = match &*name {
            "url" => request.url.replace(value.to_string()).is_some(),
            "prefix" => request.prefix.replace(value.to_string()).is_some(),
            "tag" => request.tag.replace(value.to_string()).is_some(),
            "version" => request.version.replace(value.to_string()).is_some(),
            "all" => std::mem::replace(&mut request.all, flag()?),
            "soft" => std::mem::replace(&mut request.soft, flag()?),
            _ => return Err(malformed("unknown parameter; is the URL percent-encoded?")),
        };
        if is_repeated {
            return Err(malformed(format!("{name}: given twice")));
        }
    }
    Ok(request)
}

impl TryFrom<PurgeRequest> for Purge {
    type Error = Refusal;

    fn try_from(request: PurgeRequest) -> Result<Self, Refusal> {
        let PurgeRequest { url, prefix, tag, all, soft, version } = request;
        let selector = match (url, prefix, tag, all) {
            (Some(url), None, None, false) => Selector::Url(absolute("url", &url)?),
            (None, Some(prefix), None, false) => Selector::Prefix(absolute("prefix", &prefix)?),
            (None, None, Some(tag), false) if (1..=MAX_TAG_LEN).contains(&tag.len()) => {
                Selector::Tag(tag.into())
            }
            (None, None, Some(_), false) => {
                return Err(malformed(format!("tag: must have 1 to {MAX_TAG_LEN} bytes")));
            }
            (None, None, None, true) => Selector::Prefix(Url::default()),
            _ => return Err(malformed("give exactly one of url, prefix, tag and all")),
        };
        let version = version.map(|text| match selector {
            Selector::Url(_) => text
                .parse()
                .map_err(|_| malformed("version: must be an unsigned 64-bit integer, as a string")),
            _ => Err(malformed("version: goes only with url")),
        });
        let strength = if soft { Strength::Soft } else { Strength::Hard };
        Ok(Self { version: version.transpose()?, selector, strength })
    }
}

fn absolute(field: &str, text: &str) -> Result<Url, Refusal> {
    Url::parse(text).map_err(|error| malformed(format!("{field}: {error}")))
}

fn url_in(query: &[u8]) -> Result<Url, Refusal> {
    match form_urlencoded::parse(query).collect::<Vec<_>>().as_slice() {
        [(name, url)] if name == "url" => absolute("url", url),
        _ => Err(malformed("give one parameter, url, with its value percent-encoded")),
    }
}

/// The fields of a `PUT` that describe the response. The rest are about the call itself, and may be
/// credentials, so a field is left out unless it is known or prefixed with `x-hotcache-header-`.
fn pushed_fields(request: &Headers) -> Result<Headers, Refusal> {
    let mut fields = Headers::new();
    for (name, value) in request.iter() {
        match name.strip_prefix(b"x-hotcache-header-") {
            Some(b"content-length") => return Err(malformed("content-length: is the body's own")),
            Some(name) if is_credential(name) => {
                return Err(malformed("a header that carries a credential cannot be stored"));
            }
            Some(name) if is_hop_by_hop(name) => {
                return Err(malformed("a hop-by-hop header cannot be stored"));
            }
            Some(name) => fields.push(name, value),
            None if describes_response(name) => fields.push(name, value),
            None => {}
        }
    }
    if fields.contains("content-range") {
        return Err(malformed("content-range: only a whole response can be pushed"));
    }
    if fields.len() > MAX_PUSHED_FIELDS || fields.byte_size() > MAX_PUSHED_FIELDS_SIZE {
        return Err(Refusal::new(
            431,
            "a pushed response has at most 100 headers and 32 KiB of them",
        ));
    }
    match fields.is_well_formed() {
        true => Ok(fields),
        false => Err(malformed("a header has a character that HTTP does not allow")),
    }
}

fn is_credential(name: &[u8]) -> bool {
    credential_in(name) != Credentials::None
        || ["cookie", TOKEN_HEADER, DEBUG_HEADER].iter().any(|secret| secret.as_bytes() == name)
}

fn describes_response(name: &[u8]) -> bool {
    crate::semantics::storable::is_about_caching(name)
        || name == b"set-cookie"
        || name.starts_with(b"content-") && name != b"content-length"
}
