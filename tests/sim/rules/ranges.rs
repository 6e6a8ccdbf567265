//! RFC 9110 §14, answered from a whole response.

use crate::fake::{Fields, Proxy, ok, request, response};
use crate::test;

const WHOLE: &str = "0123456789";
const MODIFIED: &str = "Fri, 01 Jan 2027 10:00:00 GMT";

fn holding_digits() -> Proxy {
    let mut proxy = Proxy::with_rule("");
    let modified = format!("last-modified: {MODIFIED}");
    proxy.fill("/", ok(&["cache-control: max-age=60", "etag: \"1\"", &modified]));
    proxy
}

#[test]
fn one_range_gets_its_part() {
    let mut proxy = holding_digits();
    for (range, content_range, body) in [
        ("0-0", "0-0", "0"),
        ("2-4", "2-4", "234"),
        ("7-", "7-9", "789"),
        ("-2", "8-9", "89"),
        ("8-4294967297", "8-9", "89"),
        ("-10", "0-9", WHOLE),
        ("-11", "0-9", WHOLE),
    ] {
        let part = proxy.get("/", &[&format!("range: bytes={range}")]);
        assert_eq!((part.status, &part.body[..]), (206, body.as_bytes()), "{range}");
        assert_eq!(part.field("content-range"), format!("bytes {content_range}/10"));
        assert_eq!(part.field("content-length"), body.len().to_string());
    }
    assert_eq!(proxy.asked.len(), 1);
}

#[test]
fn a_range_past_the_end_gets_a_416() {
    let mut proxy = holding_digits();
    for range in ["10-", "10-20", "4294967296-"] {
        let refusal = proxy.get("/", &[&format!("range: bytes={range}")]);
        assert_eq!(
            (refusal.status, refusal.field("content-range")),
            (416, "bytes */10".into()),
            "{range}"
        );
    }
}

#[test]
fn several_ranges_a_malformed_one_or_head_get_the_whole() {
    let mut proxy = holding_digits();
    for range in ["bytes=0-1,4-5", "bytes=a-b", "bytes=", "items=0-1"] {
        assert_eq!(proxy.get("/", &[&format!("range: {range}")]).body, WHOLE, "{range}");
    }
    assert_eq!(proxy.exchange(request("HEAD", "/", &["range: bytes=0-1"]), "").status, 200);
}

#[test]
fn if_range_needs_an_exact_strong_validator() {
    let mut proxy = holding_digits();
    for (validator, status) in [
        ("\"1\"", 206),
        (MODIFIED, 206),
        ("\"2\"", 200),
        ("W/\"1\"", 200),
        ("Fri, 01 Jan 2027 11:00:00 GMT", 200),
    ] {
        let answer = proxy.get("/", &["range: bytes=0-1", &format!("if-range: {validator}")]);
        assert_eq!(answer.status, status, "{validator}");
    }
}

#[test]
fn a_cold_range_goes_to_the_origin_and_its_part_is_not_stored() {
    let mut proxy = Proxy::with_rule("");
    proxy.origin =
        response(206, &["cache-control: max-age=60", "content-range: bytes 0-1/10"], "01");
    assert_eq!(proxy.get("/", &["range: bytes=0-1"]).body, "01");
    assert_eq!(proxy.asked[0].field("range"), "bytes=0-1");
    assert!(!proxy.holds("/"));
}
