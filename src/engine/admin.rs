//! Carries out admin calls.

use std::rc::Rc;

use bstr::ByteSlice;
use bytes::Bytes;
use serde::Serialize;

use super::fill::{Draft, Provenance};
use super::{ActiveRule, Engine, Exchange, StreamId};
use crate::admin::api::{self, TOKEN_HEADER};
use crate::admin::call::{Call, MAX_PURGE_LEN, Refusal, purge_in_body};
use crate::admin::status::status;
use crate::config::{Audience, Direction, Mode, Token};
use crate::message::{Headers, Response};
use crate::metrics::Metric;
use crate::request::{Glance, Key, canonical_url};
use crate::semantics::cache_status::Detail;
use crate::semantics::freshness::{Credentials, Standing};
use crate::store::{self, Held, Purge, Selector, SharedMemory, StoreError, Strength};
use crate::time::{Clocks, Instant, millis};
use crate::url::Url;

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::new(503, format!("{error}; try again"))
    }
}

impl<M: SharedMemory> Engine<M> {
    pub(super) fn admin_token(&self) -> Option<&Token> {
        self.config.admin.as_ref()?.token.as_ref()
    }

    /// Whether the request was an admin call, and has been dealt with.
    pub(super) fn take_admin_call(
        &mut self,
        stream: StreamId,
        glance: &Glance,
        headers: &Headers,
        exchange: &impl Exchange,
        is_last: bool,
    ) -> bool {
        let Some((admin, token)) = self.config.admin.as_ref().zip(self.admin_token()) else {
            return false;
        };
        let target = glance.url.target().strip_prefix(admin.path.as_bytes());
        let Some(target) = target.filter(|rest| matches!(rest, [] | [b'/' | b'?', ..])) else {
            return false;
        };
        let is_offered_here = exchange.direction() != Some(Direction::Outbound)
            && (admin.hosts.is_empty()
                || admin.hosts.iter().any(|host| host.matches(glance.url.host())));
        let call = match headers.get(TOKEN_HEADER) {
            None if !is_offered_here => return false,
            _ if !is_offered_here => {
                Err(Refusal::new(404, "no admin API on this host or listener"))
            }
            Some(offered) if token.accepts(offered) => Call::read(target, headers),
            _ => {
                self.count(Metric::AdminDenied, None);
                Err(Refusal::new(401, format!("the admin token goes in {TOKEN_HEADER}")))
            }
        };
        let has_body = !is_last && headers.number("content-length") != Some(0);
        let done = call.and_then(|mut call| {
            let max_body = match &mut call {
                Call::Purge(None) => Some(MAX_PURGE_LEN as u64),
                Call::Push { url, headers: pushed } => {
                    let rules = self.rules_to_push_under(url);
                    let version_headers =
                        rules.iter().filter_map(|rule| rule.version_header.as_ref());
                    for (name, version) in
                        version_headers.filter_map(|name| Some((name, headers.get(name)?)))
                    {
                        pushed.set(name, version);
                    }
                    Some(self.config.max_object_size.0)
                }
                _ => None,
            };
            match max_body.filter(|_| has_body) {
                Some(max_body) => self
                    .start_upload(stream, call, headers, max_body, exchange.now())
                    .map(|()| None),
                None => self.start_call(stream, call, Bytes::new(), exchange.clocks()),
            }
        });
        self.end_call(stream, done);
        true
    }

    /// `Ok(None)` is a call that will be answered later.
    pub(super) fn end_call(&mut self, stream: StreamId, done: Result<Option<Response>, Refusal>) {
        if let Some(done) = done.transpose() {
            let response = done.unwrap_or_else(|refusal| self.refusal(refusal));
            self.send(stream, response, None);
        }
    }

    pub(super) fn carry_out(
        &mut self,
        call: Call,
        body: Bytes,
        clocks: Clocks,
    ) -> Result<Response, Refusal> {
        let now = clocks.now;
        Ok(match call {
            Call::Purge(given) => {
                let purge = given.map_or_else(|| purge_in_body(&body), Ok)?;
                self.purge(&purge, now)?;
                self.json(200, api::Purged { purged: true, soft: purge.strength == Strength::Soft })
            }
            Call::Push { url, headers } => {
                let pushed = self.push(&url, &Response { status: 200, headers, body }, clocks)?;
                self.json(200, pushed)
            }
            Call::Explain(url) => {
                let explanation = self.explain(&url, now)?;
                self.json(200, explanation)
            }
            Call::Status => {
                self.store.epoch()?;
                let status =
                    self.report(now, |engine, board| status(&engine.config, board, &engine.store))?;
                self.json(200, status)
            }
        })
    }

    pub(super) fn refusal(&self, Refusal { status, problem }: Refusal) -> Response {
        self.json(status, api::Failure { error: problem })
    }

    fn json(&self, status: u16, body: impl Serialize) -> Response {
        let reply = api::Reply { instance: self.instance.clone(), body };
        let mut text = serde_json::to_vec(&reply).unwrap_or_default();
        text.push(b'\n');
        Response::own(status, "application/json", text)
    }

    /// The rules that a request for `url` could get, up to the first that any request would.
    fn reachable_rules(&self, url: &Url) -> Vec<Rc<ActiveRule>> {
        let mut rules = self.config.rules_for_url(url);
        if let Some(last) = rules.iter().position(|(_, rule)| rule.matcher.needs_only_url()) {
            rules.truncate(last + 1);
        }
        rules.into_iter().filter_map(|(index, _)| self.rules.get(index).cloned()).collect()
    }

    pub(super) fn rules_to_push_under(&self, url: &Url) -> Vec<Rc<ActiveRule>> {
        let mut rules = self.reachable_rules(url);
        rules.retain(|rule| rule.mode != Mode::Bypass && rule.audience() != Audience::User);
        rules
    }

    fn push(
        &mut self,
        url: &Url,
        response: &Response,
        clocks: Clocks,
    ) -> Result<api::Pushed, Refusal> {
        let rules = self.rules_to_push_under(url);
        let keys = rules.iter().map(|rule| Key::pushed(canonical_url(url, rule), rule.fingerprint));
        // Every draft is checked before any is stored.
        let drafts = rules.iter().zip(keys).map(|(rule, key)| {
            let draft = self.draft_push(rule, &key, response, clocks)?;
            Ok((rule, key, draft))
        });
        let drafts: Vec<_> = drafts.collect::<Result<_, Refusal>>()?;
        let mut pushed = None;
        for (rule, key, mut draft) in drafts {
            let version = draft.entry.meta.version;
            if rule.is_keyed_by_caller() {
                // Those entries are in other buckets, where only a purge reaches them.
                self.store.purge(
                    &Purge { version, ..Purge::hard(Selector::Url(key.url.clone())) },
                    clocks.now,
                )?;
            }
            draft.entry.meta.born = self.store.epoch()?;
            match self.store.put(&key, &draft.entry, draft.placement(rule), clocks.now) {
                Ok(_) => self.count(Metric::Stores, Some(rule)),
                Err(store::Refusal::Purged | store::Refusal::Superseded) => return Err(conflict()),
                Err(store::Refusal::NoRoom) => {
                    return Err(Refusal::new(507, "it does not fit in the rule's memory"));
                }
                Err(store::Refusal::Failed(error)) => return Err(error.into()),
            }
            let version = version.map(|version| version.to_string());
            pushed.get_or_insert(api::Pushed { stored: true, url: key.url.for_display(), version });
        }
        pushed.ok_or_else(|| Refusal::new(422, "no rule shares responses for this URL"))
    }

    pub(super) fn draft_push(
        &mut self,
        rule: &ActiveRule,
        key: &Key,
        response: &Response,
        clocks: Clocks,
    ) -> Result<Draft, Refusal> {
        let headers = &response.headers;
        if let Some(name) = &rule.version_header
            && headers.contains(name)
            && headers.number(name).is_none()
        {
            return Err(Refusal::new(400, format!("{name}: must be an unsigned 64-bit integer")));
        }
        let request = request_for_pushed(headers);
        let born = self.store.epoch()?;
        let from = Provenance {
            rule,
            key,
            request: &request,
            credentials: Credentials::None,
            asked_at: clocks.now,
            born,
        };
        let mut draft =
            Draft::new(&from, 200, headers, self.rng.u8(..), clocks).map_err(|detail| {
                let hint = match detail {
                    Detail::NoFreshness => "; send Cache-Control, or give the rule a default_ttl",
                    _ => "",
                };
                Refusal::new(
                    422,
                    format!("such a response is not stored: {}{hint}", <&str>::from(detail)),
                )
            })?;
        draft.entry.response.body = response.body.clone();
        match self.store.is_outdated(
            key,
            &draft.entry.meta,
            rule.version_header.is_some(),
            clocks.now,
        )? {
            true => Err(conflict()),
            false => Ok(draft),
        }
    }

    fn explain(&mut self, url: &Url, now: Instant) -> Result<api::Explanation, StoreError> {
        let rule = self.reachable_rules(url).into_iter().next();
        let name = rule.as_ref().map_or_else(|| url.clone(), |rule| canonical_url(url, rule));
        let variants = self.store.variants(&name, now)?;
        let (held, remembered) = self.store.versions(&name, now)?;
        Ok(api::Explanation {
            url: name.for_display(),
            rule: rule.as_ref().map(|rule| rule.name.to_string()),
            keyed_by_caller: rule.as_ref().is_some_and(|rule| rule.is_keyed_by_caller()),
            min_version: held.max(remembered).map(|version| version.to_string()),
            variants: rule
                .iter()
                .flat_map(|rule| variants.iter().map(|held| describe(held, rule, now)))
                .collect(),
        })
    }
}

/// A pushed response answers the requests that accept its coding and have none of its other `Vary`
/// fields.
pub(super) fn request_for_pushed(response: &Headers) -> Headers {
    let codings = response.all("content-encoding").chain([b"gzip".as_slice()]);
    codings.map(|coding| ("accept-encoding", coding)).collect()
}

pub(super) fn conflict() -> Refusal {
    Refusal::new(409, "a newer version is held, or a tombstone refuses this one")
}

fn describe(held: &Held, rule: &ActiveRule, now: Instant) -> api::Variant {
    let (meta, response) = (&held.entry.meta, &held.entry.response);
    let lifespan = held.entry.lifespan(rule, Credentials::None).unwrap_or_default();
    let standing = Standing {
        data_age: held.entry.data_age(now),
        lifespan,
        is_soft_purged: held.is_soft_purged,
    };
    api::Variant {
        status: response.status,
        age_ms: millis(standing.age()),
        lifetime_ms: millis(lifespan.lifetime),
        fresh: standing.is_fresh(),
        version: meta.version.map(|version| version.to_string()),
        size: response.body.len() as u64,
        vary: response
            .headers
            .list("vary")
            .map(|name| name.to_str_lossy().to_lowercase())
            .collect(),
        tags: meta.tags.iter().map(|tag| tag.to_str_lossy().into()).collect(),
        pushed: held.is_pushed(),
    }
}
