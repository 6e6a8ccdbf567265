//! Makes an answer from the store look like the miss that filled it.
//!
//! Envoy treats it as one of its own error pages: the route's headers, which the stored response
//! already has, are added again, and `local_reply_config` may rewrite status, type and body. The
//! reply then passes this filter's response callbacks, where all of that is undone.

use std::time::Duration;

use bstr::ByteSlice;

use crate::message::{Headers, Response, list_members};
use crate::recent::Recent;
use crate::semantics::storable::is_about_caching;
use crate::time::Instant;

const MAX_ROUTES: usize = 4096;
const MAX_NAMES: usize = 128;
/// Unnamed routes look alike and mappers can be conditional, so one clean reply proves little once
/// another has been altered.
const MEMORY_OF_ALTERATION: Duration = Duration::from_secs(600);

/// What Envoy does to local replies on one route.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Habit {
    pub added: Vec<Vec<u8>>,
    /// Those of them whose value has differed from the one stored.
    pub computed: Vec<Vec<u8>>,
    pub mangles: bool,
}

impl Habit {
    pub fn is_harmless(&self) -> bool {
        self.added.is_empty() && !self.mangles
    }

    pub fn adds(&self, name: &[u8]) -> bool {
        self.added.iter().any(|added| added == name)
    }
}

/// What a worker has seen, by route.
#[derive(Default)]
pub struct Habits(Recent<(Habit, Instant), MAX_ROUTES>);

impl Habits {
    pub fn of(&self, route: u64) -> Option<&Habit> {
        self.0.get(route).map(|(habit, _)| habit)
    }

    pub fn are_harmless(&self, route: u64) -> bool {
        self.of(route).is_some_and(Habit::is_harmless)
    }

    pub fn learn(&mut self, route: u64, mut habit: Habit, now: Instant) {
        if let Some((known, at)) = self.0.get(route)
            && !known.is_harmless()
            && now.since(*at) < MEMORY_OF_ALTERATION
        {
            if habit.is_harmless() {
                return;
            }
            habit.mangles |= known.mangles;
            for (names, more) in
                [(&mut habit.added, &known.added), (&mut habit.computed, &known.computed)]
            {
                let unlisted: Vec<_> =
                    more.iter().filter(|name| !names.contains(name)).cloned().collect();
                names.extend(unlisted);
                names.truncate(MAX_NAMES);
            }
        }
        self.0.insert(route, (habit, now));
    }
}

/// The size of Envoy's header map if it left `ours` alone. `None` where it never does.
pub fn untouched_size(ours: &Response) -> Option<usize> {
    let is_ordinary =
        ours.status == 200 && !ours.body.is_empty() && ours.headers.contains("content-type");
    is_ordinary.then(|| {
        let length_digits = ours.body.len().ilog10() as usize + 1;
        ours.headers.byte_size() + ":status200".len() + "content-length".len() + length_digits
    })
}

/// `response`'s header map as Envoy's response path takes it.
pub fn header_map(response: &Response) -> Headers {
    let mut map = Headers::from_iter([(":status", response.status.to_string())]);
    map.extend(response.headers.iter());
    if !matches!(response.status, 204 | 304) {
        map.push("content-length", response.body.len().to_string());
    }
    map
}

/// The header map that should go out for `ours`, given the one that Envoy made of it.
pub fn repair(ours: &Response, live: &Headers, known: Option<&Habit>) -> (Headers, Habit) {
    let is_envoys = |name: &[u8]| matches!(name, b":status" | b"content-length" | b"content-type");
    let our_type = ours.headers.get("content-type").filter(|_| !ours.body.is_empty());
    let mangles = live.status() != Some(ours.status)
        || live.number("content-length").unwrap_or(0) != ours.body.len() as u64
        || our_type.is_some_and(|ours| {
            live.get("content-type").is_none_or(|live| !live.contains_str(ours))
        });
    let mut habit = Habit { mangles, ..Habit::default() };
    let mut repaired = header_map(ours);
    for (name, _) in live.iter().filter(|(name, _)| !is_envoys(name)) {
        if habit.adds(name) || live.all(name).eq(ours.headers.all(name)) {
            continue;
        }
        // Envoy joins the lines of some fields and keeps others apart.
        let (theirs, own) =
            (bstr::join(",", live.all(name)), bstr::join(",", ours.headers.all(name)));
        if theirs == own {
            continue;
        }
        habit.added.push(name.into());
        if !ours.headers.contains(name) {
            // The route's, added since the fill, unless a mapper was at work.
            repaired.extend(live.all(name).filter(|_| !mangles).map(|value| (name, value)));
            continue;
        }
        let addition = theirs.strip_suffix(own.as_slice()).or(theirs.strip_prefix(own.as_slice()));
        let addition = addition.unwrap_or(&theirs).trim_with(|c| c == ',' || c == ' ');
        let is_stored =
            list_members(addition).all(|member| ours.headers.list(name).any(|own| own == member));
        if !is_policy(name) && !is_stored {
            // The route computes it for each request, so the stored line is another caller's.
            habit.computed.push(name.into());
            remove_last_line(&mut repaired, name);
            repaired.push(name, addition);
        }
    }
    // Envoy adds no line where the value comes out empty.
    let computed = known.iter().flat_map(|known| &known.computed);
    computed
        .filter(|name| !habit.adds(name))
        .for_each(|name| remove_last_line(&mut repaired, name));
    (repaired, habit)
}

fn remove_last_line(headers: &mut Headers, name: &[u8]) {
    let mut lines = headers.all(name).count();
    headers.retain(|found, _| {
        lines -= usize::from(found == name);
        found != name || lines > 0
    });
}

/// Fields that are never about the caller, where a route's value is more likely a default that the
/// origin overrode.
fn is_policy(name: &[u8]) -> bool {
    is_about_caching(name)
        || name.starts_with(b"content-")
        || name.starts_with(b"cross-origin-")
        || name.ends_with(b"-policy")
        || matches!(name, b"location" | b"strict-transport-security" | b"x-frame-options")
}
