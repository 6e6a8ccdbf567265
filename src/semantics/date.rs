//! HTTP dates (RFC 9110 §5.6.7).

use std::time::{Duration, SystemTime};

use crate::message::Headers;

/// The longest of the three formats, with `Wednesday`.
const MAX_LEN: usize = 33;
const WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

/// Accepts any letter case, as RFC 9111 §4.2 asks, and a short day name that is the wrong one.
pub fn parse(value: &[u8]) -> Option<SystemTime> {
    let value = Some(value.trim_ascii()).filter(|value| value.len() <= MAX_LEN)?;
    let mut in_word = false;
    let title_case = value.iter().map(|byte| {
        let continues_word = std::mem::replace(&mut in_word, byte.is_ascii_alphabetic());
        char::from(if continues_word {
            byte.to_ascii_lowercase()
        } else {
            byte.to_ascii_uppercase()
        })
    });
    let text = title_case.collect::<String>().replace("Gmt", "GMT");
    httpdate::parse_http_date(&text).ok().or_else(|| {
        let rest = WEEKDAYS.iter().find_map(|day| text.strip_prefix(day))?;
        WEEKDAYS.iter().find_map(|day| httpdate::parse_http_date(&format!("{day}{rest}")).ok())
    })
}

pub fn header(headers: &Headers, name: &str) -> Option<SystemTime> {
    parse(headers.get(name)?)
}

pub fn format(time: SystemTime) -> String {
    // `httpdate` panics outside the years 1970 to 9999.
    let latest = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    httpdate::fmt_http_date(time.clamp(SystemTime::UNIX_EPOCH, latest))
}

/// Zero if `later` is not.
pub fn between(earlier: SystemTime, later: SystemTime) -> Duration {
    later.duration_since(earlier).unwrap_or_default()
}

/// `Retry-After`, in either of its forms (RFC 9110 §10.2.3).
pub fn retry_after(headers: &Headers, wall: SystemTime) -> Option<Duration> {
    let seconds = headers.number("retry-after").map(Duration::from_secs);
    seconds.or_else(|| Some(between(wall, header(headers, "retry-after")?)))
}
