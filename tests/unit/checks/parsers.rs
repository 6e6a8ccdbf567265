//! What must hold of each parser and decoder, whatever its input. The property tests and the fuzz
//! targets both call these.

use std::time::{Duration, SystemTime};

use bstr::ByteSlice;
use hotcache::admin::call::{Call, purge_in_body};
use hotcache::config::{Config, Rule};
use hotcache::message::{Headers, Response, is_field_value, list_members};
use hotcache::projection::{Coding, Fields, listed, parse_ids};
use hotcache::request::{Fingerprint, Glance, Key, canonical_url, strip_ignored};
use hotcache::semantics::cache_control::{Directives, FOREVER};
use hotcache::semantics::demand::Demand;
use hotcache::semantics::freshness::{Standing, Terms};
use hotcache::semantics::vary::{Codings, Selector};
use hotcache::semantics::{conditional, date, storable, tags};
use hotcache::store::{Budget, Selector as Purged};
use hotcache::surroundings::Known;
use hotcache::tier;
use hotcache::url::{Url, can_climb, parameters, with_query};

pub const ALL: &[fn(&[u8])] =
    &[admin_call, cache_control, config, dates, fields, headers, projection, tier_protocol, url];

fn rule() -> Rule {
    const TEXT: &str = "rules:
- {audience: everyone, heuristic_ttl: 10%, max_ttl: 1h, stale_if_error: 1m, ignore_cookies: [_ga*],
   credential_query: [token], key: {ignore_query: [utm_*], sort_query: true, cookies: [lang]}}";
    thread_local!(static RULE: Rule = Config::parse(TEXT.as_bytes()).unwrap().rules.remove(0));
    RULE.with(Rule::clone)
}

/// A field for each line.
fn lines(input: &[u8]) -> Headers {
    input.lines().filter_map(|line| line.split_once_str(": ")).collect()
}

pub fn config(input: &[u8]) {
    match Config::parse(input) {
        Ok(config) => {
            assert!(!config.rules.is_empty());
            Budget::new(&config);
            let (url, nothing) = (Url::new(b"app", b"/a/b"), Headers::new());
            let reachable = config.rules_for_url(&url);
            let first = config.rule_for(&url, &nothing, &Known::default());
            assert!(first.is_none_or(|(index, _)| reachable.iter().any(|rule| rule.0 == index)));
        }
        Err(error) => {
            let message = error.to_string();
            assert!(!message.is_empty() && !message.contains(char::is_control), "{message:?}");
        }
    }
}

/// The host's encoding of a header map.
pub fn headers(input: &[u8]) {
    if let Some(decoded) = Headers::decode(input.into()) {
        assert!(decoded.byte_size() <= input.len());
        assert_eq!(Headers::decode(decoded.encode()), Some(decoded));
    }
}

pub fn cache_control(input: &[u8]) {
    let read = |name, value: &[u8]| Directives::of_response(&Headers::from_iter([(name, value)]));
    for name in ["cache-control", "cdn-cache-control"] {
        let given = read(name, input);
        assert!(given.max_age.max(given.s_maxage) <= Some(FOREVER));
        assert_eq!(read(name, &input.to_ascii_uppercase()), given);
    }
    assert!(read("cache-control", &[b"private,", input].concat()).private);
    assert!(
        read("cache-control", &[b"max-age=5,", input].concat()).max_age.unwrap().as_secs() <= 5
    );
    assert!(list_members(input).all(|member| !member.is_empty() && input.contains_str(member)));
}

pub fn dates(input: &[u8]) {
    let parsed = date::parse(input);
    assert_eq!(date::parse(&input.to_ascii_lowercase()), parsed);
    if let Some(time) = parsed {
        assert_eq!(date::parse(date::format(time).as_bytes()), parsed);
    }
}

/// Takes the lines of `input` as both a request's fields and its response's.
pub fn fields(input: &[u8]) {
    let (rule, fields) = (rule(), lines(input));
    let wall = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);

    let url = canonical_url(&Glance::at(&fields).url, &rule);
    let mut stripped = fields.clone();
    strip_ignored(&mut stripped, &rule);
    assert!(stripped.cookies().all(|(name, _)| !name.starts_with(b"_ga")));
    let key = Key::new(url, &stripped, &rule, Fingerprint::of(&rule), &Known::default()).unwrap();
    assert!(is_field_value(key.describe(&rule, &stripped).as_bytes()));

    let directives = Directives::of_response(&fields);
    if storable::check(200, &fields, &directives, &rule).is_ok() {
        assert!(!directives.private && !fields.contains("set-cookie"));
    }
    if let Ok(selector) = Selector::new(&fields, &fields) {
        assert!(selector.matches(&fields, Codings::accepted_by(&fields)));
    }
    assert!(tags::of_response(&fields).unwrap_or_default().len() <= tags::MAX_TAGS);
    date::retry_after(&fields, wall);

    let terms = Terms::new(200, &fields, &directives, wall);
    if let Some(lifespan) = terms.under(&rule, 200, 255, false)
        && let Ok(demand) = Demand::new(&fields, None)
    {
        assert!(lifespan.lifetime <= Duration::from_secs(3600));
        let standing = Standing { data_age: terms.age, lifespan, is_soft_purged: false };
        assert!(standing.is_fresh() || standing.ttl() < 0);
        assert!(demand.tolerates(terms.age) || !demand.accepts_on_error(&standing));
    }

    let whole = Response { status: 200, headers: fields.clone(), body: "0123456789".into() };
    let narrowed = conditional::narrow(&fields, whole.clone());
    match narrowed.status {
        206 => assert!(!narrowed.body.is_empty() && whole.body.contains_str(&narrowed.body)),
        304 | 416 => {}
        _ => assert_eq!(narrowed, whole),
    }
}

pub fn url(input: &[u8]) {
    let base = Url::new(b"app", b"/a/b?c");
    for url in Url::parse(input).into_iter().chain(base.join(input)) {
        assert!(url.target().starts_with(b"/") && url.as_bytes().len() <= Url::MAX_LEN + 1);
        assert!(!url.as_bytes().iter().any(|&byte| byte == b' ' || byte.is_ascii_control()));
        assert_eq!(
            with_query(url.target(), parameters(url.target()).map(|p| p.text)),
            url.target()
        );
        assert!(url.for_display().chars().count() <= 200);
        let canonical = canonical_url(&url, &rule());
        assert_eq!(canonical_url(&canonical, &rule()), canonical);
        assert!(parameters(canonical.target()).all(|found| found.name != b"token"));
    }
    assert!(can_climb(&[b"/../", input].concat()));
}

/// The first line is the call's target, and the rest are its fields. All of it is also a body.
pub fn admin_call(input: &[u8]) {
    let target = input.lines().next().unwrap_or_default();
    let calls = ["GET", "PUT", "POST"].map(|method| {
        let mut request = Headers::from_iter([(":method", method)]);
        request.extend(lines(input).iter());
        Call::read(target, &request)
    });
    for call in calls.into_iter().chain([purge_in_body(input).map(Some).map(Call::Purge)]) {
        match call {
            Ok(Call::Push { headers, .. }) => {
                assert!(headers.is_well_formed() && !headers.contains("content-length"));
            }
            Ok(Call::Purge(Some(purge))) => {
                assert!(purge.version.is_none() || matches!(purge.selector, Purged::Url(_)));
            }
            Ok(_) => {}
            Err(refusal) => assert!((400..500).contains(&refusal.status)),
        }
    }
}

/// The first line is a list of fields or ids, and the rest is a document.
pub fn projection(input: &[u8]) {
    let (list, text) = input.split_once_str("\n").unwrap_or((b"a,b.c", input));
    let list = listed(&[b"/?fields=", list].concat(), "fields").unwrap();
    let ids = parse_ids(&list, Some(&".*".parse().unwrap())).unwrap_or_default();
    assert!(ids.iter().all(|id| !id.contains(['/', '?', '%']) && *id != ".."));

    let is_json =
        |text: &[u8]| serde_json::from_slice::<&serde_json::value::RawValue>(text).is_ok();
    for coding in [Coding::Identity, Coding::Gzip] {
        let Some(document) = coding.open(&text.to_vec().into()) else { continue };
        assert!(is_json(document.text()));
        let Ok(fields) = Fields::parse(&list) else { continue };
        let selected = document.select(&fields);
        assert!(is_json(&selected) && selected.len() <= document.text().len());
        let again = Coding::Identity.open(&selected.clone().into()).unwrap().select(&fields);
        assert_eq!(again.as_bstr(), selected.as_bstr());
    }
}

pub fn tier_protocol(input: &[u8]) {
    if let Ok(call) = tier::decode::<tier::Call>(input) {
        assert_eq!(tier::decode(&tier::encode(&call)), Ok(call));
    }
    if let Ok(reply) = tier::decode::<tier::Reply>(input) {
        assert_eq!(tier::decode(&tier::encode(&reply)), Ok(reply));
    }
    if let Ok(record) = tier::decode::<tier::Record>(input) {
        record.is_well_formed();
        assert_eq!(tier::Record::open(&record.seal("shop"), "shop"), Ok(record));
    }
    assert_eq!(tier::Record::open(input, "shop"), Err(tier::Corrupt));
}
