//! One pass over a request's headers, so that later steps look only for what is there.

use crate::admin::api::TOKEN_HEADER;
use crate::message::Headers;
use crate::semantics::cache_status::Detail;
use crate::semantics::demand::BOUND_HEADER;
use crate::semantics::freshness::Credentials;
use crate::semantics::storable::is_stream_type;
use crate::url::Url;

pub const DEBUG_HEADER: &str = "x-hotcache-debug";

const DEBUG: &[u8] = DEBUG_HEADER.as_bytes();
const TOKEN: &[u8] = TOKEN_HEADER.as_bytes();
const BOUND: &[u8] = BOUND_HEADER.as_bytes();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    Get,
    Head,
    /// Safe, but not cached.
    #[default]
    OtherSafe,
    Unsafe,
}

#[derive(Clone, Debug, Default)]
pub struct Glance {
    pub method: Method,
    /// As sent, before any rule normalises its query.
    pub url: Url,
    /// Why the request must pass through untouched.
    pub obstacle: Option<Detail>,
    /// From the headers that are credentials under every rule.
    pub credentials: Credentials,
    pub has_cookies: bool,
    pub has_demands: bool,
    pub has_conditions: bool,
    pub has_range: bool,
    /// Whether it has a header meant for this filter alone.
    pub has_secrets: bool,
}

impl Glance {
    pub fn at(headers: &Headers) -> Self {
        let mut glance = Self::default();
        let (mut authority, mut target): (&[u8], &[u8]) = (b"", b"");
        for (name, value) in headers.iter() {
            match name {
                b":authority" => authority = value,
                b":path" => target = value,
                b":method" => glance.method = Method::named(value),
                _ => glance.note(name, value),
            }
        }
        glance.url = Url::new(authority, target);
        let is_plain = target.starts_with(b"/")
            && !authority.contains(&b'/')
            && !crate::url::can_climb(glance.url.path());
        if !is_plain {
            glance.obstacle = Some(Detail::UnsafeUrl);
        }
        glance
    }

    fn note(&mut self, name: &[u8], value: &[u8]) {
        match name {
            b"cookie" => self.has_cookies = true,
            b"cache-control" | BOUND => self.has_demands = true,
            b"if-none-match" | b"if-modified-since" => self.has_conditions = true,
            b"range" => self.has_range = true,
            DEBUG | TOKEN => self.has_secrets = true,
            b"upgrade" | b":protocol" => self.obstacle = Some(Detail::Upgrade),
            b"if-match" | b"if-unmodified-since" => self.obstacle = Some(Detail::Precondition),
            b"accept" | b"content-type" if is_stream_type(value) => {
                self.obstacle = Some(Detail::Streaming);
            }
            b"x-http-method-override" | b"x-http-method" | b"x-method-override" => {
                self.obstacle = Some(Detail::Override);
            }
            b"x-original-url" | b"x-rewrite-url" | b"x-original-uri" | b"x-forwarded-uri" => {
                self.obstacle = Some(Detail::Override);
            }
            _ => self.credentials = self.credentials.max(credential_in(name)),
        }
    }
}

/// What a header reveals under every rule.
pub fn credential_in(name: &[u8]) -> Credentials {
    match name {
        b"authorization" => Credentials::Authorization,
        b"proxy-authorization"
        | b"x-api-key"
        | b"x-user-id"
        | b"x-forwarded-user"
        | b"x-forwarded-client-cert"
        | b"x-jwt-payload" => Credentials::Other,
        _ if name.starts_with(b"x-auth-request-") => Credentials::Other,
        _ => Credentials::None,
    }
}

impl Method {
    fn named(name: &[u8]) -> Self {
        match name {
            b"GET" => Self::Get,
            b"HEAD" => Self::Head,
            b"OPTIONS" | b"TRACE" | b"CONNECT" | b"QUERY" | b"PROPFIND" => Self::OtherSafe,
            _ => Self::Unsafe,
        }
    }
}
