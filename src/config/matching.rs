//! Finds a request's rule without trying every rule in turn.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use super::values::without_port;
use super::{Config, Matcher, Rule};
use crate::message::Headers;
use crate::surroundings::Surroundings;
use crate::url::Url;

/// Rule positions by exact host, then by the literal start of the path.
#[derive(Clone, Debug, Default)]
pub(super) struct RuleIndex {
    by_host: HashMap<Vec<u8>, PathIndex, FixedState>,
    any_host: PathIndex,
}

#[derive(Clone, Debug, Default)]
struct PathIndex {
    by_prefix: HashMap<Vec<u8>, Vec<usize>, FixedState>,
    /// Ascending.
    prefix_lengths: Vec<usize>,
}

impl RuleIndex {
    pub(super) fn new(rules: &[Rule]) -> Self {
        let mut index = Self::default();
        for (position, Rule { matcher, .. }) in rules.iter().enumerate() {
            let paths = match matcher.host.as_ref().filter(|host| !host.starts_with('*')) {
                Some(host) => index.by_host.entry(without_port(host.as_ref()).into()).or_default(),
                None => &mut index.any_host,
            };
            let prefix = matcher.literal_prefix();
            paths.by_prefix.entry(prefix.into()).or_default().push(position);
            if let Err(place) = paths.prefix_lengths.binary_search(&prefix.len()) {
                paths.prefix_lengths.insert(place, prefix.len());
            }
        }
        index
    }

    /// Calls `visit` with ascending lists of positions, which together hold every rule that could
    /// match.
    fn candidates(&self, host: &[u8], path: &[u8], mut visit: impl FnMut(&[usize])) {
        let own = (!self.by_host.is_empty()).then(|| self.by_host.get(without_port(host)));
        for paths in own.flatten().into_iter().chain([&self.any_host]) {
            let prefixes = paths.prefix_lengths.iter().map_while(|&len| path.get(..len));
            prefixes.filter_map(|prefix| paths.by_prefix.get(prefix)).for_each(|list| visit(list));
        }
    }
}

impl Config {
    /// The first rule that matches a request, and its position.
    pub fn rule_for(
        &self,
        url: &Url,
        headers: &Headers,
        surroundings: &impl Surroundings,
    ) -> Option<(usize, &Rule)> {
        let (host, path) = (url.host(), url.path());
        let mut first: Option<(usize, &Rule)> = None;
        self.index.candidates(host, path, |positions| {
            let limit = first.map_or(usize::MAX, |(position, _)| position);
            let earlier = positions.iter().copied().take_while(|&position| position < limit);
            first = self
                .rules_at(earlier)
                .find(|(_, Rule { matcher, .. })| {
                    matcher.covers(host, path) && matcher.admits(headers, surroundings)
                })
                .or(first);
        });
        first
    }

    /// In order, every rule that some request for `url` could get.
    pub fn rules_for_url(&self, url: &Url) -> Vec<(usize, &Rule)> {
        let (host, path) = (url.host(), url.path());
        let mut positions = Vec::new();
        self.index.candidates(host, path, |list| positions.extend_from_slice(list));
        positions.sort_unstable();
        self.rules_at(positions).filter(|(_, rule)| rule.matcher.covers(host, path)).collect()
    }

    fn rules_at(
        &self,
        positions: impl IntoIterator<Item = usize>,
    ) -> impl Iterator<Item = (usize, &Rule)> {
        positions.into_iter().filter_map(|position| Some((position, self.rules.get(position)?)))
    }
}

impl Matcher {
    /// Whether the URL alone decides if it matches.
    pub fn needs_only_url(&self) -> bool {
        self.headers.is_empty() && self.cluster.is_none() && self.direction.is_none()
    }

    fn literal_prefix(&self) -> &str {
        let regex = self.path_regex.as_ref().map(|regex| regex.literal_prefix());
        self.path.as_deref().or(self.path_prefix.as_deref()).or(regex).unwrap_or_default()
    }

    fn covers(&self, host: &[u8], path: &[u8]) -> bool {
        self.host.as_ref().is_none_or(|pattern| pattern.matches(host)) && self.covers_path(path)
    }

    pub(super) fn covers_path(&self, path: &[u8]) -> bool {
        self.path.as_ref().is_none_or(|exact| path == exact.as_bytes())
            && self.path_prefix.as_ref().is_none_or(|prefix| path.starts_with(prefix.as_bytes()))
            && self.path_regex.as_ref().is_none_or(|regex| regex.matches(path))
    }

    fn admits(&self, headers: &Headers, surroundings: &impl Surroundings) -> bool {
        self.headers
            .iter()
            .all(|(name, glob)| headers.joined(name).is_some_and(|v| glob.matches(&v)))
            && self.cluster.as_ref().is_none_or(|glob| glob.matches(surroundings.cluster()))
            && self.direction.is_none_or(|wanted| surroundings.direction() == Some(wanted))
    }
}
