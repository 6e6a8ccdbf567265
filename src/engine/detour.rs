//! `replicas.rewrite`: a hot key is fetched from a suffixed path.
//!
//! Changing a request's path makes Envoy match routes again, where this filter cannot see, and it
//! could land on a route that no earlier filter judged. So the real request is never changed. The
//! replica is asked by a callout to the cluster that was judged, and any answer but a success sends
//! the fetch on to the plain key.

use std::collections::HashMap;
use std::time::Duration;

use foldhash::fast::FixedState;

use super::callout::Replay;
use super::fetch::Fetch;
use super::request::Request;
use super::{CalloutResult, Engine, Exchange, StreamId};
use crate::config::Audience;
use crate::hot::replica;
use crate::message::{Headers, Response};
use crate::metrics::Metric;
use crate::origin::carry_over;
use crate::origin::replay::{self, Trace};
use crate::recent::Recent;
use crate::semantics::cache_status::CacheStatus;
use crate::semantics::freshness::Credentials;
use crate::semantics::storable::is_stream_type;
use crate::store::{Meta, SharedMemory};
use crate::time::{Clocks, Instant};

const MAX_PRECEDENTS: usize = 512;
/// Also the longest that a change to a route goes unnoticed.
const PRECEDENT_LIFETIME: Duration = Duration::from_secs(10);
/// How long a replica that gave no usable answer is left alone.
const REST: Duration = Duration::from_secs(1);
/// How long a route goes without [`replay::scatter`] after seeming to reject it.
const DOUBT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Detours {
    /// By [`Engine::precedent_id`].
    precedents: Recent<Precedent, MAX_PRECEDENTS>,
    /// Real requests whose end will set a precedent.
    watched: HashMap<StreamId, Request, FixedState>,
    resting_replicas: Recent<Instant, 4096>,
    scattering: Recent<Scattering, 1024>,
}

/// What Envoy did with a real request for a hot key. An entry records that too, but a response that
/// cannot be stored has none.
struct Precedent {
    /// Only the parts that [`replay::plain_get`] and [`replay::apply`] read.
    meta: Meta,
    timeout: Option<Duration>,
    /// Whether the response had CORS fields, which a later filter may have added.
    has_cors: bool,
    until: Instant,
}

/// Whether a route's cluster takes a scattered authority. One that speaks HTTP/2 does not.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scattering {
    Works,
    DoubtedUntil(Instant),
}

/// A callout that went to a replica.
pub(super) struct Detour {
    replica: u64,
    is_scattered: bool,
    /// The callout as it would go to the plain key.
    pub direct: Headers,
}

fn has_cors(response: &Headers) -> bool {
    carry_over::cors(response).next().is_some()
}

impl Detours {
    fn is_scattering_proven(&self, route: u64) -> bool {
        self.scattering.get(route) == Some(&Scattering::Works)
    }

    fn note_scattered(&mut self, route: u64, status: Option<u16>, now: Instant) {
        match status {
            Some(200 | 304) => self.scattering.insert(route, Scattering::Works),
            Some(status) if may_reject_authority(status) && !self.is_scattering_proven(route) => {
                self.scattering.insert(route, Scattering::DoubtedUntil(now + DOUBT));
            }
            _ => {}
        }
    }

    /// Whether a callout may owe `status` to its scattered authority: for being rejected, or for
    /// leading to a host that does not have the key.
    pub fn may_be_misdirected(&self, request: &Request, status: u16) -> bool {
        request.rule.replicas.is_some()
            && (matches!(status, 404 | 421)
                || may_reject_authority(status) && !self.is_scattering_proven(request.key.route))
    }
}

fn may_reject_authority(status: u16) -> bool {
    matches!(status, 400 | 421 | 502 | 503)
}

impl Request {
    /// The rule's template and the suffix for it, if the key is hot.
    fn path_replica(&self) -> Option<(&str, u16)> {
        self.rule.replicas.as_ref()?.rewrite.as_deref().zip(self.replica)
    }

    fn replica_id(&self, replica: u16) -> u64 {
        let key = self.key.digest().short();
        xxhash_rust::xxh3::xxh3_64_with_seed(&replica.to_le_bytes(), key)
    }
}

impl<M: SharedMemory> Engine<M> {
    /// The callout that takes the place of a client's fetch, if that is to go to a replica.
    pub(super) fn replay_for_replica(&mut self, fetch: &Fetch, now: Instant) -> Option<Replay> {
        let request = &fetch.request;
        let (_, replica) = request.path_replica()?;
        // A callout skips later filters, which is no way to fetch what is one caller's own.
        let is_shared =
            request.credentials == Credentials::None && request.rule.audience() != Audience::User;
        if !is_shared || !request.can_fill() || self.is_resting(request.replica_id(replica), now) {
            return None;
        }
        let by_entry = fetch.held.as_ref().and_then(|held| self.replay(request, held, now));
        let replay = by_entry.or_else(|| self.replay_precedent(request, now));
        if replay.is_none() && self.detours.watched.len() < MAX_PRECEDENTS {
            self.detours.watched.insert(request.stream, request.clone());
        }
        replay
    }

    fn is_resting(&self, replica: u64, now: Instant) -> bool {
        self.detours.resting_replicas.get(replica).is_some_and(|until| now < *until)
    }

    /// A route may match on a header or strip it, so a precedent holds only for the same names.
    fn precedent_id(&self, request: &Request) -> u64 {
        let mut names = replay::names_sent(&request.headers, self.store.hash(b""));
        names.sort_unstable();
        request.key.digest().short() ^ self.store.hash(names.as_flattened())
    }

    fn precedent(&self, request: &Request) -> Option<&Precedent> {
        self.detours.precedents.get(self.precedent_id(request))
    }

    fn replay_precedent(&self, request: &Request, now: Instant) -> Option<Replay> {
        let precedent = self.precedent(request).filter(|precedent| now < precedent.until)?;
        self.replay_as(request, &precedent.meta, precedent.timeout)
    }

    /// Learns from a stream that has ended, if it was being watched.
    pub(super) fn set_precedent(&mut self, stream: StreamId, exchange: &impl Exchange) {
        let Some(request) = self.detours.watched.remove(&stream) else { return };
        let (response, now) = (exchange.response_headers(), exchange.now());
        let is_typical = matches!(response.status(), Some(200 | 304))
            && !response.get("content-type").is_some_and(is_stream_type)
            && !exchange.is_local_reply()
            && exchange.route_id() == request.key.route;
        let trace = Trace::between(&request.headers, &exchange.request_headers());
        let Some(Trace { rewrite, set, removed, timeout }) = trace.filter(|_| is_typical) else {
            return;
        };
        let earlier = self.precedent(&request).and_then(|earlier| earlier.meta.rewrite.as_ref());
        let noted = match earlier.is_some_and(|earlier| earlier.contradicts(&rewrite)) {
            true => self.suspend_route(&request, now),
            false => self.witness_edits(&request, &rewrite, &set, exchange),
        };
        self.tolerate(noted);

        let mut passed = request.headers.clone();
        removed.iter().for_each(|name| passed.remove(name));
        let sent = replay::names_sent(&passed, self.store.hash(b""));
        let precedent = Precedent {
            meta: Meta { sent, rewrite: Some(rewrite), ..Meta::default() },
            timeout,
            has_cors: has_cors(&response),
            until: now + PRECEDENT_LIFETIME,
        };
        self.detours.precedents.insert(self.precedent_id(&request), precedent);
    }

    /// Turns a callout for a hot key towards its replica.
    pub(super) fn divert(&mut self, fetch: &Fetch, outbound: &mut Headers) -> Option<Detour> {
        let (request, now) = (&fetch.request, fetch.asked_at);
        let (template, number) = request.path_replica()?;
        let replica = Some(request.replica_id(number)).filter(|&id| !self.is_resting(id, now))?;
        let direct = outbound.clone();
        outbound.set(":path", replica::rewrite(template, direct.get(":path")?, number));
        outbound.set(":authority", direct.get(":authority")?.trim_ascii_end());
        let scattering = self.detours.scattering.get(request.key.route);
        let is_scattered =
            !matches!(scattering, Some(&Scattering::DoubtedUntil(until)) if now < until);
        if is_scattered {
            replay::scatter(outbound, replica);
        }
        self.count(Metric::SpreadRequests, None);
        Some(Detour { replica, is_scattered, direct })
    }

    /// Whether a callout's answer will do, as any does but a replica's. If not, the replica rests,
    /// so that a repeat goes direct.
    pub(super) fn judge_detour(
        &mut self,
        detour: Option<&Detour>,
        Fetch { request, held, .. }: &Fetch,
        result: &CalloutResult,
        now: Instant,
    ) -> bool {
        let answer = match result {
            CalloutResult::Answered { headers, .. } => Some(headers),
            _ => None,
        };
        let status = answer.and_then(Headers::status);
        if request.rule.replicas.is_some() && detour.is_none_or(|detour| detour.is_scattered) {
            self.detours.note_scattered(request.key.route, status, now);
        }
        let Some(detour) = detour else { return true };
        let will_do = match held {
            // The entry supplies the body for a 304, and whatever later filters add.
            Some(_) => matches!(status, Some(200 | 304)),
            None => {
                let needs_cors = self.precedent(request).is_none_or(|known| known.has_cors);
                status == Some(200) && (!needs_cors || answer.is_some_and(has_cors))
            }
        };
        if !will_do {
            self.detours.resting_replicas.insert(detour.replica, now + REST);
        }
        will_do
    }

    /// Ends a fetch that had no entry to replace with its replica's answer.
    pub(super) fn conclude_detour(
        &mut self,
        fetch: Fetch,
        response: Response,
        has_client: bool,
        clocks: Clocks,
    ) {
        self.observe(&fetch, response.status, clocks.now);
        self.note_size(&fetch, response.body.len() as u64);
        let (request, explained) = (fetch.request.clone(), CacheStatus::forwarded(fetch.reason));
        let (response, explained) = self.conclude(fetch, response, None, explained, clocks);
        if has_client {
            self.reply(&request, response, explained);
        }
    }
}
