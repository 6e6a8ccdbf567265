//! A request arrives: it is an admin call, one to leave alone, or one to look up.

use std::rc::Rc;

use super::documents::Projection;
use super::request::{Part, Request, Waited};
use super::{Action, ActiveRule, Edit, Engine, Exchange, Stream, StreamId};
use crate::admin::api::TOKEN_HEADER;
use crate::config::{Audience, Mode};
use crate::hot::replica;
use crate::message::{Headers, Response};
use crate::metrics::Metric;
use crate::request::{
    DEBUG_HEADER, Glance, Key, Method, canonical_url, credentials, identify, strip_ignored,
};
use crate::semantics::cache_status::{self, CacheStatus, Detail, Forwarded};
use crate::semantics::demand::{Demand, MalformedBound};
use crate::semantics::freshness::Credentials;
use crate::store::SharedMemory;
use crate::url::Url;

/// A request that the cache leaves alone.
#[derive(Default)]
pub(super) struct Pass {
    /// Added to its response.
    pub fields: Headers,
    /// What it may change at the origin.
    pub writes_to: Option<Url>,
    /// Set if it has already been made a request for the whole document.
    pub projection: Option<Rc<Projection>>,
}

/// A request that has not yet been found fit to cache.
struct Arrival {
    stream: StreamId,
    glance: Glance,
    headers: Headers,
    /// The fields meant for this filter, which go no further.
    secrets: Vec<&'static str>,
    is_debugged: bool,
}

/// Why a request is not looked up.
enum Unfit {
    Pass(CacheStatus),
    Malformed(MalformedBound),
}

impl From<Detail> for Unfit {
    fn from(detail: Detail) -> Self {
        Self::Pass(CacheStatus::forwarded(Forwarded::Bypass).because(detail))
    }
}

impl<M: SharedMemory> Engine<M> {
    /// The request waits unless an [`Action::Forward`] follows. `is_last` says it has no body.
    pub fn handle_request(&mut self, stream: StreamId, exchange: &impl Exchange, is_last: bool) {
        let headers = exchange.request_headers();
        let mut glance = Glance::at(&headers);
        if self.take_admin_call(stream, &glance, &headers, exchange, is_last) {
            return;
        }
        if !is_last {
            glance.obstacle.get_or_insert(Detail::RequestBody);
        }
        let mut arrival =
            Arrival { stream, glance, headers, secrets: Vec::new(), is_debugged: false };
        if arrival.glance.has_secrets {
            self.take_secrets(&mut arrival);
        }
        let found = self.config.rule_for(&arrival.glance.url, &arrival.headers, exchange);
        match found.and_then(|(index, _)| self.rules.get(index)).cloned() {
            Some(rule) => self.arrive_under(rule, arrival, exchange),
            None => self.turn_away(arrival, None, None, Detail::NoRule.into()),
        }
    }

    fn take_secrets(&self, arrival: &mut Arrival) {
        let token = self.admin_token();
        let offered = arrival.headers.get(DEBUG_HEADER);
        arrival.is_debugged =
            token.zip(offered).is_some_and(|(token, offered)| token.accepts(offered));
        // With no admin API here, a token is on its way to another proxy's.
        arrival.secrets = [DEBUG_HEADER].into_iter().chain(token.map(|_| TOKEN_HEADER)).collect();
        arrival.secrets.retain(|name| arrival.headers.contains(name));
        arrival.secrets.iter().for_each(|name| arrival.headers.remove(name));
    }

    fn arrive_under(
        &mut self,
        rule: Rc<ActiveRule>,
        mut arrival: Arrival,
        exchange: &impl Exchange,
    ) {
        let url = canonical_url(&arrival.glance.url, &rule);
        let replica = self.note_request(&rule, &url, &arrival.headers, exchange);
        let (demand, credentials, changed, key) = match prepare(&rule, url, &mut arrival, exchange)
        {
            Ok(prepared) => prepared,
            Err(unfit) => return self.turn_away(arrival, Some(&rule), replica, unfit),
        };
        let Arrival { stream, glance, headers, mut secrets, is_debugged } = arrival;
        // Under `mode: shadow` the request goes on as it came.
        secrets.extend(changed.into_iter().filter(|_| rule.mode == Mode::Serve));
        let request = Request {
            stream,
            rule,
            key,
            headers,
            changed: secrets,
            demand,
            credentials,
            is_head: glance.method == Method::Head,
            has_conditions: glance.has_conditions,
            has_range: glance.has_range,
            is_debugged,
            replica,
            arrived: exchange.now(),
            waited: Waited::default(),
            part: Part::Whole,
            grant: None,
        };
        let now = request.arrived;
        match request.is_shadow() {
            true => self.shadow(request, exchange, now),
            false if request.rule.has_documents() => self.serve_documents(request, exchange),
            false => self.serve(request, now),
        }
    }

    /// Counts the request towards its key's heat, and picks its replica if the key is hot.
    fn note_request(
        &mut self,
        rule: &ActiveRule,
        url: &Url,
        headers: &Headers,
        exchange: &impl Exchange,
    ) -> Option<u16> {
        let id = rule.key_id(url);
        self.reporting.note_request(rule.index, id, url);
        let settings = rule.replicas.as_ref()?;
        (self.reporting.is_spread(id) || replica::is_listed(settings, url)).then(|| {
            let user_id =
                settings.user_id.as_ref().and_then(|source| identify(source, headers, exchange));
            replica::choose(settings, user_id.as_deref(), &mut self.rng)
        })
    }

    fn turn_away(
        &mut self,
        arrival: Arrival,
        rule: Option<&ActiveRule>,
        replica: Option<u16>,
        why: Unfit,
    ) {
        let Arrival { stream, glance, secrets, is_debugged, .. } = arrival;
        let status = match why {
            Unfit::Pass(status) => status,
            Unfit::Malformed(problem) => {
                self.count(Metric::Rejected, rule);
                let cache_status = CacheStatus::default().because(Detail::BadBound).render();
                let mut response = Response::text(400, problem);
                response.headers.push(cache_status::HEADER, &cache_status);
                self.actions.push(Action::Label { stream, cache_status });
                return self.send(stream, response, None);
            }
        };
        self.count(Metric::Bypasses, rule);
        let cache_status = status.render();
        let mut fields = Headers::new();
        let mut edits: Vec<Edit> =
            secrets.iter().map(|name| (name.as_bytes().into(), None)).collect();
        if rule.is_none_or(|rule| rule.mode != Mode::Shadow) {
            fields.push(cache_status::HEADER, &cache_status);
            if let Some(rule) = rule.filter(|rule| rule.replicas.is_some()) {
                edits.extend(rule.shard_edit(&canonical_url(&glance.url, rule), replica));
                self.count_spread(rule, replica);
            }
        }
        fields.extend(rule.filter(|_| is_debugged).map(|rule| ("x-hotcache-rule", &rule.name)));
        self.actions.push(Action::Label { stream, cache_status });
        let writes_to = (glance.method == Method::Unsafe).then_some(glance.url);
        self.pass(stream, edits, Pass { fields, writes_to, projection: None });
    }

    pub(super) fn count_spread(&mut self, rule: &ActiveRule, replica: Option<u16>) {
        if rule.shard_suffix(replica).is_some() {
            self.count(Metric::SpreadRequests, None);
        }
    }

    /// Forwards a request whose response is of no use to the cache.
    pub(super) fn pass(&mut self, stream: StreamId, edits: Vec<Edit>, pass: Pass) {
        self.actions.push(Action::Forward { stream, edits });
        self.streams.insert(stream, Stream::Passing(Box::new(pass)));
    }

    pub(super) fn finish_pass(
        &mut self,
        stream: StreamId,
        pass: Pass,
        exchange: &impl Exchange,
        is_last: bool,
    ) -> Option<Stream> {
        if let Some(projection) = &pass.projection {
            self.project_pass(stream, projection, exchange, is_last);
        }
        if let Some(url) = &pass.writes_to {
            self.invalidate(url, &exchange.response_headers(), exchange.now());
        }
        self.actions.push(Action::AddResponseHeaders(pass.fields));
        None
    }
}

fn prepare(
    rule: &ActiveRule,
    url: Url,
    Arrival { glance, headers, .. }: &mut Arrival,
    exchange: &impl Exchange,
) -> Result<(Demand, Credentials, Vec<&'static str>, Key), Unfit> {
    if rule.mode == Mode::Bypass {
        return Err(Detail::ModeBypass.into());
    }
    if !matches!(glance.method, Method::Get | Method::Head) {
        return Err(Unfit::Pass(CacheStatus::forwarded(Forwarded::Method)));
    }
    if let Some(obstacle) = glance.obstacle {
        return Err(obstacle.into());
    }
    let demand = match glance
        .has_demands
        .then(|| Demand::new(headers, rule.min_staleness_bound.map(|b| b.0)))
    {
        None => Demand::default(),
        Some(Ok(demand)) => demand,
        Some(Err(_)) if rule.mode == Mode::Shadow => return Err(Detail::BadBound.into()),
        Some(Err(problem)) => return Err(Unfit::Malformed(problem)),
    };
    let credentials = match rule.audience() {
        Audience::Anonymous => credentials(glance, headers, rule, exchange),
        Audience::Everyone | Audience::User => Credentials::None,
    };
    let changed = strip_ignored(headers, rule);
    Ok((demand, credentials, changed, Key::new(url, headers, rule, rule.fingerprint, exchange)?))
}
