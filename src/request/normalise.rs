//! Takes out of a request, and out of its URL, what its rule says does not matter.

use crate::config::{Glob, Rule};
use crate::message::Headers;
use crate::url::{self, Url, parameters};

/// `url` as `rule` names it. Credentials are left out, so the result is fit to store and show.
pub fn canonical_url(url: &Url, rule: &Rule) -> Url {
    let key = &rule.key;
    let may_change = key.sort_query
        || !key.ignore_query.is_empty()
        || !rule.credential_query.is_empty()
        || rule.has_documents();
    if !may_change || !url.as_bytes().contains(&b'?') {
        return url.clone();
    }
    let is_dropped = |name| {
        Glob::any_matches(&key.ignore_query, name)
            || rule.is_credential_query(name)
            || rule.is_document_query(url.path(), name)
    };
    let mut kept: Vec<_> =
        parameters(url.target()).filter(|found| !is_dropped(found.name)).collect();
    if key.sort_query {
        // Stable, because the order of a repeated parameter's values means something.
        kept.sort_by_key(|found| found.name);
    }
    url.with_target(&url::with_query(url.target(), kept.iter().map(|found| found.text)))
}

/// Makes a request into the one that fills: what is not keyed must not reach the origin, or it
/// could shape a response that others get. Returns the fields it changed.
pub fn strip_ignored(headers: &mut Headers, rule: &Rule) -> Vec<&'static str> {
    let mut changed = Vec::new();
    let ignored = &rule.key.ignore_query;
    if !ignored.is_empty()
        && let Some(target) = headers.get(":path")
        && parameters(target).any(|found| Glob::any_matches(ignored, found.name))
    {
        let kept = parameters(target).filter(|found| !Glob::any_matches(ignored, found.name));
        headers.set(":path", url::with_query(target, kept.map(|found| found.text)));
        changed.push(":path");
    }
    let is_ignored = |name| {
        Glob::any_matches(&rule.ignore_cookies, name) && !Glob::any_matches(&rule.key.cookies, name)
    };
    if !rule.ignore_cookies.is_empty() && headers.cookies().any(|(name, _)| is_ignored(name)) {
        let kept = headers.cookies().filter(|(name, _)| !is_ignored(name));
        let kept = kept.map(|(name, value)| match name {
            b"" => value.to_vec(),
            _ => [name, b"=", value].concat(),
        });
        match bstr::join("; ", kept) {
            none if none.is_empty() => headers.remove("cookie"),
            cookies => headers.set("cookie", cookies),
        }
        changed.push("cookie");
    }
    if let Some(accept) = &rule.accept {
        headers.set("accept", accept);
        changed.push("accept");
    }
    changed
}
