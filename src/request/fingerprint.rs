//! A rule's part in the key.

use crate::config::{Mode, Rule, Source};
use crate::digest::Parts;

/// Of everything in a rule that decides who shares an entry. Changing it leaves old entries behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub(super) [u8; 8]);

impl Fingerprint {
    pub fn of(rule: &Rule) -> Self {
        let mut parts = Parts::default();
        parts.push(<&str>::from(rule.audience()));
        // Shadow fills are fetched with the cookies and parameters that a real fill drops.
        parts.push([u8::from(rule.mode == Mode::Shadow), u8::from(rule.key.sort_query)]);
        parts.push_optional(rule.key.generation.as_ref());
        parts.push_optional(rule.version_header.as_ref());
        parts.push_optional(rule.accept.as_ref());
        parts.push_optional(rule.projection.as_ref().map(|projection| &projection.query));
        parts.push_list(&rule.key.headers);
        parts.push_list(&rule.credential_headers);
        for globs in [
            &rule.key.ignore_query,
            &rule.key.cookies,
            &rule.ignore_cookies,
            &rule.strip_set_cookie,
            &rule.credential_query,
        ] {
            parts.push_list(globs);
        }
        for Source { header, cookie, query, jwt_claim } in &rule.identity {
            parts.push_optional(header.as_ref());
            [cookie, query, jwt_claim].iter().for_each(|name| parts.push_optional(name.as_ref()));
        }
        // One URL can fall under two rules by its headers, and each has an audience of its own.
        for (name, pattern) in &rule.matcher.headers {
            parts.push(name);
            parts.push(pattern);
        }
        Self(parts.digest().short().to_le_bytes())
    }
}
