use hotcache::admin::call::{Call, Refusal, purge_in_body};
use hotcache::message::Headers;
use hotcache::store::{Purge, Selector, Strength};
use hotcache::url::Url;

use crate::{headers, test};

fn read(method: &str, target: &str, lines: &[&str]) -> Result<Call, Refusal> {
    let mut request = headers(lines);
    request.push(":method", method);
    Call::read(target.as_bytes(), &request)
}

fn pushed(lines: &[&str]) -> Result<Headers, u16> {
    match read("PUT", "/entry?url=http://app/", lines).map_err(|refusal| refusal.status)? {
        Call::Push { headers, .. } => Ok(headers),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_purge_reads_the_same_from_a_query_and_from_a_body() {
    let url = Selector::Url(Url::new(b"app", b"/a?b&c"));
    for (query, body, purge) in [
        (
            "url=http://app/a%3Fb%26c&version=18446744073709551615",
            r#"{"url": "http://app/a?b&c", "version": "18446744073709551615"}"#,
            Purge { version: Some(u64::MAX), ..Purge::hard(url) },
        ),
        (
            "prefix=https://APP/a/",
            r#"{"prefix": "https://APP/a/"}"#,
            Purge::hard(Selector::Prefix(Url::new(b"app", b"/a/"))),
        ),
        (
            "tag=t&soft=true",
            r#"{"tag": "t", "soft": true}"#,
            Purge { strength: Strength::Soft, ..Purge::hard(Selector::Tag("t".into())) },
        ),
        ("all=true", r#" {"all": true}"#, Purge::hard(Selector::Prefix(Url::default()))),
    ] {
        assert_eq!(purge_in_body(body.as_bytes()).as_ref(), Ok(&purge));
        assert_eq!(read("POST", &format!("/purge?{query}"), &[]), Ok(Call::Purge(Some(purge))));
    }
}

#[test]
fn a_malformed_call_gets_a_4xx_that_names_the_problem() {
    for (method, target, status, problem) in [
        ("GET", "/purge?all=true", 405, "takes POST"),
        ("DELETE", "/entry", 405, "takes GET or PUT"),
        ("POST", "/flush", 404, "no such call"),
        ("POST", "/purge?all=false", 400, "exactly one"),
        ("POST", "/purge?all=true&tag=t", 400, "exactly one"),
        ("POST", "/purge?all=yes", 400, "all: must be true or false"),
        ("POST", "/purge?tag=", 400, "tag: must have"),
        ("POST", "/purge?tag=a&tag=b", 400, "tag: given twice"),
        ("POST", "/purge?tag=t&version=1", 400, "version: goes only with url"),
        ("POST", "/purge?url=/a", 400, "url: must be absolute"),
        ("POST", "/purge?url=http://app/a?b&c", 400, "percent-encoded"),
        ("POST", "/purge?url=http://app/&version=-1", 400, "version: must be"),
        ("GET", "/entry", 400, "give one parameter"),
    ] {
        let refusal = read(method, target, &[]).unwrap_err();
        assert!(refusal.status == status && refusal.problem.contains(problem), "{refusal:?}");
    }
}

#[test]
fn a_malformed_body_names_its_problem_too() {
    for (body, problem) in [
        ("", "must be a JSON object"),
        (r#"["http://app/"]"#, "must be a JSON object"),
        ("{}", "exactly one"),
        (r#"{"uri": "http://app/"}"#, "unknown field"),
        (r#"{"url": "http://app/", "version": 7}"#, "version"),
        (r#"{"all": true} {"#, "trailing"),
    ] {
        let refusal = purge_in_body(body.as_bytes()).unwrap_err();
        assert!(refusal.status == 400 && refusal.problem.contains(problem), "{refusal:?}");
    }
}

#[test]
fn a_push_keeps_only_the_fields_that_describe_the_response() {
    let of_the_call =
        ["authorization: 1", "cookie: a=1", "x-hotcache-token: 1", "content-length: 2"];
    let of_the_response = ["content-type: a/b", "etag: \"1\"", "x-hotcache-header-link: <a>"];
    let kept = pushed(&[of_the_call.as_slice(), &of_the_response].concat());
    assert_eq!(kept, Ok(headers(&["content-type: a/b", "etag: \"1\"", "link: <a>"])));
}

#[test]
fn a_push_is_refused_for_fields_that_are_unfit_to_send() {
    for line in [
        "x-hotcache-header-content-length: 1",
        "x-hotcache-header-connection: close",
        "x-hotcache-header-:status: 500",
        "x-hotcache-header-: 1",
        "etag: 1\r\nset-cookie: a=1",
    ] {
        assert_eq!(pushed(&[line]), Err(400), "{line}");
    }
    assert_eq!(pushed(&["x-hotcache-header-a: 1"; 101]), Err(431));
}
