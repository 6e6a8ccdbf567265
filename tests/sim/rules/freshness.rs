//! RFC 9111 §4.2, RFC 9213, and the lifetimes that a rule grants.

use crate::fake::{Fields, Proxy, ok, response};
use crate::test;

const NOW: &str = "date: Fri, 01 Jan 2027 12:00:00 GMT";
const A_MINUTE_AGO: &str = "date: Fri, 01 Jan 2027 11:59:00 GMT";
const EXPIRES_IN_100: &str = "expires: Fri, 01 Jan 2027 12:01:40 GMT";
const MODIFIED_1000_AGO: &str = "last-modified: Fri, 01 Jan 2027 11:43:20 GMT";

/// The seconds for which such a response is a hit, checked at both ends.
fn lifetime(rule: &str, status: u16, lines: &[&str]) -> u64 {
    let mut proxy = Proxy::with_rule(rule);
    proxy.fill("/", response(status, lines, "body"));
    let outcome = proxy.get("/", &[]).outcome();
    let Some(ttl) = outcome.strip_prefix("hit; ttl=") else { return 0 };
    let ttl: u64 = ttl.parse().unwrap();
    proxy.wait(ttl - 1);
    assert!(proxy.holds("/"), "{lines:?} expired early");
    proxy.wait(1);
    assert!(!proxy.holds("/"), "{lines:?} expired late");
    ttl
}

fn check(rule: &str, cases: &[(&[&str], u64)]) {
    for (lines, expected) in cases {
        assert_eq!(lifetime(rule, 200, lines), *expected, "{lines:?} under {{{rule}}}");
    }
}

#[test]
fn s_maxage_beats_max_age_which_beats_expires() {
    check(
        "",
        &[
            (&[], 0),
            (&[NOW, EXPIRES_IN_100], 100),
            (&[EXPIRES_IN_100], 100),
            (&["cache-control: max-age=10", EXPIRES_IN_100], 10),
            (&["cache-control: max-age=0", EXPIRES_IN_100], 0),
            (&["cache-control: max-age=10", "expires: 0"], 10),
            (&["cache-control: max-age=10, s-maxage=20"], 20),
            (&["cache-control: s-maxage=5", "cache-control: max-age=10"], 5),
        ],
    );
}

#[test]
fn directives_are_read_tolerantly_and_doubt_caches_less() {
    check(
        "",
        &[
            (&["cache-control: MAX-AGE=10"], 10),
            (&["cache-control: max-age=\"10\""], 10),
            (&["cache-control: max-age=010"], 10),
            (&["cache-control: ,, unknown=1 ,max-age=10,"], 10),
            (&["cache-control: note=\"no-store, max-age=1\", max-age=10"], 10),
            (&["cache-control: max-age=99999999999999999999999"], 1 << 31),
            (&["cache-control: max-age=20, max-age=10"], 10),
            (&["cache-control: max-age=10; private"], 0),
            (&["cache-control: max-age=-10"], 0),
            (&["cache-control: max-age=10s"], 0),
            (&["cache-control: max-age"], 0),
            (&["cache-control: max-age=10, No-Cache"], 0),
            (&[EXPIRES_IN_100, "pragma: no-cache"], 0),
            (&["cache-control: max-age=10", "pragma: no-cache"], 10),
        ],
    );
}

#[test]
fn expires_takes_every_date_format_and_is_past_if_invalid() {
    check(
        "audience: everyone, default_ttl: 5s",
        &[
            (&["expires: Friday, 01-Jan-27 12:01:40 GMT"], 100),
            (&["expires: Fri Jan  1 12:01:40 2027"], 100),
            (&["expires: FRI, 01 jan 2027 12:01:40 gmt"], 100),
            (&["expires: Fri, 01 Jan 2027 11:00:00 GMT"], 0),
            (&["expires: Fri, 01 Jan 2027 12:01:40 UTC"], 0),
            (&["expires: 0"], 0),
            (&[EXPIRES_IN_100, EXPIRES_IN_100], 0),
        ],
    );
}

#[test]
fn the_greater_of_age_and_an_old_date_is_already_spent() {
    const MAX_AGE: &str = "cache-control: max-age=100";
    check(
        "",
        &[
            (&[MAX_AGE, "age: 30"], 70),
            (&[MAX_AGE, "age: 100"], 0),
            (&[MAX_AGE, "age: 99999999999999999999"], 0),
            (&[MAX_AGE, "age: 30, 90"], 70),
            (&[MAX_AGE, "age: old"], 100),
            (&[MAX_AGE, A_MINUTE_AGO], 40),
            (&[MAX_AGE, A_MINUTE_AGO, "age: 30"], 40),
            (&[MAX_AGE, A_MINUTE_AGO, "age: 90"], 10),
            (&[MAX_AGE, "date: Fri, 01 Jan 2027 13:00:00 GMT"], 100),
            (&[EXPIRES_IN_100, A_MINUTE_AGO], 100),
        ],
    );
}

#[test]
fn a_hit_states_its_age_and_keeps_its_date() {
    let mut proxy = Proxy::with_rule("");
    proxy.fill("/", ok(&["cache-control: max-age=100", "age: 30"]));
    proxy.wait(5);
    let hit = proxy.get("/", &[]);
    assert_eq!(hit.field("age"), "35");
    assert_eq!(format!("date: {}", hit.field("date")), NOW);
}

#[test]
fn cdn_cache_control_replaces_cache_control_and_expires_unless_it_is_malformed() {
    const MAX_AGE: &str = "cache-control: max-age=10";
    check(
        "",
        &[
            (&["cdn-cache-control: max-age=20", MAX_AGE], 20),
            (&["cdn-cache-control: max-age=20", "cache-control: no-store"], 20),
            (&["cdn-cache-control: max-age=20", "age: 5"], 15),
            (&["cdn-cache-control: no-store", MAX_AGE], 0),
            (&["cdn-cache-control: private", MAX_AGE], 0),
            (&["cdn-cache-control: no-cache, max-age=20"], 0),
            (&["cdn-cache-control: public", EXPIRES_IN_100], 0),
            (&["cdn-cache-control: max-age=\"20\"", MAX_AGE], 10),
            (&["cdn-cache-control: max-age=20, &&", MAX_AGE], 10),
            (&["cdn-cache-control: ", MAX_AGE], 10),
        ],
    );
}

#[test]
fn default_ttl_applies_only_where_the_origin_is_silent() {
    let cases: [(&[_], _); 4] = [
        (&[], 50),
        (&[A_MINUTE_AGO], 50),
        (&["cache-control: max-age=10"], 10),
        (&["cache-control: no-cache"], 0),
    ];
    check("audience: everyone, default_ttl: 50s", &cases);
}

#[test]
fn override_ttl_replaces_a_lifetime_but_not_a_prohibition() {
    check(
        "audience: everyone, override_ttl: 50s",
        &[
            (&["cache-control: max-age=0"], 50),
            (&["cache-control: max-age=100"], 50),
            (&["cache-control: no-cache"], 0),
            (&["cache-control: no-store"], 0),
            (&["cache-control: private"], 0),
        ],
    );
}

#[test]
fn max_ttl_only_shortens() {
    let cases: [(&[_], _); 3] =
        [(&["cache-control: max-age=100"], 50), (&["cache-control: max-age=10"], 10), (&[], 0)];
    check("max_ttl: 50s", &cases);
}

#[test]
fn heuristic_ttl_is_a_share_of_the_time_unmodified_up_to_a_day() {
    check("", &[(&[MODIFIED_1000_AGO], 0)]);
    check(
        "audience: anonymous, heuristic_ttl: 10%",
        &[
            (&[MODIFIED_1000_AGO], 100),
            (&["last-modified: Sat, 01 Jan 2000 00:00:00 GMT"], 86_400),
            (&[MODIFIED_1000_AGO, "cache-control: max-age=10"], 10),
            (&[], 0),
        ],
    );
}

#[test]
fn a_rule_grants_a_lifetime_only_to_the_statuses_it_is_for() {
    let fixed = "audience: everyone, default_ttl: 50s, negative_ttl: 5s";
    let heuristic = "audience: everyone, heuristic_ttl: 10%";
    for (status, expected) in [
        (200, (50, 100)),
        (203, (0, 100)),
        (301, (0, 100)),
        (302, (0, 0)),
        (404, (5, 100)),
        (410, (5, 100)),
        (500, (0, 0)),
    ] {
        let under = |rule| lifetime(rule, status, &[MODIFIED_1000_AGO]);
        assert_eq!((under(fixed), under(heuristic)), expected, "{status}");
    }
}

#[test]
fn jitter_spreads_a_granted_lifetime_downwards_and_leaves_the_origins_alone() {
    let mut proxy = Proxy::new("rules: [{audience: everyone, default_ttl: 1000s}]");
    let mut ttls = |directory: &str, lines: &[&str]| -> Vec<u64> {
        let ttl = |index| {
            let path = format!("/{directory}/{index}");
            proxy.fill(&path, ok(lines));
            proxy.get(&path, &[]).outcome()["hit; ttl=".len()..].parse().unwrap()
        };
        (0..50).map(ttl).collect()
    };
    let granted = ttls("granted", &[]);
    assert!(granted.iter().all(|ttl| (900..=1000).contains(ttl)), "{granted:?}");
    assert!(granted.iter().any(|&ttl| ttl < 925) && granted.iter().any(|&ttl| ttl > 975));
    assert_eq!(ttls("stated", &["cache-control: max-age=1000"]), [1000; 50]);
}

#[test]
fn a_shorter_lifetime_applies_to_entries_already_held() {
    let mut proxy = Proxy::with_rule("");
    proxy.get("/", &[]);
    proxy.push_config("rules: [{max_ttl: 5s, jitter: 0%}]");
    assert_eq!(proxy.get("/", &[]).outcome(), "hit; ttl=5");
}
