use hotcache::config::Config;

use crate::test;

fn complaint(text: &str) -> String {
    Config::parse(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn a_token_that_ran_into_its_key_is_not_shown_and_the_slip_is_named() {
    for text in [
        "admin: {token:hush-hush-hush-hush}",
        "admin: {token hush-hush-hush-hush}",
        "admin: {token=hush-hush-hush-hush}",
        "admin: {token：hush-hush-hush-hush}",
        "admin:\n  token:hush-hush-hush-hush",
        "tiers: {main: {namespace: a, token:hush-hush-hush-hush}}",
    ] {
        let complaint = complaint(text);
        assert!(complaint.contains("a colon and a space"), "{complaint}");
        assert!(!complaint.contains("hush"), "{complaint}");
    }
}

#[test]
fn a_space_in_any_other_key_gets_the_nearest_name() {
    assert!(complaint("rules: [{default ttl: 1m}]").contains("`default_ttl`"));
}

#[test]
fn a_surrogate_pair_is_refused_with_the_way_to_write_it() {
    let config =
        |generation| format!(r#"{{"rules": [{{"key": {{"generation": "{generation}"}}}}]}}"#);
    assert!(complaint(&config(r"\ud83d\ude00")).contains("the character itself"));
    assert!(Config::parse(config("😀").as_bytes()).is_ok());
}
