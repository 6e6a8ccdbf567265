//! Counting. A test passes only if every test it depends on passes too.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

/// By test id: `true`, or the kind of failure and a message.
pub type Results = BTreeMap<String, Value>;

#[derive(Deserialize)]
pub struct Test {
    id: String,
    #[serde(default)]
    kind: Kind,
    #[serde(default)]
    browser_only: bool,
    #[serde(default)]
    depends_on: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Required,
    Optimal,
    /// A question with no right answer, though other tests may depend on a yes.
    Check,
}

pub struct Score {
    pub passed: usize,
    /// Why, by test id.
    pub not_passed: BTreeMap<String, String>,
}

pub fn score(kind: Kind, tests: &[Test], results: &Results) -> Score {
    let counted: Vec<_> =
        tests.iter().filter(|test| test.kind == kind && !test.browser_only).collect();
    let not_passed: BTreeMap<_, _> = (counted.iter())
        .filter_map(|test| Some((test.id.clone(), failure(&test.id, tests, results)?)))
        .collect();
    Score { passed: counted.len() - not_passed.len(), not_passed }
}

fn failure(id: &str, tests: &[Test], results: &Results) -> Option<String> {
    let mut needs = tests.iter().filter(|test| test.id == id).flat_map(|test| &test.depends_on);
    if let Some(unmet) = needs.find(|need| failure(need, tests, results).is_some()) {
        return Some(format!("depends on {unmet}"));
    }
    match results.get(id) {
        Some(Value::Bool(true)) => None,
        Some(report) => Some(report.to_string()),
        None => Some("did not run".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_test_counts_only_if_it_ran_and_its_dependencies_passed() {
        let tests: Vec<Test> = from_value(json!([
            {"id": "question", "kind": "check"},
            {"id": "child", "depends_on": ["question"]},
            {"id": "grandchild", "depends_on": ["child"]},
            {"id": "absent"},
            {"id": "browser", "browser_only": true},
            {"id": "good"},
            {"id": "extra", "kind": "optimal", "depends_on": ["good"]},
        ]))
        .unwrap();
        let results = json!({"question": ["Assertion", "no"], "child": true, "grandchild": true, "good": true, "extra": true});
        let results = from_value(results).unwrap();

        let required = score(Kind::Required, &tests, &results);
        assert_eq!(required.passed, 1);
        assert!(required.not_passed.keys().eq(["absent", "child", "grandchild"]));
        assert_eq!(score(Kind::Optimal, &tests, &results).passed, 1);
    }
}
