//! How soon a key that nobody listed is spread, by the workers' own clock.

use crate::fake::{Fields, Proxy, ok};
use crate::test;

/// A tenth of a second of 1,000 requests a second, 30% of them for `/hot`. Returns the share of
/// those that had a suffix.
fn tick_of_traffic(proxy: &mut Proxy, rng: &mut fastrand::Rng) -> f64 {
    for _ in 0..100 {
        let path = if rng.f64() < 0.3 { "/hot".into() } else { format!("/{}", rng.u32(..)) };
        proxy.get(&path, &[]);
    }
    proxy.tick();
    let (hot, cold): (Vec<_>, Vec<_>) =
        proxy.asked.drain(..).partition(|request| request.field(":path") == "/hot");
    let suffixed = |requests: &[_]| {
        requests.iter().filter(|it| Fields::field(*it, "x-hotcache-shard").contains(':')).count()
    };
    assert_eq!(suffixed(&cold), 0);
    suffixed(&hot) as f64 / hot.len() as f64
}

#[test]
fn an_unlisted_hot_key_is_spread_on_every_worker_within_two_seconds() {
    let mut proxy = Proxy::with_rule("replicas: {count: 64}");
    proxy.origin = ok(&["cache-control: no-store"]);
    let mut rng = fastrand::Rng::with_seed(0);
    let shares: Vec<_> = (0..20).map(|_| tick_of_traffic(&mut proxy, &mut rng)).collect();
    assert_eq!((shares[0], shares[19]), (0.0, 1.0), "{shares:?}");
}
