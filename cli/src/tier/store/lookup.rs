//! Reading a key, and deciding who in the fleet fetches it when that is not enough.

use std::time::Duration;

use bytes::Bytes;
use hotcache::tier::{Answer, Bid, Held, MAX_WAIT, Next, Position, Record, Ticket, Want};
use hotcache::url::Url;
use redis::RedisResult;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::connection::{Via, is_full};
use super::keys::variant_name;
use super::marks::Verdict;
use super::{Mirror, Store, micros};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// What `read` in `entry.lua` returns.
type Row = (
    u64,
    Option<u64>,
    bool,
    Option<u64>,
    Option<Bytes>,
    Option<u64>,
    Option<u64>,
    Option<String>,
    Option<Bytes>,
);

/// One URL's state at one moment.
pub(super) struct Reading {
    /// Before Redis was asked, so an age worked out from it errs on the old side.
    pub started: Instant,
    pub revision: u64,
    pub found: Option<Found>,
    clock: u64,
    min_version: Option<u64>,
    vary: Option<Bytes>,
    corrupt: bool,
    via: Via,
}

pub(super) struct Found {
    pub record: Record,
    pub held_for: Duration,
    pub parts: Option<String>,
    soft_purged: bool,
}

/// One key's lookup.
struct Search<'a> {
    store: &'a Store,
    mirror: &'a Mirror,
    want: &'a Want,
    arrived: Instant,
    timeout: Duration,
}

impl Mirror {
    /// Answers within `timeout`, plus up to `wait` while another proxy holds the lease.
    pub async fn lookup(
        &self,
        want: &Want,
        arrived: Instant,
        timeout: Duration,
        wait: Duration,
    ) -> Answer {
        let search = Search { store: self.store(), mirror: self, want, arrived, timeout };
        let (mut pause, mut deadline) = (FIRST_PAUSE, arrived + timeout);
        loop {
            let answer = timeout_at(deadline, search.attempt()).await.ok().and_then(Result::ok);
            let answer =
                answer.unwrap_or(Answer { held: None, next: Next::Failed, corrupt: false });
            if answer.next != Next::Wait || arrived.elapsed() + pause > wait {
                return answer;
            }
            sleep(pause).await;
            (pause, deadline) = ((pause * 2).min(LONGEST_PAUSE), Instant::now() + timeout);
        }
    }
}

impl Search<'_> {
    async fn attempt(&self) -> RedisResult<Answer> {
        let (store, want) = (self.store, self.want);
        let copy = want.copy.and_then(|copy| store.entry_key(&want.url).copy_slot(copy));
        if let Some(slot) = copy
            && let Ok(Ok(Some(reading))) =
                timeout(self.timeout / 3, store.read_copy(want, slot)).await
            && let (held, true) = self.judge(&reading)
        {
            return Ok(Answer { held, next: Next::Serve, corrupt: false });
        }
        loop {
            let position = self.mirror.head();
            let reading = self.read().await?;
            let (held, is_enough) = self.judge(&reading);
            let corrupt = reading.corrupt;
            let next = if is_enough {
                if let Some(slot) = copy.filter(|_| reading.via == Via::Primary) {
                    let (store, url) = (store.clone(), want.url.clone());
                    tokio::spawn(async move { store.make_copy(&url, slot, reading).await });
                }
                Next::Serve
            } else if let Some(vary) = reading.vary.clone().filter(|vary| *vary != want.vary) {
                Next::Vary(vary)
            } else if reading.via == Via::Replica {
                // Without its primary there is no lease and no write-back, so this is no true miss.
                Next::Failed
            } else {
                let Some(next) = self.claim(&reading, position).await? else { continue };
                next
            };
            return Ok(Answer { held, next, corrupt });
        }
    }

    /// From the primary, or from a replica once the primary has failed or used half its time.
    async fn read(&self) -> RedisResult<Reading> {
        let from = |via| self.store.read(self.want, via);
        let mut primary = std::pin::pin!(from(Via::Primary));
        match timeout(self.timeout / 2, &mut primary).await {
            Ok(Ok(reading)) => Ok(reading),
            Ok(Err(_)) => from(Via::Replica).await,
            Err(_) => tokio::select! {
                reading = &mut primary => reading,
                Some(reading) = async { from(Via::Replica).await.ok().filter(|it| self.judge(it).1) } => Ok(reading),
            },
        }
    }

    /// What may be shown of a reading, and whether that settles the lookup.
    fn judge(&self, reading: &Reading) -> (Option<Held>, bool) {
        let Some(Found { record, held_for, soft_purged, .. }) = &reading.found else {
            return (None, false);
        };
        let soft_purged = match self.mirror.verdict(record) {
            Verdict::Purged => return (None, false),
            Verdict::SoftPurged => true,
            Verdict::Untouched => *soft_purged,
        };
        // As of the call's arrival, to which the filter can add the time since it sent the call.
        let waited = reading.started.duration_since(self.arrived);
        let age = held_for.saturating_sub(waited).saturating_add(record.initial_age);

        let is_enough = !soft_purged
            && age < record.fresh_for
            && self.want.max_age.is_none_or(|max_age| age < max_age);
        (Some(Held { record: record.clone(), age, soft_purged }), is_enough)
    }

    /// `None` if the key has been written since `reading`.
    async fn claim(&self, reading: &Reading, position: Position) -> RedisResult<Option<Next>> {
        let Reading { clock, min_version, revision, .. } = *reading;
        let fetch = |lease| Some(Next::Fetch(Ticket { clock, position, min_version, lease }));
        let Some(Bid { mut lease, span }) = self.want.lease else { return Ok(fetch(None)) };
        if reading.vary.is_some() {
            lease.variant = self.want.variant;
        }
        let args = (
            "lease",
            variant_name(Some(lease.variant)),
            lease.holder,
            micros(span.min(MAX_WAIT)),
            revision,
        );
        let key = self.store.entry_key(&self.want.url);
        let outcome: String = match self.store.on_entry(Via::Primary, key, args).await {
            // A full Redis grants no lease, but the miss is true all the same.
            Err(error) if is_full(&error) => return Ok(fetch(None)),
            outcome => outcome?,
        };
        Ok(match outcome.as_str() {
            "changed" => None,
            "busy" => Some(Next::Wait),
            "granted" => fetch(Some(lease)),
            _ => fetch(None),
        })
    }
}

impl Store {
    /// The time on the clock of `url`'s shard, to date a fetch that is about to begin.
    pub async fn clock(&self, url: &Url) -> RedisResult<u64> {
        let time = self.redis.send(Via::Primary, self.entry_key(url).slot, redis::cmd("TIME"));
        time.await.map(|(seconds, micros): (u64, u64)| seconds * 1_000_000 + micros)
    }

    async fn read(&self, want: &Want, via: Via) -> RedisResult<Reading> {
        let args = ("read", variant_name(Some(want.variant)), want.takes_pushed);
        let started = Instant::now();
        let row = self.on_entry(via, self.entry_key(&want.url), args).await?;
        self.complete(row, want, via, started).await
    }

    /// Fetches a row's parts, if it has any, and opens its record.
    pub(super) async fn complete(
        &self,
        row: Row,
        want: &Want,
        via: Via,
        started: Instant,
    ) -> RedisResult<Reading> {
        let (clock, min_version, is_pushed, revision, vary, soft, asked, parts, sealed) = row;
        let sealed = match &parts {
            Some(parts) => self.read_parts(parts, via).await?.map(Bytes::from),
            None => sealed,
        };
        let variant = (!is_pushed).then_some(want.variant);
        let is_right = |record: &Record| {
            record.url == want.url && record.variant == variant && record.is_well_formed()
        };
        let opened =
            sealed.map(|sealed| Record::open(&sealed, &self.namespace).ok().filter(is_right));
        let corrupt = matches!(opened, Some(None));
        let found = opened.flatten().zip(asked).map(|(record, asked)| Found {
            record,
            held_for: Duration::from_micros(clock.saturating_sub(asked)),
            parts,
            soft_purged: soft >= Some(asked),
        });
        let found =
            found.filter(|found| found.held_for < found.record.keep_for.min(Record::MAX_KEEP));
        Ok(Reading {
            started,
            revision: revision.unwrap_or(0),
            found,
            clock,
            min_version,
            vary,
            corrupt,
            via,
        })
    }
}
