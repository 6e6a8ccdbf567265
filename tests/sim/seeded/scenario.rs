//! What a seed decides in advance: the setting, and who does what when.

use std::time::Duration;

use fastrand::Rng;

use crate::fake::Route;

pub const MEMORY: usize = 1 << 20;
pub const FETCH_TIMEOUT: Duration = Duration::from_secs(4);
/// No config and no response lets an entry answer beyond this age, unless a caller asks.
pub const LONGEST_USE: Duration = Duration::from_millis(1500);
const STEPS: usize = 100;
const DOCUMENTS_IN_A_SECTION: u8 = 6;

/// Each has a rule of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    /// The same for everyone.
    Shared,
    /// Read from replicas that lag, and pushed by its writer.
    Versioned,
    /// Private to each user, and cached for each.
    Inbox,
    /// Personal to a caller with credentials, though the origin does not say so.
    Open,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Document {
    pub section: Section,
    pub number: u8,
}

impl Document {
    const SECTIONS: [Section; 4] =
        [Section::Shared, Section::Versioned, Section::Inbox, Section::Open];

    pub fn all() -> impl Iterator<Item = Self> {
        let numbered =
            |section| (0..DOCUMENTS_IN_A_SECTION).map(move |number| Self { section, number });
        Self::SECTIONS.into_iter().flat_map(numbered)
    }

    pub fn directory(self) -> &'static str {
        ["/shared/", "/versioned/", "/inbox/", "/open/"][self.section as usize]
    }

    pub fn path(self) -> String {
        format!("{}{}", self.directory(), self.number)
    }

    pub fn tag(self) -> u8 {
        self.number % 2
    }

    pub fn varies_by_language(self) -> bool {
        self.number % 3 == 1
    }

    pub fn has_etag(self) -> bool {
        self.number % 3 != 2
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub user: Option<u8>,
    pub language: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Url,
    Directory,
    Tag,
    All,
}

/// Every step but a read follows a change to its document.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Read {
        caller: Caller,
        bound: Option<Duration>,
        is_conditional: bool,
    },
    /// The cache is not told.
    Change,
    /// An unsafe request through the proxy.
    Post,
    Purge {
        reach: Reach,
        is_soft: bool,
    },
    Tombstone,
    Push,
}

#[derive(Clone, Copy, Debug)]
pub enum Plan {
    Request(Document, Step),
    KillWorker,
    PushConfig,
}

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub workers: usize,
    pub route: Route,
    pub largest_body: usize,
    /// In a thousand.
    pub failure_rate: u32,
    pub preemption_rate: u32,
    pub longest_latency: Duration,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.u8(..choices.len() as u8) as usize]
}

impl Setting {
    pub fn draw(rng: &mut Rng) -> Self {
        Self {
            workers: pick(rng, &[2, 3, 4]),
            route: Route { rewrites: rng.bool(), adds_header: rng.bool() },
            largest_body: pick(rng, &[100, 100, 48 << 10, 48 << 10, 200 << 10]),
            failure_rate: pick(rng, &[0, 50, 400]),
            preemption_rate: pick(rng, &[20, 150, 400]),
            longest_latency: Duration::from_millis(pick(rng, &[2, 30, 200])),
        }
    }

    /// Lifetimes differ from one config to the next, but no key does.
    pub fn config(&self, rng: &mut Rng) -> String {
        let mut times = || {
            let [ttl, stale, on_error] =
                [[40, 500], [0, 500], [0, 500]].map(|choices| pick(rng, &choices));
            let refresh = pick(rng, &["background", "background", "inline"]);
            format!(
                "default_ttl: {ttl}ms, stale_while_revalidate: {stale}ms, \
                 stale_if_error: {on_error}ms, refresh: {refresh}"
            )
        };
        let [shared, versioned, inbox] = [times(), times(), times()];
        let own_memory = if self.largest_body > 64 << 10 { "" } else { ", memory: 64KiB" };
        format!(
            "memory: {MEMORY}B
max_object_size: 256KiB
fetch_timeout: {FETCH_TIMEOUT:?}
rules:
- {{match: {{path_prefix: /shared/}}, audience: everyone, {shared}}}
- {{name: versioned, match: {{path_prefix: /versioned/}}, audience: everyone,
   version_header: x-version, {versioned}{own_memory}}}
- {{name: inbox, match: {{path_prefix: /inbox/}}, audience: user,
   identity: [{{header: authorization}}], {inbox}{own_memory}}}
- {{match: {{path_prefix: /open/}}}}"
        )
    }
}

/// Plans come in bursts on a few documents, since races need company.
pub fn plans(rng: &mut Rng) -> Vec<(Duration, Plan)> {
    let focus = pick(rng, &[None, None, Some(Section::Versioned)]);
    let is_in_focus = |document: &Document| focus.is_none_or(|section| document.section == section);
    let documents: Vec<_> = Document::all().filter(is_in_focus).collect();
    // Entries have to outlast purges for memory to fill.
    let calm = pick(rng, &[0, 9]);
    let favourites: Vec<_> = (0..rng.u8(1..16)).map(|_| pick(rng, &documents)).collect();
    let (mut at, mut document) = (Duration::ZERO, favourites[0]);
    let plan = |_| {
        let pause = if rng.u8(..8) == 0 { 200_000 } else { 600 };
        at += Duration::from_micros(rng.u64(..pause));
        if rng.u8(..4) == 0 {
            document = pick(rng, &favourites);
        }
        let plan = match rng.u8(..200) {
            0 => Plan::KillWorker,
            1 => Plan::PushConfig,
            _ => Plan::Request(document, step(rng, document, calm)),
        };
        (at, plan)
    };
    (0..STEPS).map(plan).collect()
}

/// `calm` cuts off the start of the range of steps, which is where the purges are.
fn step(rng: &mut Rng, document: Document, calm: u8) -> Step {
    use Reach::*;
    let is_versioned = document.section == Section::Versioned;
    match rng.u8(calm..100) {
        0..2 => Step::Post,
        2..10 => Step::Purge {
            reach: pick(rng, &[Url, Url, Directory, Tag, Tag, All]),
            is_soft: rng.u8(..3) == 0,
        },
        10..16 => Step::Change,
        16..21 if is_versioned => Step::Tombstone,
        21..29 if is_versioned => Step::Push,
        _ => Step::Read {
            caller: Caller {
                user: pick(rng, &[None, None, Some(1), Some(2)]),
                language: rng.u8(..2),
            },
            bound: (rng.u8(..5) == 0).then(|| Duration::from_millis(pick(rng, &[0, 5, 60, 900]))),
            is_conditional: rng.u8(..8) == 0,
        },
    }
}
