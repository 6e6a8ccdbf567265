use std::time::Duration;

use hotcache::config::Config;
use hotcache::hot::board::{Board, Report, TOP};
use hotcache::hot::replica::{choose, shard};
use hotcache::hot::tally::Tally;
use hotcache::url::Url;

use crate::{at_millis, test};

const WINDOW_MILLIS: u64 = 200;

/// One worker and the board.
struct Watch {
    config: Config,
    tally: Tally,
    board: Board,
    windows: u64,
}

fn url(id: u64) -> Url {
    Url::new(b"app", format!("/{id}").as_bytes())
}

impl Watch {
    fn new() -> Self {
        let config = Config::parse(b"rules: [{replicas: {count: 10}}]").unwrap();
        Self { tally: Tally::new(&config), board: Board::default(), windows: 0, config }
    }

    /// Four seconds in which key 0 is asked for at `rate`, among keys that are asked for once.
    fn run(&mut self, rate: u64, cold_rate: u64) {
        let mut rng = fastrand::Rng::with_seed(self.windows);
        for _ in 0..20 {
            let mut ids = vec![0; (rate * WINDOW_MILLIS / 1000) as usize];
            ids.extend((0..cold_rate * WINDOW_MILLIS / 1000).map(|_| rng.u64(1..)));
            rng.shuffle(&mut ids);
            ids.into_iter().for_each(|id| self.tally.note_request(0, id, &url(id)));
            self.report();
        }
    }

    fn report(&mut self) {
        self.windows += 1;
        let window = Duration::from_millis(WINDOW_MILLIS);
        let report = Report { config: &self.config, tally: &self.tally, window, unhealthy: &[] };
        self.board.add(&report, at_millis(self.windows * WINDOW_MILLIS));
        self.tally.start_window();
    }

    fn spread(&self) -> Vec<u64> {
        self.board.keys.iter().filter(|key| key.is_spread).map(|key| key.id).collect()
    }
}

#[test]
fn a_hot_key_is_found_in_a_crowd_at_its_true_rate() {
    let mut watch = Watch::new();
    watch.run(500, 10_000);
    assert_eq!(watch.spread(), [0]);
    assert!((475.0..525.0).contains(&watch.board.keys[0].rate), "{:?}", watch.board.keys[0]);
}

#[test]
fn a_key_needs_both_the_rate_and_the_share() {
    for (rate, cold_rate) in [(45, 0), (100, 20_000)] {
        let mut watch = Watch::new();
        watch.run(rate, cold_rate);
        assert_eq!(watch.spread(), [0; 0], "{rate} among {cold_rate}");
    }
}

#[test]
fn a_spread_key_stays_so_until_it_is_well_below_the_threshold() {
    let mut watch = Watch::new();
    for (rate, is_spread) in [(60, true), (30, true), (20, false), (30, false)] {
        watch.run(rate, 0);
        assert_eq!(watch.spread() == [0], is_spread, "{rate}");
    }
}

#[test]
fn the_largest_keys_are_kept_across_reports() {
    let mut watch = Watch::new();
    for id in (0..100).map(|step| step * 37 % 100) {
        watch.tally.note_size("rule0", id, &url(id), id);
        if id % 25 == 0 {
            watch.report();
        }
    }
    watch.report();
    assert!(watch.board.largest.keys().copied().eq(100 - TOP as u64..100));
}

#[test]
fn users_spread_evenly_and_each_keeps_its_replica() {
    let (config, mut rng) = (Watch::new().config, fastrand::Rng::with_seed(0));
    let settings = config.rules[0].replicas.as_ref().unwrap();
    let mut users = [0; 10];
    for user in 0..10_000 {
        let mut replica = || choose(settings, Some(user.to_string().as_bytes()), &mut rng);
        let first = replica();
        assert_eq!(replica(), first);
        users[usize::from(first)] += 1;
    }
    assert!(users.iter().all(|count| (900..1100).contains(count)), "{users:?}");
}

/// Proxies of different releases must send a key to the same host.
#[test]
fn shards_and_replicas_are_the_same_in_every_release() {
    let (config, mut rng) = (Watch::new().config, fastrand::Rng::with_seed(0));
    let settings = config.rules[0].replicas.as_ref().unwrap();
    let replicas = [b"ann", b"bob", b"cat"].map(|user| choose(settings, Some(user), &mut rng));
    assert_eq!((shard(&url(0), None), replicas), ("fce3ca41174edecd".into(), [8, 7, 8]));
    assert_eq!(shard(&url(0), Some(3)), "fce3ca41174edecd:3");
}
