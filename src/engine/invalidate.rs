//! Purges, whether an admin call asks for one or an unsafe request implies it.

use super::Engine;
use crate::config::Mode;
use crate::message::Headers;
use crate::metrics::Metric;
use crate::request::canonical_url;
use crate::semantics::tags::{self, MAX_TAGS};
use crate::store::{Purge, Selector, SharedMemory, StoreError};
use crate::time::Instant;
use crate::url::Url;

/// What a URL is stored under.
struct Name {
    url: Url,
    /// Whether any rule that gives it this name keys on the caller.
    is_keyed_by_caller: bool,
}

impl<M: SharedMemory> Engine<M> {
    /// An unsafe request to `url` got `response` (RFC 9111 §4.4, RFC 9875 §3).
    pub(super) fn invalidate(&mut self, url: &Url, response: &Headers, now: Instant) {
        if response.status().is_none_or(|status| status >= 400) {
            return;
        }
        let named = ["location", "content-location"].map(|name| url.join(response.get(name)?));
        let others =
            named.into_iter().flatten().filter(|other| other.host() == url.host() && other != url);
        let urls = others.chain([url.clone()]).filter(|url| !self.names_of(url).is_empty());
        let mut selectors: Vec<_> = urls.map(Selector::Url).collect();
        match tags::groups(response, "cache-group-invalidation") {
            groups if groups.len() > MAX_TAGS => {
                selectors.push(Selector::Prefix(url.with_target(b"/")))
            }
            groups => selectors.extend(
                groups.into_iter().map(|tag| Selector::Group { host: url.host().into(), tag }),
            ),
        }
        for selector in selectors {
            let purge = Purge::hard(selector);
            self.invalidate_tiers(&purge, now);
            let purged = self.purge(&purge, now);
            self.tolerate(purged);
        }
    }

    /// A URL is given as a caller would send it.
    pub(super) fn purge(&mut self, purge: &Purge, now: Instant) -> Result<(), StoreError> {
        self.count(Metric::Purges, None);
        let Selector::Url(url) = &purge.selector else { return self.store.purge(purge, now) };
        let mut names = self.names_of(url);
        // An earlier or later config may cache what this one does not.
        names.extend(names.is_empty().then(|| Name { url: url.clone(), is_keyed_by_caller: true }));
        for Name { url, is_keyed_by_caller } in names {
            if let Some(version) = purge.version.filter(|_| !is_keyed_by_caller)
                && self.store.versions(&url, now)?.0 > Some(version)
            {
                // News of an older change than the one held, whose writer may not have rung yet.
                self.store.ring(&url);
                continue;
            }
            self.store.purge(&Purge { selector: Selector::Url(url), ..purge.clone() }, now)?;
        }
        Ok(())
    }

    /// Each name that a rule would store `url` under.
    fn names_of(&self, url: &Url) -> Vec<Name> {
        let mut names: Vec<Name> = Vec::new();
        let rules = self.config.rules_for_url(url).into_iter().map(|(_, rule)| rule);
        for rule in rules.filter(|rule| rule.mode != Mode::Bypass) {
            let (url, is_keyed_by_caller) = (canonical_url(url, rule), rule.is_keyed_by_caller());
            match names.iter_mut().find(|known| known.url == url) {
                Some(known) => known.is_keyed_by_caller |= is_keyed_by_caller,
                None => names.push(Name { url, is_keyed_by_caller }),
            }
        }
        names
    }
}
