//! A hit on a hot copy reads one shared value, and other URLs' changes mostly leave it so.

use crate::fake::{Fields, Proxy};
use crate::test;

const ROUNDS: usize = 200;

/// How many of the hits on one URL take more than one read, with `change` before each.
fn slow_hits(change: impl Fn(&mut Proxy, usize)) -> usize {
    let mut proxy = Proxy::new("");
    // A worker makes hot copies once a tick has given it memory.
    for _ in 0..3 {
        (0..2).for_each(|_| drop(proxy.get("/hot", &[])));
        proxy.tick();
    }
    let is_slow = |round: &usize| {
        change(&mut proxy, *round);
        let before = proxy.memory.reads();
        assert!(proxy.get("/hot", &[]).is_hit());
        proxy.memory.reads() - before > 1
    };
    (0..ROUNDS).filter(is_slow).count()
}

#[test]
fn a_hot_hit_takes_one_read() {
    assert_eq!(slow_hits(|_, _| ()), 0);
}

#[test]
fn fills_of_other_urls_seldom_disturb_a_hot_copy() {
    let slow = slow_hits(|proxy, round| drop(proxy.get(&format!("/{round}"), &[])));
    assert!(slow < ROUNDS / 10, "{slow}");
}

#[test]
fn purges_of_other_urls_seldom_disturb_a_hot_copy() {
    let slow = slow_hits(|proxy, round| proxy.purge(&format!("url=http://app/{round}")));
    assert!(slow < ROUNDS / 10, "{slow}");
}

#[test]
fn a_purge_by_tag_sends_every_copy_back_to_its_bucket() {
    assert_eq!(slow_hits(|proxy, round| proxy.purge(&format!("tag={round}"))), ROUNDS);
}
