//! How far a worker trusts that a callout is equivalent to a real request, route by route.
//!
//! An entry that callouts keep alive never meets the route again, and Envoy does not say when a
//! route changes. So now and then one refresh on each route is a real request.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::message::Headers;
use crate::recent::Recent;
use crate::store::{Guess, Meta};
use crate::time::Instant;

/// How long a route refreshes inline after a callout could not be made, or was turned down.
const DISTRUST: Duration = Duration::from_secs(60);
/// How long a guess at Envoy's response path goes unchecked.
const GUESS_LIFETIME: Duration = Duration::from_secs(60);
/// How long a route is taken to be as it was.
const ROUTE_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Route {
    distrusted_until: Instant,
    /// When a real request last refreshed an entry.
    checked_at: Instant,
    /// When one last showed that the route had changed.
    changed_at: Instant,
}

pub struct Trust {
    /// A new config may have come with new routes.
    configured_at: Instant,
    routes: Recent<Route, 1024>,
    confirmed_guesses: Recent<(), 1024>,
    overwritten_fields: Recent<(), 4096>,
}

impl Trust {
    pub fn new(configured_at: Instant) -> Self {
        let (routes, confirmed_guesses, overwritten_fields) = Default::default();
        Self { configured_at, routes, confirmed_guesses, overwritten_fields }
    }

    pub fn takes_callouts(&self, route: u64, now: Instant) -> bool {
        self.routes.get(route).is_none_or(|known| known.distrusted_until <= now)
    }

    /// Whether what an entry records of its route can be relied on without a real fill.
    pub fn is_current(&self, route: u64, meta: &Meta, now: Instant) -> bool {
        let unknown = Route::default();
        let known = self.routes.get(route).unwrap_or(&unknown);
        let seen_at = known.checked_at.max(meta.filled_at);
        let is_sound = |guess: Guess| {
            now.since(guess.since) <= GUESS_LIFETIME || self.is_confirmed(route, guess.difference)
        };
        known.changed_at <= meta.filled_at
            && !self.predates_config(seen_at)
            && now.since(seen_at) < ROUTE_LIFETIME
            && meta.guess.is_none_or(is_sound)
    }

    pub fn predates_config(&self, time: Instant) -> bool {
        time < self.configured_at
    }

    pub fn distrust(&mut self, route: u64, now: Instant) {
        self.routes.get_or_insert_with(route, Route::default).distrusted_until = now + DISTRUST;
    }

    /// A real request, sent at `asked_at`, has refreshed an entry.
    pub fn note_check(&mut self, route: u64, has_changed: bool, asked_at: Instant) {
        let known = self.routes.get_or_insert_with(route, Route::default);
        known.checked_at = asked_at;
        if has_changed {
            known.changed_at = asked_at;
        }
    }

    pub fn confirm(&mut self, route: u64, guess: Guess) {
        self.confirmed_guesses.insert(route ^ guess.difference, ());
    }

    pub fn is_confirmed(&self, route: u64, difference: u64) -> bool {
        self.confirmed_guesses.get(route ^ difference).is_some()
    }

    /// A fill that already has the route's value for a field hides that the route sets it. Other
    /// fills give that away, so that no caller gets a value of its own past the route.
    pub fn note_overwritten(&mut self, route: u64, field: &[u8]) {
        self.overwritten_fields.insert(xxh3_64_with_seed(field, route), ());
    }

    /// Whether a callout that sets only `set` would keep a field of `request` that the route replaces.
    pub fn would_slip_past(&self, route: u64, request: &Headers, set: &Headers) -> bool {
        request.iter().any(|(name, _)| {
            let is_overwritten = self.overwritten_fields.get(xxh3_64_with_seed(name, route));
            is_overwritten.is_some() && !set.contains(name)
        })
    }
}
