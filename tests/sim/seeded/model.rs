//! What each client may be told. It knows only what clients and the origin have seen.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use hotcache::engine::StreamId;
use hotcache::message::{Headers, Response};

use super::origin::{Origin, Statement};
use super::scenario::{Caller, Document, LONGEST_USE, Reach, Step};
use crate::fake::{Fields, admin, get, request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    HardPurgeIsFinal,
    SoftPurgeShows,
    VersionsOnlyRise,
    StalenessIsBounded,
    ResponseIsTheCallersOwn,
    ResponseIsIntact,
    EveryRequestIsAnswered,
    BudgetHolds,
    LedgerIsTrue,
}

#[derive(Debug)]
pub struct Broken {
    pub promise: Promise,
    pub evidence: String,
}

impl Promise {
    pub fn holds_if(self, holds: bool, evidence: impl Fn() -> String) -> Result<(), Broken> {
        if holds { Ok(()) } else { Err(Broken { promise: self, evidence: evidence() }) }
    }
}

/// How often each kind of thing happened.
pub type Tally = BTreeMap<&'static str, u64>;

/// What the cache has acknowledged about a document.
#[derive(Clone, Copy, Debug, Default)]
struct Floor {
    /// When the latest purge of each strength was sent.
    hard_purge: Duration,
    soft_purge: Duration,
    version: u64,
}

/// A request that awaits its answer.
#[derive(Debug)]
pub struct Pending {
    pub worker: usize,
    pub sent_at: Duration,
    document: Document,
    step: Step,
    /// As they stood when it was sent.
    version: u64,
    floor: Floor,
    /// The statement that it pushes.
    pushed: Option<usize>,
}

#[derive(Default)]
pub struct Model {
    floors: BTreeMap<Document, Floor>,
    pub pending: BTreeMap<StreamId, Pending>,
}

impl Model {
    pub fn raise_version(&mut self, document: Document, version: u64) {
        let floor = self.floors.entry(document).or_default();
        floor.version = floor.version.max(version);
    }

    /// The request that `step` makes, if any.
    pub fn begin(
        &mut self,
        (worker, stream): (usize, StreamId),
        (document, step): (Document, Step),
        origin: &mut Origin,
        now: Duration,
    ) -> Option<(Headers, Bytes)> {
        let version = match step {
            Step::Read { .. } => origin.version(document),
            _ => origin.change(document),
        };
        let (path, mut body, mut pushed) = (document.path(), Bytes::new(), None);
        let purge = |query: String| admin("POST", &format!("/purge?{query}"), &[]);
        let headers = match step {
            Step::Change => return None,
            Step::Read { caller, bound, is_conditional } => {
                let mut headers = get(&path, &[]);
                caller.introduce(&mut headers);
                headers
                    .extend(bound.map(|b| ("x-staleness-bound", format!("{}ms", b.as_millis()))));
                let known = Statement { document, version, caller: Some(caller), at: now };
                headers.extend(is_conditional.then(|| ("if-none-match", known.etag())));
                headers
            }
            Step::Post => request("POST", &path, &[]),
            Step::Purge { reach, is_soft } => purge(match reach {
                Reach::Url => format!("soft={is_soft}&url=http://app{path}"),
                Reach::Directory => {
                    format!("soft={is_soft}&prefix=http://app{}", document.directory())
                }
                Reach::Tag => format!("soft={is_soft}&tag={}", document.tag()),
                Reach::All => format!("soft={is_soft}&all=true"),
            }),
            Step::Tombstone => purge(format!("url=http://app{path}&version={version}")),
            Step::Push => {
                pushed = Some(origin.statements.len());
                // It takes effect at some moment up to its acknowledgement.
                let stated =
                    origin.state(Statement { document, version, caller: None, at: Duration::MAX });
                let mut headers = admin("PUT", &format!("/entry?url=http://app{path}"), &[]);
                for (name, value) in stated.headers.iter().filter(|f| f.0 != b"content-length") {
                    headers.push([b"x-hotcache-header-", name].concat(), value);
                }
                body = stated.body;
                headers
            }
        };
        let floor = self.floors.get(&document).copied().unwrap_or_default();
        let pending = Pending { worker, sent_at: now, document, step, version, floor, pushed };
        self.pending.insert(stream, pending);
        Some((headers, body))
    }

    pub fn finish(
        &mut self,
        stream: StreamId,
        answer: &Response,
        origin: &mut Origin,
        now: Duration,
    ) -> Result<(), Broken> {
        let pending = self.pending.remove(&stream).expect("a request is answered once");
        let evidence = || format!("{pending:?} got {} {:?}", answer.status, answer.headers);
        // A callback ends after the last job that preempted it, though the clock reads the same.
        let acknowledged_at = now + Duration::from_nanos(1);
        pending
            .pushed
            .into_iter()
            .for_each(|number| origin.statements[number].at = acknowledged_at);
        match (pending.step, answer.status) {
            (Step::Read { caller, bound, .. }, 200 | 304) => {
                return judge(&pending, caller, bound, answer, origin);
            }
            (Step::Read { .. }, 502 | 503) | (Step::Push, 409 | 507) => {}
            (Step::Post, 204) => self.note_purge(&pending, Reach::Url, false),
            (Step::Purge { reach, is_soft }, 200) => self.note_purge(&pending, reach, is_soft),
            (Step::Tombstone | Step::Push, 200) => {
                self.raise_version(pending.document, pending.version)
            }
            _ => return Promise::ResponseIsIntact.holds_if(false, evidence),
        }
        Ok(())
    }

    fn note_purge(&mut self, purge: &Pending, reach: Reach, is_soft: bool) {
        let is_reached = |other: &Document| match reach {
            Reach::Url => *other == purge.document,
            Reach::Directory => other.section == purge.document.section,
            Reach::Tag => other.tag() == purge.document.tag(),
            Reach::All => true,
        };
        for document in Document::all().filter(is_reached) {
            let floor = self.floors.entry(document).or_default();
            let latest = if is_soft { &mut floor.soft_purge } else { &mut floor.hard_purge };
            *latest = purge.sent_at.max(*latest);
        }
    }
}

fn judge(
    read: &Pending,
    caller: Caller,
    bound: Option<Duration>,
    answer: &Response,
    origin: &Origin,
) -> Result<(), Broken> {
    let statement = origin.statements[answer.field("x-statement").parse::<usize>().unwrap()];
    let evidence = || format!("{read:?} got {statement:?} as {:?}", answer.headers);
    let is_from_store = answer.outcome().contains("ttl=");
    let is_marked_stale = answer.outcome().contains("ttl=-");

    let own = Statement { document: read.document, caller: Some(caller), ..statement };
    let is_own = statement.document == read.document
        && (statement.caller.is_none() || statement.audience() == own.audience())
        && !(is_from_store && answer.headers.contains("set-cookie"));
    Promise::ResponseIsTheCallersOwn.holds_if(is_own, evidence)?;

    let is_intact = match answer.status {
        304 => {
            let asked = matches!(read.step, Step::Read { is_conditional: true, .. });
            asked && statement.version == read.version && answer.body.is_empty()
        }
        _ => answer.body == origin.body(&statement),
    };
    // A reply in place of an empty error passes no filter, so a new worker cannot repair it.
    let is_dressed_once =
        answer.headers.all("x-route").count() <= 1 || answer.outcome().contains("fwd-status=503");
    Promise::ResponseIsIntact.holds_if(is_intact && is_dressed_once, evidence)?;

    Promise::HardPurgeIsFinal.holds_if(statement.at > read.floor.hard_purge, evidence)?;
    Promise::SoftPurgeShows
        .holds_if(statement.at > read.floor.soft_purge || is_marked_stale, evidence)?;
    // A lagging replica's answer may go to the caller who fetched it, but no further.
    let is_current = statement.version >= read.floor.version;
    Promise::VersionsOnlyRise.holds_if(is_current || !is_from_store, evidence)?;
    let age = read.sent_at.saturating_sub(statement.at);
    Promise::StalenessIsBounded.holds_if(age <= bound.unwrap_or(LONGEST_USE), evidence)
}
