use std::time::{Duration, SystemTime};

use hotcache::config::{Glob, Span};
use hotcache::message::Headers;
use hotcache::semantics::{cache_control, date};
use hotcache::tier;
use hotcache::url::Url;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::checks::parsers as check;

/// Mostly the words of a grammar, which are separated by `|`, with a few stray bytes.
fn soup(words: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let words: Vec<Vec<u8>> = words.split('|').map(Vec::from).collect();
    let piece = prop_oneof![15 => select(words), 1 => vec(any::<u8>(), 1..3)];
    vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

/// `valid`, with up to two bytes changed, and perhaps cut short.
fn damaged(valid: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let cut = proptest::option::weighted(0.2, any::<Index>());
    (valid, vec(any::<(Index, u8)>(), 0..3), cut).prop_map(|(mut bytes, changes, cut)| {
        let len = bytes.len();
        changes.into_iter().for_each(|(at, byte)| bytes[at.index(len)] = byte);
        bytes.truncate(cut.map_or(len, |at| at.index(len)));
        bytes
    })
}

fn one_of(texts: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    select(texts).prop_map(Vec::from)
}

fn any_headers() -> impl Strategy<Value = Headers> {
    vec((vec(any::<u8>(), 0..8), vec(any::<u8>(), 0..8)), 0..6).prop_map(Headers::from_iter)
}

const DIRECTIVES: &str = "max-age|s-maxage|no-store|private|stale-if-error|=|=|,|, |;|\"|\\|0|60|-1|99999999999999999999";
const URL_PARTS: &str = "/|/|//|..|%2e|%2F|%|?|?|&|=|#|@|:80|:|A|token|utm_a|http://| ";
const DATES: &[&str] = &[
    "Fri, 01 Jan 2027 12:00:00 GMT",
    "Wednesday, 09-Nov-94 08:49:37 GMT",
    "Sun Nov  6 08:49:37 1994",
];
const CONFIGS: &[&str] = &[
    "memory: 64MiB\nrules:\n- match: {host: '*.a', path_regex: '/a/.+'}\n  max_ttl: 1h 30m\n",
    r#"{"rules": [{"audience": "user", "identity": [{"header": "a"}], "jitter": "5%"}]}"#,
    "admin: {token: 0123456789abcdef}\nrules: [{replicas: {count: 9, hot_rate: 5/s}, memory: 1MiB}]",
];
const PROJECTIONS: &[&str] = &[
    "a,b.c,%64\n{\"a\": [1, -2.5e3], \"b\": [{\"c\": null, \"x\": {}}, 7], \"\\u0064\": \"\\n\"}",
    "a.b\n[{\"a\": {\"b\": true}}, {\"a\": 1}, []]",
];
const ADMIN_CALLS: &[&str] = &[
    "/purge?url=http%3A%2F%2Fa%2F&soft=true&version=7",
    "/entry?url=http://a/\netag: \"1\"\nx-hotcache-header-x-a: b",
    r#"{"url": "http://a/b?c", "soft": false, "version": "18446744073709551615"}"#,
];

fn field_lines() -> impl Strategy<Value = Vec<u8>> {
    let line = |names: &'static str, values: BoxedStrategy<Vec<u8>>| {
        (select(Vec::from_iter(names.split('|'))), values)
            .prop_map(|(name, value)| [name.as_bytes(), b": ", &value, b"\n"].concat())
    };
    let lists = "gzip|br|*|;q=0|;q=1|,|; |\"|W/|a|_ga=1|lang=fr|accept-encoding|cookie";
    let line = prop_oneof![
        2 => line("cache-control|cdn-cache-control|age|retry-after", soup(DIRECTIVES).boxed()),
        2 => line("date|expires|last-modified|if-modified-since|if-range", damaged(one_of(DATES)).boxed()),
        1 => line(":path|:authority", soup(URL_PARTS).boxed()),
        1 => line("range", "bytes=[0-9]{0,2}-[0-9]{0,21}".prop_map(Vec::from).boxed()),
        1 => line("x-staleness-bound", "([0-9.]{1,20}(ms|s|h|y| ))+".prop_map(Vec::from).boxed()),
        2 => line("vary|accept-encoding|content-encoding|cookie|etag|if-none-match|cache-groups", soup(lists).boxed()),
    ];
    vec(line, 0..8).prop_map(|lines| lines.concat())
}

fn tier_messages() -> impl Strategy<Value = Vec<u8>> {
    let purges =
        vec![tier::Purge { selector: tier::Selector::Prefix(Url::new(b"a", b"/")), soft: true }];
    let call =
        tier::Call { namespace: "shop".into(), request: tier::Request::Purge(purges.clone()) };
    let changes = tier::Changes { position: tier::Position(9), purges: Some(purges), behind: None };
    select(vec![tier::encode(&call), tier::encode(&tier::Reply::Changes(changes))])
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn any_config_is_loaded_or_refused_in_one_line(text in damaged(one_of(CONFIGS))) {
        check::config(&text);
    }

    #[test]
    fn a_header_map_survives_its_encoding(headers in any_headers()) {
        prop_assert_eq!(Headers::decode(headers.encode()), Some(headers));
    }

    #[test]
    fn a_damaged_header_map_is_refused_or_whole(bytes in damaged(any_headers().prop_map(|map| map.encode()))) {
        check::headers(&bytes);
    }

    #[test]
    fn nothing_after_a_directive_undoes_it(value in soup(DIRECTIVES)) {
        check::cache_control(&value);
    }

    #[test]
    fn seconds_saturate_and_never_wrap(number in any::<u128>(), shift in 0..128_u32) {
        let expected = Duration::from_secs((number >> shift).min(1 << 31) as u64);
        prop_assert_eq!(cache_control::seconds((number >> shift).to_string().as_bytes()), Some(expected));
    }

    #[test]
    fn a_date_survives_formatting(seconds in 0..253_402_300_800_u64) {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        prop_assert_eq!(date::parse(date::format(time).as_bytes()), Some(time));
    }

    #[test]
    fn a_damaged_date_is_refused_or_a_date(value in damaged(one_of(DATES))) {
        check::dates(&value);
    }

    #[test]
    fn any_fields_get_a_consistent_reading(lines in field_lines()) {
        check::fields(&lines);
    }

    #[test]
    fn any_url_is_refused_or_safe_to_use(rest in soup(URL_PARTS)) {
        check::url(&rest);
        check::url(&[b"http://app", rest.as_slice()].concat());
    }

    #[test]
    fn any_admin_call_is_sound_or_gets_a_4xx(call in damaged(one_of(ADMIN_CALLS))) {
        check::admin_call(&call);
    }

    #[test]
    fn a_projection_is_json_that_the_same_fields_leave_alone(input in damaged(one_of(PROJECTIONS))) {
        check::projection(&input);
    }

    #[test]
    fn a_damaged_tier_message_is_refused_or_whole(bytes in damaged(tier_messages())) {
        check::tier_protocol(&bytes);
    }

    #[test]
    fn a_duration_needs_its_unit(millis in 1..u64::from(u32::MAX)) {
        prop_assert_eq!(format!("{millis}ms").parse(), Ok(Span(Duration::from_millis(millis))));
        prop_assert!(millis.to_string().parse::<Span>().is_err());
    }

    #[test]
    fn a_glob_matches_as_its_regular_expression_does(glob in "[ab*]{1,6}", name in "[ab]{0,8}") {
        let regex = regex_lite::Regex::new(&format!("^{}$", glob.replace('*', ".*"))).unwrap();
        prop_assert_eq!(glob.parse::<Glob>().unwrap().matches(name.as_bytes()), regex.is_match(&name));
    }
}
