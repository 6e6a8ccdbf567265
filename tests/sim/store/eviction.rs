use std::time::Duration;

use hotcache::message::Response;
use hotcache::store::Table;

use crate::fake::{Fields, Proxy, noise, response};
use crate::test;

const MIB: usize = 1 << 20;

fn object(len: usize) -> Response {
    response(200, &["cache-control: max-age=3600"], noise(len))
}

/// Asks for `count` paths under `directory`, 100 a second, and returns how many were hits.
fn read(proxy: &mut Proxy, directory: &str, count: usize) -> usize {
    let is_hit = |index: &usize| {
        proxy.clock.advance(Duration::from_millis(10));
        if index.is_multiple_of(50) {
            proxy.tick();
        }
        proxy.get(&format!("{directory}{index}"), &[]).is_hit()
    };
    (0..count).filter(is_hit).count()
}

#[test]
fn the_bytes_held_stay_within_the_budget_and_fill_most_of_it() {
    for (len, count) in [(100, 3000), (8 << 10, 400), (100 << 10, 40)] {
        let mut proxy = Proxy::new("memory: 1MiB");
        proxy.origin = object(len);
        for batch in 0..10 {
            read(&mut proxy, &format!("/{batch}/"), count / 10);
            assert!(proxy.memory.bytes() <= MIB, "{len}: {}", proxy.memory.bytes());
        }
        assert!(proxy.memory.bytes() > MIB / 2, "{len}: {}", proxy.memory.bytes());
    }
}

#[test]
fn a_scan_does_not_evict_what_is_often_used() {
    let mut proxy = Proxy::new("memory: 1MiB");
    proxy.origin = object(8 << 10);
    for _ in 0..20 {
        read(&mut proxy, "/popular/", 20);
    }
    // Three times what fits, which would leave nothing to least-recently-used eviction.
    read(&mut proxy, "/scan/", 360);
    assert!(!proxy.holds("/scan/0"));
    let kept = read(&mut proxy, "/popular/", 20);
    assert!(kept >= 18, "{kept} of 20");
}

#[test]
fn the_first_worker_to_serve_keeps_only_its_share_of_hot_copies() {
    const LEN: usize = 8 << 10;
    let mut proxy = Proxy::new("memory: 4MiB");
    proxy.origin = object(LEN);
    // An odd number, so that each path goes to both workers in turn.
    let paths: Vec<_> = (0..601).map(|index| format!("/{index}")).collect();
    for path in &paths {
        proxy.get(path, &[]);
    }
    let filled = proxy.status().entries;
    for path in paths.iter().cycle().take(6 * paths.len()) {
        proxy.holds(path);
    }
    proxy.wait(3);
    let lost = usize::try_from(filled - proxy.status().entries).unwrap() * LEN;
    assert!(lost < 4 * MIB / 13, "copies, which get a sixteenth, displaced {lost} bytes");
}

const WITH_OWN_MEMORY: &str = "memory: 1MiB
rules: [{name: own, match: {path_prefix: /own/}, memory: 256KiB}, {name: rest}]";

#[test]
fn other_rules_cannot_evict_from_a_rules_own_memory() {
    let mut proxy = Proxy::new(WITH_OWN_MEMORY);
    proxy.origin = object(8 << 10);
    read(&mut proxy, "/own/", 25);
    read(&mut proxy, "/rest/", 300);
    assert_eq!(read(&mut proxy, "/own/", 25), 25);
}

#[test]
fn a_rule_cannot_grow_past_its_own_memory() {
    let mut proxy = Proxy::new(WITH_OWN_MEMORY);
    proxy.origin = object(8 << 10);
    read(&mut proxy, "/rest/", 50);
    read(&mut proxy, "/own/", 300);
    assert_eq!(read(&mut proxy, "/rest/", 50), 50);
    let own = proxy.status().rules[0].memory.unwrap();
    assert!((200 << 10..=256 << 10).contains(&own.used), "{own:?}");
}

#[test]
fn a_smaller_budget_applies_to_what_is_held() {
    let mut proxy = Proxy::new("memory: 4MiB");
    proxy.origin = object(32 << 10);
    read(&mut proxy, "/", 100);
    assert!(proxy.memory.bytes() > 3 * MIB);
    proxy.push_config("memory: 1MiB");
    proxy.tick();
    assert!((MIB / 2..=MIB).contains(&proxy.memory.bytes()), "{}", proxy.memory.bytes());
}

#[test]
fn text_of_every_length_comes_back_whole_from_compression() {
    let text = |len: usize| -> String {
        (0..).flat_map(|n| [' ', char::from(b'a' + (n * n % 23_u64) as u8)]).take(len).collect()
    };
    let lengths = [600, 20 << 10, 100 << 10, 300 << 10, 400 << 10];
    let mut proxy = Proxy::new("memory: 8MiB");
    proxy.origin = object(64 << 10);
    read(&mut proxy, "/filler/", 150);
    for len in lengths.repeat(2) {
        let path = format!("/{len}/{}", proxy.asked.len());
        proxy.fill(&path, response(200, &["cache-control: max-age=60"], text(len)));
        let answer = proxy.get(&path, &[]);
        assert!(answer.is_hit() && answer.body == text(len), "{len}: {}", answer.outcome());
    }
    let slots = proxy.memory.records_in(Table::Slot);
    assert_eq!(slots.iter().filter(|(_, slot)| slot.len() > 90 << 10).count(), 2, "the longest");
}

#[test]
fn text_is_compressed_rather_than_evicted() {
    let text = |index| format!("{index} is a number. ").repeat(2000);
    let mut proxy = Proxy::new("memory: 1MiB");
    for index in 0..100 {
        proxy
            .fill(&format!("/{index}"), response(200, &["cache-control: max-age=60"], text(index)));
    }
    for index in 0..100 {
        let answer = proxy.get(&format!("/{index}"), &[]);
        assert!(answer.is_hit() && answer.body == text(index), "{index}: {}", answer.outcome());
    }
}
