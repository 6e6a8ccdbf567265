//! Who sent a request.

use super::Glance;
use super::glance::credential_in;
use crate::config::{Glob, Rule, Source};
use crate::digest::Parts;
use crate::message::Headers;
use crate::semantics::freshness::Credentials;
use crate::surroundings::Surroundings;
use crate::url::parameters;

/// What a request carries that could make its response personal.
pub fn credentials(
    glance: &Glance,
    headers: &Headers,
    rule: &Rule,
    surroundings: &impl Surroundings,
) -> Credentials {
    let is_credential_cookie = |(name, _): (&[u8], _)| {
        !Glob::any_matches(&rule.ignore_cookies, name)
            && !Glob::any_matches(&rule.key.cookies, name)
    };
    let has_other = glance.credentials == Credentials::Other
        || glance.has_cookies && headers.cookies().any(is_credential_cookie)
        || rule.credential_headers.iter().any(|name| headers.contains(name))
        || !rule.credential_query.is_empty()
            && parameters(glance.url.target()).any(|found| rule.is_credential_query(found.name))
        || surroundings.is_authenticated();
    if has_other { Credentials::Other } else { glance.credentials }
}

/// The value that `source` names; `None` if it is absent or empty.
///
/// Repeats are all kept: the origin may read the first or the last.
pub fn identify(
    source: &Source,
    headers: &Headers,
    surroundings: &impl Surroundings,
) -> Option<Vec<u8>> {
    let values: Vec<&[u8]> = match source {
        Source { header: Some(name), .. } => headers.all(name).collect(),
        Source { cookie: Some(name), .. } => {
            headers.cookies().filter(|(found, _)| *found == name.as_bytes()).map(|c| c.1).collect()
        }
        Source { query: Some(name), .. } => parameters(headers.get(":path")?)
            .filter(|found| found.name == name.as_bytes())
            .map(|found| found.value)
            .collect(),
        Source { jwt_claim, .. } => return surroundings.jwt_claim(jwt_claim.as_ref()?),
    };
    values.iter().any(|value| !value.is_empty()).then(|| bstr::join("\n", values))
}

/// A digest that is the same for one caller's requests: of its credentials, or else of `address`.
pub fn caller(
    headers: &Headers,
    rule: &Rule,
    surroundings: &impl Surroundings,
    address: &[u8],
) -> u64 {
    let is_telling = |name: &[u8]| {
        credential_in(name) != Credentials::None
            || name == b"cookie"
            || rule.credential_headers.iter().any(|listed| listed.as_bytes() == name)
    };
    let mut parts: Parts =
        headers.iter().filter(|(name, _)| is_telling(name)).map(|(_, value)| value).collect();
    match surroundings.jwt_claim("sub") {
        Some(subject) => parts.push(subject),
        None if parts.as_bytes().is_empty() => parts.push(address),
        None => {}
    }
    parts.digest().short()
}
