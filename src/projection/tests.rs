//! Selection and assembly, against a plain model on `serde_json::Value`.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

/// Few, so that paths often lead somewhere.
const NAMES: [&str; 6] = ["a", "b", "ab", "é", "q\"", "a_long_name_of_many_bytes"];

fn name() -> impl Strategy<Value = String> {
    prop::sample::select(&NAMES[..]).prop_map(String::from)
}

fn value() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<i16>().prop_map(|eighths| json!(f64::from(eighths) / 8.0)),
        "[a-z\"\\\\{}\\[\\],:\n\u{1}é😀]{0,20}".prop_map(Value::from),
    ];
    scalar.prop_recursive(5, 80, 6, |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            3 => prop::collection::vec((name(), inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

fn model(value: &Value, paths: &[&[String]]) -> Option<Value> {
    if paths.iter().any(|path| path.is_empty()) {
        return Some(value.clone());
    }
    let member = |(name, value): (&String, &Value)| {
        let within: Vec<_> =
            paths.iter().filter_map(|path| path.strip_prefix(std::slice::from_ref(name))).collect();
        Some((name.clone(), model(value, &within).filter(|_| !within.is_empty())?))
    };
    match value {
        Value::Object(members) => Some(members.iter().filter_map(member).collect()),
        Value::Array(elements) => Some(elements.iter().filter_map(|it| model(it, paths)).collect()),
        Value::Null => Some(Value::Null),
        _ => None,
    }
}

fn parse(text: impl Into<Vec<u8>>) -> Option<Document> {
    Document::parse(text.into().into())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_selection_agrees_with_the_model(
        value in value(),
        paths in prop::collection::vec(prop::collection::vec(name(), 1..4), 1..6),
        is_pretty: bool,
    ) {
        let text = if is_pretty { format!(" {value:#}\n").replace('é', "\\u00e9") } else { value.to_string() };
        let list = paths.iter().map(|path| path.join(".")).collect::<Vec<_>>().join(",");
        let selected = parse(text).unwrap().select(&Fields::parse(list.as_bytes()).unwrap());

        let paths: Vec<_> = paths.iter().map(Vec::as_slice).collect();
        let expected = model(&value, &paths).unwrap_or(value);
        prop_assert_eq!(serde_json::from_slice::<Value>(&selected).unwrap(), expected);
    }

    #[test]
    fn damaged_text_is_json_only_if_serde_says_so(
        value in value(),
        place: prop::sample::Index,
        patch in "[\"\\\\{}\\[\\],:0e.+u \t\u{1}-]{0,2}",
        removed in 0..2_usize,
    ) {
        let mut text = value.to_string().into_bytes();
        let at = place.index(text.len());
        text.splice(at..at + removed, patch.bytes());
        let is_json = serde_json::from_slice::<&serde_json::value::RawValue>(&text).is_ok();
        prop_assert_eq!(parse(text).is_some(), is_json);
    }

    #[test]
    fn a_document_in_chunks_ends_with_its_last_one(value in value(), size in 1..40_usize, is_gzip: bool) {
        let coding = if is_gzip { Coding::Gzip } else { Coding::Identity };
        let body = coding.apply(json!([value]).to_string().into()).unwrap();
        let mut ending = Ending::default();
        let mut ends = (size..body.len()).step_by(size).chain([body.len()]);
        prop_assert_eq!(ends.find(|&end| ending.is_within(body.split_at(end).0, coding)), Some(body.len()));
    }

    #[test]
    fn a_batch_agrees_with_the_model(
        items in prop::collection::btree_map(name(), prop::result::maybe_ok(value(), 400..600_u16), 0..5),
    ) {
        let mut expected = json!({"results": {}, "errors": {}});
        let mut outcomes = Vec::new();
        for (id, item) in &items {
            let (section, value, outcome) = match item {
                Ok(value) => ("results", value.clone(), Outcome::Found(value.to_string().into())),
                Err(status) => ("errors", json!({"status": status}), Outcome::Failed(*status)),
            };
            expected.get_mut(section).unwrap().as_object_mut().unwrap().insert(id.clone(), value);
            outcomes.push((id.as_str(), outcome));
        }
        let answer = assemble(outcomes.iter().map(|(id, outcome)| (*id, outcome)));
        prop_assert_eq!(serde_json::from_slice::<Value>(&answer).unwrap(), expected);
    }
}

#[test]
fn a_document_nested_too_deeply_is_not_taken_apart() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(parse(nested(128)).is_some());
    assert!(parse(nested(100_000)).is_none());
}

#[test]
fn a_rewrite_is_generalised_only_where_one_example_settles_it() {
    let item: Template = "/users/{id}".parse().unwrap();
    let learnt = |id: &str, rewritten: &str| item.rewritten_as(id.as_bytes(), rewritten.as_bytes());
    assert_eq!(learnt("1", "/v1/people/1"), "/v1/people/{id}".parse().ok());
    assert_eq!(learnt("1", "/people/1.json"), "/people/{id}.json".parse().ok());
    assert_eq!(learnt("1", "/1/people/1"), None);
    assert_eq!(learnt("42", "/shards/4/42"), None);
    assert_eq!(learnt("1", "/people"), None);
}
