//! Works out how a batch's items can be fetched: on the course that the config states, on one that
//! real requests have shown, or not by callout at all.

use crate::config::Upstream;
use crate::engine::fetch::Fetch;
use crate::engine::request::Request;
use crate::engine::{Engine, Exchange};
use crate::hot::replica::{self, SHARD_HEADER};
use crate::message::Headers;
use crate::origin::course::{self, Course, CourseKey, Outfit};
use crate::origin::trust::Trust;
use crate::origin::{agreement, replay};
use crate::projection::Template;
use crate::request::{Key, caller};
use crate::semantics::conditional;
use crate::store::{Rewrite, SharedMemory, Store};
use crate::surroundings::Known;
use crate::url::split_target;

/// What a batch knows of the way to its items.
pub(in crate::engine) struct Plan {
    pub key: CourseKey,
    /// The route and cluster that their keys name.
    pub place: Known,
    pub course: Option<Course>,
    /// Worked out at the first miss.
    pub way: Option<Way>,
    /// Whether one item is to go by a real request anyway, to check the course.
    pub wants_check: bool,
    /// Whether a [trial](super::trial) could stand in for a course.
    pub may_try: bool,
}

pub(in crate::engine) enum Way {
    Callouts(Box<Recipe>),
    /// One real request will show it.
    Unknown,
    Closed,
}

/// What to do to an item's request.
pub(in crate::engine) struct Recipe {
    pub cluster: Vec<u8>,
    path: Template,
    authority: Option<Vec<u8>>,
    set: Headers,
    is_stated: bool,
    /// The caller's headers that go along.
    sent: Headers,
    /// Those left out because no real request has shown whether the route lets them through.
    untried: Headers,
}

pub(in crate::engine) struct Call {
    pub fetch: Box<Fetch>,
    pub sent: Headers,
    untried: Headers,
    /// `None` on a stated course, which a refresh cannot replay.
    pub rewrite: Option<Rewrite>,
    pub course: Option<Course>,
    pub outfit: Option<Outfit>,
    /// Its answer is not to be used unless a scout agrees.
    pub is_on_trial: bool,
}

impl Plan {
    pub fn awaits_scout(&self) -> bool {
        matches!(self.way, Some(Way::Unknown))
    }
}

impl<M: SharedMemory> Engine<M> {
    pub(super) fn plan(&self, batch: &Request, exchange: &impl Exchange) -> Plan {
        let Request { rule, key, headers, .. } = batch;
        let key = CourseKey::new(rule.seed, key.url.host(), key.route, headers);
        let recall = |settings: &crate::config::Batch| {
            course::recall(self.store.shared(), key, &settings.item.0)
        };
        let course = rule.batch.as_ref().and_then(recall);
        // Until a request shows otherwise, items are looked for on the batch's own route.
        let (route, cluster) = match &course {
            Some(course) => (course.route.clone(), course.cluster.clone()),
            None => (exchange.route().into(), exchange.cluster().into()),
        };
        let place = Known { route, cluster, ..Known::default() };
        let wants_check =
            !batch.is_head && course.as_ref().is_none_or(|it| it.is_old(batch.arrived));
        let may_try = course.is_none()
            && wants_check
            && rule.batch.as_ref().is_some_and(|it| it.upstream.is_none());
        Plan { key, place, course, way: None, wants_check, may_try }
    }
}

impl Way {
    /// `item` is any of the batch's.
    pub fn find(
        item: &Request,
        course: Option<&Course>,
        place: &Known,
        store: &Store<impl SharedMemory>,
        trust: &Trust,
    ) -> Self {
        let Some(settings) = &item.rule.batch else { return Self::Closed };
        let seed = store.hash(b"");
        let passes = |name: &[u8]| match name {
            _ if is_the_caches(name) => Some(true),
            _ => (course.and_then(|course| course.passes(replay::name_hash(seed, name))))
                .or(settings.upstream.as_ref().map(|_| true)),
        };
        let those = |wanted: Option<bool>| -> Headers {
            replay::lasting(&item.headers).filter(|(name, _)| passes(name) == wanted).collect()
        };
        let (sent, untried) = (those(Some(true)), those(None));
        let recipe = match (&settings.upstream, course) {
            (Some(Upstream { cluster, host, path, headers }), _) => Recipe {
                cluster: cluster.as_ref().map_or(place.cluster.clone(), |name| name.clone().into()),
                path: path.as_ref().unwrap_or(&settings.item).0.clone(),
                authority: host.as_ref().map(|host| host.as_bytes().into()),
                set: headers.iter().collect(),
                is_stated: true,
                sent,
                untried,
            },
            (None, None) => return Self::Unknown,
            (None, Some(_)) if tells_callers_apart(&untried, item, place) => return Self::Unknown,
            (None, Some(course)) => {
                let path = course.path.clone().filter(|_| course.doubted_until <= item.arrived);
                let agreed = |edits| agreement::agreed(store.shared(), edits);
                let Some((path, set)) = path.zip(course.edits.map_or(Some(Headers::new()), agreed))
                else {
                    return Self::Closed;
                };
                if trust.would_slip_past(item.key.route, &sent, &set) {
                    return Self::Closed;
                }
                let (cluster, authority) = (course.cluster.clone(), course.authority.clone());
                Recipe { cluster, path, authority, set, is_stated: false, sent, untried }
            }
        };
        if replay::is_text(&recipe.sent) { Self::Callouts(recipe.into()) } else { Self::Closed }
    }
}

/// The cache sets or obeys these request headers itself.
fn is_the_caches(name: &[u8]) -> bool {
    name == b"accept-encoding" || replay::is_demand(name)
}

/// Whether any of these headers is a credential, keyed or pinned, so cannot be left out.
fn tells_callers_apart(fields: &Headers, item: &Request, place: &Known) -> bool {
    let Request { rule, key, headers, .. } = item;
    let rest: Headers = headers.iter().filter(|(name, _)| !fields.contains(name)).collect();
    let key_of_rest = Key::new(key.url.clone(), &rest, rule, rule.fingerprint, place);
    !key_of_rest.is_ok_and(|other| other.as_bytes() == key.as_bytes())
        || caller(&rest, rule, place, b"") != caller(headers, rule, place, b"")
        || rule.accept.is_some() && fields.contains("accept")
}

impl Recipe {
    /// For a route that changes nothing. It might strip any of the caller's headers, so none goes.
    pub fn as_named(item: &Request, place: &Known) -> Option<Self> {
        // Envoy sets this one, and the key holds it.
        let goes = |name: &[u8]| is_the_caches(name) || name == b"x-forwarded-proto";
        let (sent, untried) = replay::lasting(&item.headers).partition(|(name, _)| goes(name));
        (!tells_callers_apart(&untried, item, place)).then_some(Self {
            cluster: place.cluster.clone(),
            path: item.rule.batch.as_ref()?.item.0.clone(),
            authority: None,
            set: Headers::new(),
            is_stated: true,
            sent,
            untried,
        })
    }

    /// The request to send for an item, and what to remember until it is answered.
    pub fn call(
        &self,
        fetch: Box<Fetch>,
        course: Option<Course>,
        is_on_trial: bool,
    ) -> (Headers, Call) {
        let Request { rule, key, headers, .. } = &fetch.request;
        let path = split_target(headers.get(":path").unwrap_or_default()).0;
        let id = rule.batch.as_ref().and_then(|batch| batch.item.0.id_in(path)).unwrap_or_default();
        let rewrite = Rewrite {
            authority: self.authority.clone(),
            path: Some(self.path.fill(id)).filter(|rewritten| rewritten != path),
            query: None,
            edits: course.as_ref().and_then(|course| course.edits),
        };
        let plain = replay::get_with(headers, self.sent.iter());
        let mut outbound = replay::apply(plain, &rewrite, &self.set);
        outbound.extend(
            fetch.held.iter().flat_map(|held| conditional::validators(&held.entry.response)),
        );
        if rule.replicas.is_some() {
            outbound.set(SHARD_HEADER, replica::shard(&key.url, None));
        }
        let rewrite = (!self.is_stated).then_some(rewrite);
        let (sent, untried) = (self.sent.clone(), self.untried.clone());
        let outfit = course.as_ref().and_then(|course| course.outfit.clone());
        (outbound, Call { fetch, sent, untried, rewrite, course, outfit, is_on_trial })
    }
}

impl Call {
    /// Whether a real request, with all of the caller's headers, might have got another answer.
    pub fn may_depend_on_untried(&self, answer: &Headers) -> bool {
        let is_refusal = matches!(answer.status(), Some(400 | 401 | 403 | 406));
        is_refusal && !self.untried.is_empty()
            || answer.list("vary").any(|name| self.untried.contains(name.to_ascii_lowercase()))
    }
}
