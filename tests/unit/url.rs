use hotcache::url::{Url, UrlError, can_climb};

use crate::test;

#[test]
fn an_absolute_url_is_named_without_scheme_default_port_or_fragment() {
    for (text, name) in [
        ("http://app/a?b", "app/a?b"),
        ("HTTPS://App:443/A#top", "app/A"),
        ("http://app:80", "app/"),
        ("http://app:8080?q", "app:8080/?q"),
        ("http://[::1]:80/", "[::1]/"),
        ("http://app/%41//./", "app/%41//./"),
    ] {
        assert_eq!(Url::parse(text).unwrap().to_string(), name);
    }
}

#[test]
fn anything_else_is_refused_with_a_reason() {
    for (text, error) in [
        ("/a", UrlError::NotAbsolute),
        ("app/a", UrlError::NotAbsolute),
        ("ftp://app/a", UrlError::NotAbsolute),
        ("http:///a", UrlError::NotAbsolute),
        ("http://user:secret@app/", UrlError::ForbiddenCharacter),
        ("http://app/a b", UrlError::ForbiddenCharacter),
        ("http://app/a\r\n", UrlError::ForbiddenCharacter),
        (&format!("http://app/{}", "a".repeat(Url::MAX_LEN)), UrlError::TooLong),
    ] {
        assert_eq!(Url::parse(text), Err(error), "{text:?}");
    }
}

#[test]
fn a_reference_is_resolved_against_its_base() {
    let base = Url::new(b"app", b"/a/b?c");
    for (reference, name) in [
        ("", "app/a/b?c"),
        ("#top", "app/a/b?c"),
        ("?d", "app/a/b?d"),
        ("d?e", "app/a/d?e"),
        ("/d", "app/d"),
        ("//other/d", "other/d"),
        ("https://other", "other/"),
    ] {
        assert_eq!(base.join(reference.as_bytes()).unwrap().to_string(), name);
    }
}

#[test]
fn display_hides_what_looks_like_a_secret() {
    let url = Url::new(b"app", b"/a?id=1&API_Key=s3cret&access_token=s3cret");
    assert_eq!(url.for_display(), "app/a?id=1&API_Key=***&access_token=***");
    let url = Url::new(b"app", b"/keys;v=1;jsessionid=s3cret?id=1");
    assert_eq!(url.for_display(), "app/keys;v=1;jsessionid=***?id=1");
}

#[test]
fn a_path_can_climb_if_any_decoding_gives_a_dot_dot_segment() {
    for path in ["/a/../b", "/a/..", "/a/%2e%2E/b", "/a/..%2Fb", "/a/..%5cb", "/a/..;x/b"] {
        assert!(can_climb(path.as_bytes()), "{path}");
    }
    for path in ["/a/b.c", "/a/./b", "/a/..b", "/a/.../b", "/100%"] {
        assert!(!can_climb(path.as_bytes()), "{path}");
    }
}
