//! Finds rules that no request can reach, such as an exception written after the rule it is an exception to.

use hotcache::config::{Config, Matcher};

use super::finding::{Code, Finding};

pub fn unreachable(config: &Config) -> impl Iterator<Item = Finding> {
    config.rules.iter().enumerate().filter_map(|(position, rule)| {
        let wider = config.rules[..position]
            .iter()
            .find(|earlier| includes(&earlier.matcher, &rule.matcher))?;
        let message = format!(
            "rule `{}` never applies: the first match wins, and `{}` comes before it",
            rule.name, wider.name
        );
        Some(Code::UnreachableRule.because(message))
    })
}

/// False when in doubt, as with a regular expression.
fn includes(wide: &Matcher, narrow: &Matcher) -> bool {
    fn allows<T: PartialEq>(wide: &Option<T>, narrow: &Option<T>) -> bool {
        wide.is_none() || wide == narrow
    }
    let path = narrow.path.as_deref().or(narrow.path_prefix.as_deref()).unwrap_or("/");
    wide.path_prefix.as_deref().is_none_or(|prefix| path.starts_with(prefix))
        && wide.path_regex.is_none()
        && allows(&wide.path, &narrow.path)
        && allows(&wide.host, &narrow.host)
        && allows(&wide.cluster, &narrow.cluster)
        && allows(&wide.direction, &narrow.direction)
        && wide.headers.iter().all(|(name, value)| narrow.headers.get(name) == Some(value))
}
