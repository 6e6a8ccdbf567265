//! What the other HTTP filters in a chain mean for a cache among them.

use yaml_serde::Value;

use super::finding::{Code, Finding};
use super::site::JwtProvider;
use super::tree::Tree;

const AUTHORIZERS: [&str; 6] =
    ["api_key_auth", "basic_auth", "ext_authz", "jwt_authn", "oauth2", "rbac"];
const BODY_EDITORS: [&str; 5] = [
    "compressor",
    "decompressor",
    "grpc_json_transcoder",
    "grpc_json_reverse_transcoder",
    "transform",
];
const RUN_CUSTOM_CODE: [&str; 5] = ["dynamic_modules", "ext_proc", "golang", "lua", "wasm"];

/// An HTTP filter.
#[derive(Clone, Copy)]
pub struct Filter<'a> {
    pub name: &'a str,
    /// As in `jwt_authn`.
    pub kind: &'a str,
    pub settings: &'a Value,
}

impl<'a> Filter<'a> {
    pub fn new(filter: &'a Value) -> Self {
        let name = filter.at("name").text();
        let typed = filter.at("typed_config");
        let (type_url, settings) = match typed.at("type_url").as_str() {
            Some(wrapped) => (wrapped, typed.at("value")),
            None => (typed["@type"].text(), typed),
        };
        let discovered = filter.at("config_discovery.type_urls")[0].text();
        // Envoy goes by the type. The name is free text, and only by convention the same.
        let kind = [type_url, discovered, name]
            .into_iter()
            .find_map(|text| text.split_once("filters.http."));
        let kind = kind.and_then(|(_, rest)| rest.split('.').next()).unwrap_or_default();
        Self { name, kind, settings }
    }

    /// Why it is wrong for this filter to come after the cache, if it is.
    pub fn fault_when_later(self) -> Option<Finding> {
        let Self { name, kind, .. } = self;
        if AUTHORIZERS.contains(&kind) {
            Some(
                Code::BeforeAuthorization
                    .because(format!("a hit skips `{name}`; move hotcache after it")),
            )
        } else if self.edits_bodies() {
            let message = format!(
                "`{name}` edits response bodies, which a background refresh skips; move hotcache after it"
            );
            Some(Code::BeforeBodyEditor.because(message))
        } else if RUN_CUSTOM_CODE.contains(&kind) {
            let message =
                format!("if `{name}` authorizes requests or edits bodies, move hotcache after it");
            Some(Code::BeforeCustomFilter.because(message))
        } else {
            None
        }
    }

    fn edits_bodies(self) -> bool {
        match self.kind {
            "ext_proc" => !matches!(
                self.settings.at("processing_mode.response_body_mode").text(),
                "" | "NONE"
            ),
            "lua" => {
                let edits = |code: &Value| {
                    ["envoy_on_response", "setBytes"].iter().all(|word| code.text().contains(word))
                };
                !self.settings.search(&edits).is_empty()
            }
            kind => BODY_EDITORS.contains(&kind),
        }
    }

    pub fn jwt_providers(self) -> impl Iterator<Item = JwtProvider> {
        let providers =
            self.settings.at("providers").as_mapping().filter(|_| self.kind == "jwt_authn");
        providers.into_iter().flatten().map(|(name, provider)| jwt_provider(name.text(), provider))
    }
}

fn jwt_provider(name: &str, provider: &Value) -> JwtProvider {
    let header_name = |name: &Value| name.text().to_ascii_lowercase();
    let claims = provider.at("claim_to_headers").items().map(|claim| claim.at("header_name"));
    let added: Vec<_> =
        claims.chain([provider.at("forward_payload_header")]).map(header_name).collect();

    // The header that still holds the token afterwards, for each place it may come from.
    let is_forwarded = provider.at("forward").as_bool() == Some(true);
    let headers = provider
        .at("from_headers")
        .items()
        .map(|header| is_forwarded.then(|| header_name(header.at("name"))));
    let parameters = provider.at("from_params").items().map(|_| None);
    let cookies = provider.at("from_cookies").items().map(|_| Some("cookie".to_owned()));
    let mut kept: Vec<_> = headers.chain(parameters).chain(cookies).collect();
    if kept.is_empty() {
        kept.push(is_forwarded.then(|| "authorization".into()));
    }

    JwtProvider {
        name: name.into(),
        leaves_metadata: !provider.at("payload_in_metadata").text().is_empty(),
        traces: kept.into_iter().map(|kept| added.iter().cloned().chain(kept).collect()).collect(),
    }
}
