//! Requests share a key exactly if they agree on every keyed part. Values come from a tiny alphabet,
//! so that one part's end could pass for the next one's start.

use std::sync::LazyLock;

use hotcache::config::{Config, Rule};
use hotcache::digest::{Digest, Parts};
use hotcache::message::Headers;
use hotcache::request::{Fingerprint, Glance, Key, canonical_url, strip_ignored};
use hotcache::surroundings::Known;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

static RULE: LazyLock<Rule> = LazyLock::new(|| {
    let text = "rules:
- {audience: user, identity: [{header: x-user}, {jwt_claim: sub}], ignore_cookies: [_ga],
   credential_query: [token], key: {headers: [x-a, x-b], cookies: [c], ignore_query: [utm]}}";
    Config::parse(text.as_bytes()).unwrap().rules.remove(0)
});

const PARTS: usize = 14;
type KeyedParts = [Option<String>; PARTS];

fn part() -> impl Strategy<Value = Option<String>> {
    option::of("[a\\x01]{0,2}")
}

fn keyed_parts() -> impl Strategy<Value = KeyedParts> {
    proptest::array::uniform(part())
}

/// `unkeyed` goes wherever a request can differ without a new key.
fn digest(parts: &KeyedParts, unkeyed: &str) -> Digest {
    let [fields @ .., host, path, query, token, cookie, user, claim, route, cluster] = parts;
    let marked = |mark: &str, part: &Option<String>| {
        part.as_ref().map(|value| format!("{mark}{value}")).unwrap_or_default()
    };
    let target = [("p", path), ("&q=", query), ("&token=", token)].map(|(m, part)| marked(m, part));
    let mut headers = Headers::from_iter([
        (":authority", format!("h{}", marked(".", host))),
        (":path", format!("/{}?utm={unkeyed}{}{}", target[0], target[1], target[2])),
        ("cookie", format!("_ga={unkeyed}{}", marked("; c=", cookie))),
        ("x-user", format!("u{}", marked(".", user))),
        ("user-agent", unkeyed.into()),
    ]);
    let names = [":scheme", "origin", "x-forwarded-host", "x-a", "x-b"];
    headers
        .extend(names.iter().zip(fields).filter_map(|(name, value)| Some((name, value.as_ref()?))));
    let surroundings = Known {
        route: marked("\x01", route).into(),
        cluster: marked("\x01", cluster).into(),
        jwt_claims: vec![("sub".into(), format!("s{}", marked(".", claim)).into())],
        peer: unkeyed.into(),
        ..Known::default()
    };
    let url = canonical_url(&Glance::at(&headers).url, &RULE);
    strip_ignored(&mut headers, &RULE);
    Key::new(url, &headers, &RULE, Fingerprint::of(&RULE), &surroundings).unwrap().digest()
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_change_to_any_keyed_part_changes_the_key(parts in keyed_parts(), at in 0..PARTS, value in part()) {
        let mut changed = parts.clone();
        changed[at] = value;
        prop_assert_eq!(digest(&parts, "") == digest(&changed, ""), parts == changed);
    }

    #[test]
    fn moving_a_value_to_another_part_changes_the_key(parts in keyed_parts(), a in 0..PARTS, b in 0..PARTS) {
        let mut moved = parts.clone();
        moved.swap(a, b);
        prop_assert_eq!(digest(&parts, "") == digest(&moved, ""), parts == moved);
    }

    #[test]
    fn what_is_not_keyed_leaves_the_key_alone(parts in keyed_parts(), unkeyed in "[a-z]{1,4}") {
        prop_assert_eq!(digest(&parts, &unkeyed), digest(&parts, ""));
    }

    #[test]
    fn where_a_list_is_split_shows_in_its_bytes(
        bytes in vec(prop_oneof![Just(0_u8), Just(1), Just(0xfe), Just(0xff)], 0..600),
        cuts in any::<[proptest::sample::Index; 2]>(),
    ) {
        let [a, b] = cuts.map(|cut| bytes.split_at(cut.index(bytes.len() + 1)));
        prop_assert_eq!(Parts::from_iter([a.0, a.1]) == Parts::from_iter([b.0, b.1]), a == b);
    }
}
