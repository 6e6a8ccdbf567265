//! A gateway's copy of one namespace's purge stream. With it, neither a lookup nor a waiting proxy
//! costs the stream's shard anything.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::ensure;
use hotcache::tier::{Changes, Position, Record};
use redis::RedisResult;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout};

use super::Store;
use super::marks::{Marks, Verdict};
use super::stream::Entry;

/// Proxies that are further behind are served from Redis.
const RECENT_ENTRIES: usize = 256;
/// Keeps a proxy's worker from spending long on one reply.
const PURGES_PER_REPLY: usize = 1024;
/// Further behind than this, a gateway sends proxies to another.
const MAX_LAG: Duration = Duration::from_secs(2);

pub struct Mirror {
    store: Store,
    /// Receivers are woken when the head moves.
    state: watch::Sender<State>,
    syncing: Mutex<()>,
}

struct State {
    head: Position,
    marks: Marks,
    recent: VecDeque<Entry>,
    /// Nothing that was in the stream at this time is missing here.
    complete_at: Instant,
}

impl State {
    async fn load(store: &Store) -> RedisResult<Self> {
        let complete_at = Instant::now();
        let (head, marks) = store.read_marks().await?;
        Ok(Self { head, marks, recent: VecDeque::new(), complete_at })
    }

    fn push(&mut self, entry: Entry) {
        entry.purges.iter().for_each(|purge| self.marks.add(purge, entry.position));
        self.head = entry.position;
        if self.recent.len() == RECENT_ENTRIES {
            self.recent.pop_front();
        }
        self.recent.push_back(entry);
    }

    /// `None` if `after` is not among the recent entries.
    fn changes(&self, after: Position, arrived: Instant) -> Option<Changes> {
        let first = match self.recent.binary_search_by_key(&after, |entry| entry.after) {
            Ok(first) => first,
            Err(_) if after == self.head => self.recent.len(),
            Err(_) => return None,
        };
        let behind = arrived.duration_since(self.complete_at);
        Some(gather(after, self.recent.range(first..), self.head, behind))
    }
}

impl Mirror {
    pub async fn open(store: Store) -> RedisResult<Self> {
        let state = watch::Sender::new(State::load(&store).await?);
        Ok(Self { store, state, syncing: Mutex::new(()) })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn head(&self) -> Position {
        self.state.borrow().head
    }

    /// How long ago this copy was last known to be complete.
    pub fn lag(&self) -> Duration {
        self.state.borrow().complete_at.elapsed()
    }

    pub(super) fn verdict(&self, record: &Record) -> Verdict {
        self.state.borrow().marks.verdict(record)
    }

    /// Returns once every purge up to `position` is known; with `None`, every purge so far.
    pub async fn reach(&self, position: Option<Position>) -> RedisResult<()> {
        let asked = Instant::now();
        let is_reached = || {
            let state = self.state.borrow();
            state.complete_at > asked || position.is_some_and(|position| position <= state.head)
        };
        while !is_reached() {
            let _turn = self.syncing.lock().await;
            if !is_reached() {
                self.read_on().await?;
            }
        }
        Ok(())
    }

    async fn read_on(&self) -> RedisResult<()> {
        let asked = Instant::now();
        let page = self.store.page_after(self.head()).await?;
        let Some(entries) = page.entries else {
            self.state.send_replace(State::load(&self.store).await?);
            return Ok(());
        };
        self.state.send_if_modified(|state| {
            let has_moved = !entries.is_empty();
            entries.into_iter().for_each(|entry| state.push(entry));
            state.marks.raise_floor(page.floor);
            if state.head == page.head {
                state.complete_at = asked;
            }
            has_moved
        });
        Ok(())
    }

    /// The purges that follow `after`, as soon as there is one or `wait` is over.
    pub async fn watch(&self, after: Option<Position>, wait: Duration) -> anyhow::Result<Changes> {
        let arrived = Instant::now();
        self.reach(after).await?;
        let gap = |position| Changes { position, purges: None, behind: Some(Duration::ZERO) };
        let Some(after) = after else { return Ok(gap(self.head())) };

        timeout(wait, self.state.subscribe().wait_for(|state| state.head != after)).await.ok();
        ensure!(self.lag() < MAX_LAG, "this gateway is cut off from the purge stream");
        if let Some(changes) = self.state.borrow().changes(after, arrived) {
            return Ok(changes);
        }
        let page = self.store.page_after(after).await?;
        Ok(match page.entries {
            Some(entries) => gather(after, entries.iter(), page.head, Duration::ZERO),
            None => gap(page.head),
        })
    }
}

fn gather<'a>(
    after: Position,
    entries: impl Iterator<Item = &'a Entry>,
    head: Position,
    behind: Duration,
) -> Changes {
    let (mut position, mut purges) = (after, Vec::new());
    for entry in entries {
        if purges.len() >= PURGES_PER_REPLY {
            break;
        }
        position = entry.position;
        purges.extend_from_slice(&entry.purges);
    }
    Changes { position, purges: Some(purges), behind: (position == head).then_some(behind) }
}
