//! `hotcache check` on a bare config.

use hotcache_kit::json;

use crate::programs::{Run, check, hotcache};

const RULES: &str = "
rules:
  - {name: tenants, match: {path_prefix: /t/, headers: {x-plan: pro*}}, key: {headers: [x-tenant]}}
  - {name: prices, match: {path_prefix: /prices/}, key: {ignore_query: [utm_*], sort_query: true}}
  - {name: inbox, match: {path: /inbox}, audience: user, identity: [{jwt_claim: sub}]}
";

#[tokio::test]
async fn a_valid_config_passes_without_its_token_variable() {
    check("admin: {token_env: NOT_SET_ANYWHERE}", &[]).await.exits(0).says("ok, 1 rule");
}

#[tokio::test]
async fn a_mistake_is_given_its_path_its_line_and_the_nearest_name() {
    let checked = check("rules:\n  - name: a\n    defualt_ttl: 5s\n", &[]).await;
    checked.exits(1).says("rules[0].defualt_ttl").says("`default_ttl`").says("line 3");
}

#[tokio::test]
async fn json_output_carries_each_finding() {
    let report = check("memory: lots", &["--json"]).await.exits(1).json();
    assert_eq!(report["ok"], false);
    let finding = &report["configs"][0]["findings"][0];
    assert_eq!((&finding["severity"], &finding["code"]), (&json!("error"), &json!("invalid")));
}

#[tokio::test]
async fn one_missing_file_fails_the_run_but_the_rest_are_checked() {
    let checked = hotcache(["check", "absent.yaml", "envoy/envoy.yaml"]).run().await;
    checked.exits(1).says("absent.yaml: FAILED").says("filter hotcache): ok");
}

#[tokio::test]
async fn a_refused_token_is_never_shown() {
    check("admin: {token: short-secret}", &[])
        .await
        .exits(1)
        .says("admin.token")
        .never_says("short-secret");
}

#[tokio::test]
async fn escape_sequences_in_a_file_are_shown_as_text() {
    check(r#""\e[2Jkey": 1"#, &[]).await.exits(1).says("[2Jkey").never_says("\x1b");
}

#[tokio::test]
async fn files_saved_on_windows_read_the_same() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    check(windows(RULES), &[]).await.exits(0).says("3 rules");
    let manifest = crate::programs::repo_text("envoy/istio/gateway.yaml");
    check(windows(&manifest), &[]).await.exits(0).says("WasmPlugin");
}

#[tokio::test]
async fn an_empty_file_is_taken_for_a_failed_export() {
    check("\n", &[]).await.exits(1).says("empty");
    check("{}", &[]).await.exits(0);
}

#[tokio::test]
async fn what_would_be_misread_in_silence_is_refused() {
    for (config, complaint) in [
        ("rules:\n- match:\n    path_prefix:\n", "rules[0].match.path_prefix: has no value"),
        (r#"{"rules": [{"key": {"headers": null}}]}"#, "rules[0].key.headers"),
        ("rules:\n-\n", "rules[0]: has no value"),
        ("rules: [{match: {headers: {x-a: b, x-a: c}}}]", "`x-a` is given twice"),
        ("admin: {token: '${HOTCACHE_ADMIN_TOKEN}'}", "use `token_env`"),
        ("rules: [{match: {path_prefix: /价格/}}]", "percent-encoded"),
        ("rules: [{match: {path: '/users/{id}'}}]", "`{name}`"),
        ("memory: 2MiB\n---\nmemory: 3MiB", "more than one document"),
    ] {
        check(config, &[]).await.exits(1).says(complaint);
    }
}

#[tokio::test]
async fn a_slip_of_typing_or_pasting_is_named() {
    for (config, cause) in [
        ("rules:\n\t- name: a", "not tabs"),
        ("apiVersion: v1\nspec:\n\turl: a", "not tabs"),
        ("```yaml\nmemory: 2MiB\n```", "Markdown fence"),
        ("memory:\u{a0}2MiB", "no-break space"),
        ("rules: [{match: {host: *.example.com}}]", "in quotes"),
        ("rules:\n- &base {name: a}\n- {<<: *base, name: b}", "merge keys"),
    ] {
        check(config, &[]).await.exits(1).says(cause);
    }
}

#[tokio::test]
async fn a_rule_hidden_by_an_earlier_one_is_a_warning() {
    let (wide, narrow) = (
        "{name: wide, match: {path_prefix: /a}}",
        "{name: narrow, match: {path: /a/me}, mode: bypass}",
    );
    check(format!("rules: [{wide}, {narrow}]"), &[])
        .await
        .exits(0)
        .says("warning[unreachable-rule]: rule `narrow`");
    check(format!("rules: [{narrow}, {wide}]"), &["--strict"]).await.exits(0);
}

#[tokio::test]
async fn absurd_nesting_is_refused() {
    check("[".repeat(100_000), &[]).await.exits(1).says("nested");
}

async fn explained(url: &str, options: &[&str]) -> hotcache_kit::Value {
    let checked = check(RULES, &[&["--json", "--url", url], options].concat()).await;
    checked.exits(0).json()["configs"][0]["request"].take()
}

#[tokio::test]
async fn a_url_is_told_its_rule_and_key() {
    let request = explained("https://Shop.test/prices/1?b=2&utm_source=x&a=1", &[]).await;
    assert_eq!(
        (&request["rule"], &request["key"]),
        (&json!("prices"), &json!("shop.test/prices/1?a=1&b=2"))
    );
}

#[tokio::test]
async fn headers_decide_the_rule() {
    assert_eq!(explained("http://shop.test/t/1", &[]).await["rule"], json!(null));
    assert_eq!(explained("http://shop.test/t/1", &["-H", "X-Plan: pro"]).await["rule"], "tenants");
}

#[tokio::test]
async fn a_credential_is_noticed_but_never_shown() {
    let checked =
        check(RULES, &["--url", "http://shop.test/prices/1", "-H", "authorization: Bearer hush"])
            .await;
    checked.exits(0).says("credentialed").never_says("hush");
}

#[tokio::test]
async fn a_request_without_its_identity_is_told_that_it_is_not_cached() {
    assert!(explained("http://shop.test/inbox", &[]).await["not_cached"].is_string());
    assert!(
        explained("http://shop.test/inbox", &["--claim", "sub=ann"]).await["not_cached"].is_null()
    );
}

#[tokio::test]
async fn bad_usage_exits_with_2() {
    check(RULES, &["--url", "/prices/1"]).await.exits(2).says("must be absolute");
    check(RULES, &["--allow", "invalid"]).await.exits(2);
}
