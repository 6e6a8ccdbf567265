//! One request of the soak, and the check of its answer.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use fastrand::Rng;
use hotcache_kit::{Client, Request, Response};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::world::{GRACE, LIFETIME, Section, Stamp, World};

/// Far beyond the route's time-out and the cache's own deadlines.
const HUNG_AFTER: Duration = Duration::from_secs(30);
/// Faults are shown up to this many, and counted beyond.
const FAULTS_SHOWN: usize = 20;

#[derive(Debug)]
pub struct Call {
    section: Section,
    /// More than one makes a batch.
    ids: BTreeSet<usize>,
    caller: Option<String>,
    /// Asks for the stamp alone.
    projected: bool,
    bound: Option<Duration>,
    hang_up_after: Option<Duration>,
}

pub enum Outcome {
    Right {
        hit: bool,
    },
    HungUp,
    /// A 5xx, which the origin's faults make fair.
    Failed,
    /// A broken connection, likewise.
    Broken,
    Fault(Error),
}

#[derive(Deserialize)]
struct Document {
    stamp: Stamp,
}

#[derive(Deserialize)]
struct Batch<'a> {
    #[serde(borrow)]
    results: BTreeMap<usize, &'a RawValue>,
    errors: BTreeMap<usize, ItemError>,
}

#[derive(Deserialize)]
struct ItemError {
    status: u16,
}

impl Call {
    pub fn random(world: &World, rng: &mut Rng) -> Self {
        let (section, caller) = match rng.u8(..100) {
            0..45 => (Section::Pages, rng.choice(["en", "de", "zh"]).map(String::from)),
            45..80 => (Section::Profiles, None),
            80..96 => (Section::Inbox, Some(format!("user-{}", rng.u8(..8)))),
            _ => (Section::Login, Some(format!("{:x}", rng.u64(..)))),
        };
        let profiles = section == Section::Profiles;
        let count = if profiles && rng.u8(..8) == 0 { rng.usize(2..12) } else { 1 };
        Self {
            section,
            ids: (0..count).map(|_| world.popularity.sample(rng)).collect(),
            caller,
            projected: profiles && rng.bool(),
            bound: (rng.u8(..10) == 0).then(|| Duration::from_millis(500 * rng.u64(..6))),
            hang_up_after: (rng.u8(..50) == 0).then(|| Duration::from_millis(rng.u64(..20))),
        }
    }

    pub async fn make(&self, world: &World, client: &Client, addr: SocketAddr) -> Outcome {
        if let Some(patience) = self.hang_up_after {
            let request = self.with_headers(Request::to(addr, "GET", &self.target()));
            timeout(patience, request.try_send()).await.ok();
            return Outcome::HungUp;
        }
        let limits = Limits {
            asked_since: world.now().saturating_sub(self.bound.unwrap_or(LIFETIME + GRACE)),
            versions: self.ids.iter().map(|&id| (id, world.oldest_allowed_version(id))).collect(),
        };
        let request = self.with_headers(client.get(&self.target()));
        match timeout(HUNG_AFTER, request.try_send()).await {
            Err(_) => Outcome::Fault(anyhow!("{self:?} hung")),
            Ok(Err(_)) => Outcome::Broken,
            Ok(Ok(response)) if response.status >= 500 => Outcome::Failed,
            Ok(Ok(response)) => match self.check(world, &limits, &response) {
                Ok(()) => Outcome::Right { hit: response.is_hit() },
                Err(error) => Outcome::Fault(anyhow!("{error:#}\n  {self:?}\n  {response:?}")),
            },
        }
    }

    fn target(&self) -> String {
        let ids: Vec<_> = self.ids.iter().map(usize::to_string).collect();
        let (path, ids) = (self.section.path(), ids.join(","));
        match (self.ids.len() > 1, self.projected) {
            (false, false) => format!("{path}/{ids}"),
            (false, true) => format!("{path}/{ids}?fields=stamp"),
            (true, false) => format!("{path}?ids={ids}"),
            (true, true) => format!("{path}?ids={ids}&fields=stamp"),
        }
    }

    fn with_headers(&self, mut request: Request) -> Request {
        if let Some((name, caller)) = self.section.caller_header().zip(self.caller.as_ref()) {
            request = request.header(name, caller);
        }
        match self.bound {
            Some(bound) => request.bound(&format!("{}ms", bound.as_millis())),
            None => request,
        }
    }

    fn check(&self, world: &World, limits: &Limits, response: &Response) -> Result<()> {
        ensure!(response.status == 200, "the origin never sends this status");
        let cookie = response.header("set-cookie").and_then(|value| value.strip_prefix("visitor="));
        let own_cookie = self.caller.as_deref().filter(|_| self.section == Section::Login);
        ensure!(cookie == own_cookie, "the cookie is not this caller's");
        if let [id] = Vec::from_iter(&self.ids)[..] {
            return self.check_document(world, limits, *id, &response.body);
        }
        let Batch { results, errors } = serde_json::from_slice(&response.body)?;
        ensure!(results.len() + errors.len() == self.ids.len(), "the batch has other ids");
        for id in &self.ids {
            match (results.get(id), errors.get(id)) {
                (Some(item), None) => {
                    self.check_document(world, limits, *id, item.get().as_bytes())?
                }
                (None, Some(error)) if error.status >= 500 => {}
                _ => bail!("{id} has neither a document nor an error of the origin"),
            }
        }
        Ok(())
    }

    fn check_document(&self, world: &World, limits: &Limits, id: usize, body: &[u8]) -> Result<()> {
        let Document { stamp } = serde_json::from_slice(body).context("the body is damaged")?;
        let intact = match self.projected {
            true => body == format!(r#"{{"stamp":{}}}"#, serde_json::to_string(&stamp)?).as_bytes(),
            false => body == world.body(&stamp)?,
        };
        ensure!(intact, "the origin never sent this body");
        ensure!((stamp.section, stamp.id) == (self.section, id), "another URL's answer: {stamp:?}");
        ensure!(stamp.caller == self.caller, "another caller's answer: {stamp:?}");
        let excess = limits.asked_since.saturating_sub(stamp.asked_at);
        ensure!(excess.is_zero(), "too old by {excess:?}: {stamp:?}");
        let least = limits.versions[&id];
        ensure!(stamp.version >= least, "versions below {least} were purged: {stamp:?}");
        Ok(())
    }
}

/// What an answer must be newer than, fixed just before its request is sent.
struct Limits {
    asked_since: Duration,
    versions: BTreeMap<usize, u64>,
}

#[derive(Default)]
pub struct Tally {
    right: usize,
    hits: usize,
    hung_up: usize,
    failed: usize,
    faults: usize,
}

impl Tally {
    /// Fails if the outcome leaves its connection unfit for another request.
    pub fn record(&mut self, outcome: Outcome) -> Result<()> {
        match &outcome {
            Outcome::Right { hit } => {
                self.right += 1;
                self.hits += usize::from(*hit);
            }
            Outcome::HungUp => self.hung_up += 1,
            Outcome::Failed | Outcome::Broken => self.failed += 1,
            Outcome::Fault(fault) => {
                self.faults += 1;
                if self.faults <= FAULTS_SHOWN {
                    println!("fault: {fault}");
                }
            }
        }
        ensure!(!matches!(outcome, Outcome::Broken | Outcome::Fault(_)), "the connection is spent");
        Ok(())
    }

    pub fn verdict(&self) -> Result<()> {
        ensure!(self.faults == 0, "{} answers were wrong or never came", self.faults);
        // A proxy that cached nothing, or failed everything, would give no wrong answer either.
        ensure!(self.hits > self.right / 10, "too few answers were hits");
        ensure!(
            self.failed < self.right / 4,
            "more requests failed than the origin's faults explain"
        );
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { right, hits, hung_up, failed, faults } = self;
        write!(f, "{right} right ({hits} hits), {failed} failed with the origin, ")?;
        write!(f, "{hung_up} hung up, {faults} wrong or hung")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_refuses_damaged_foreign_old_and_purged_answers() {
        let world = World::new();
        let second = Duration::from_secs(1);
        let call = Call {
            section: Section::Inbox,
            ids: [7].into(),
            caller: Some("ann".into()),
            projected: false,
            bound: None,
            hang_up_after: None,
        };
        let limits = Limits { asked_since: second, versions: [(7, 2)].into() };
        let stamp = || Stamp {
            section: Section::Inbox,
            id: 7,
            caller: Some("ann".into()),
            version: 2,
            asked_at: second,
        };
        let body = |stamp| String::from_utf8(world.body(&stamp).unwrap().into()).unwrap();
        let passes =
            |body: String| call.check_document(&world, &limits, 7, body.as_bytes()).is_ok();

        assert!(passes(body(stamp())));
        assert!(!passes(body(stamp()).replace("EUR", "USD")));
        assert!(!passes(body(Stamp { id: 8, ..stamp() })));
        assert!(!passes(body(Stamp { caller: Some("bob".into()), ..stamp() })));
        assert!(!passes(body(Stamp { asked_at: second / 2, ..stamp() })));
        assert!(!passes(body(Stamp { version: 1, ..stamp() })));
    }
}
