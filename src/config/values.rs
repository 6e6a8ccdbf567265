//! Values that are written as text and checked as they are read.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use bstr::ByteSlice;
use regex_lite::Regex;

use crate::message::{is_field_name, is_field_value};

/// Reads a type through its `FromStr`, from any scalar.
macro_rules! written_as_text {
    ($($name:ident: $expected:literal),* $(,)?) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.trim().parse().map_err(serde::de::Error::custom)
            }
        }

        #[cfg(feature = "schema")]
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": ["string", "integer"], "description": $expected})
            }
        }
    )*};
}
pub(super) use written_as_text;

written_as_text! {
    Span: "A duration with its unit, such as 500ms, 10m or 24h.",
    Size: "A size with its unit, such as 512KiB or 64MiB.",
    Share: "A percentage, such as 10%.",
    Rate: "A number a second, such as 50/s.",
    Name: "Up to 64 letters, digits, `_` and `-`.",
    HeaderName: "A header name, in any letter case.",
    HeaderValue: "A header value.",
    Path: "A path that starts with `/` and has no query.",
    HostPattern: "A host such as api.example.com or *.example.com; without a port, any port.",
    Glob: "A name in which `*` stands for any text.",
    Pattern: "A regular expression that must match the whole text.",
    Token: "A secret of at least 16 characters.",
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const EXAMPLE: &str = "write a number and a unit, such as 500ms, 10m or 24h";
        if text.split(|c: char| !c.is_ascii_alphabetic()).any(|unit| unit == "M") {
            return Err("`M` could mean minutes or months; write `m` or `months`".into());
        }
        // `humantime` panics on some sums near the largest `Duration`; none is reached with these.
        if text.bytes().filter(u8::is_ascii_digit).count() > 11 {
            return Err(format!("more than 11 digits; {EXAMPLE}"));
        }
        match humantime::parse_duration(&text.to_ascii_lowercase()) {
            Ok(span) => Ok(Self(span)),
            Err(_) if text.parse::<f64>().is_ok_and(f64::is_sign_positive) => {
                Err(format!("the unit is missing; {EXAMPLE}"))
            }
            Err(_) => Err(format!("not a duration; {EXAMPLE}")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size: bytesize::ByteSize = text
            .parse()
            .map_err(|_| "not a size; write a number and a unit, such as 512KiB or 64MiB")?;
        Ok(Self(size.as_u64()))
    }
}

/// A fraction from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share(pub f64);

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = if text == "0" { Some(text) } else { text.strip_suffix('%') };
        number
            .and_then(|number| number.trim().parse::<f64>().ok())
            .filter(|percent| (0.0..=100.0).contains(percent))
            .map(|percent| Self(percent / 100.0))
            .ok_or_else(|| "not a percentage from 0% to 100%; write it as in 10%".into())
    }
}

/// Events a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate(pub u32);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split_once('/')
            .filter(|(_, unit)| unit.trim() == "s")
            .and_then(|(number, _)| number.trim().parse().ok())
            .map(Self)
            .ok_or_else(|| "not a rate; write it as in 50/s".into())
    }
}

/// Declares a string that `$clean` accepts, or else `$problem` explains.
macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $problem:literal, $clean:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(super) String);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let clean: fn(&str) -> Option<String> = $clean;
                clean(text).map(Self).ok_or_else(|| $problem.into())
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<[u8]> for $name {
            fn as_ref(&self) -> &[u8] {
                self.0.as_bytes()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

checked_string! {
    /// Safe to put in a metric's name or a header.
    Name, "a name takes 1 to 64 letters, digits, `_` and `-`", |text| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        ((1..=64).contains(&text.len()) && text.chars().all(is_allowed)).then(|| text.into())
    }
}

checked_string! {
    HeaderName, "not a header name", |text| {
        Some(text.to_ascii_lowercase()).filter(|name| is_field_name(name.as_bytes()))
    }
}

checked_string! {
    HeaderValue, "a header value cannot hold control characters", |text| {
        is_field_value(text.as_bytes()).then(|| text.into())
    }
}

checked_string! {
    Path, "a path starts with `/`, is percent-encoded, and has no query, `{name}` or final `*`", |text| {
        let is_allowed = |c: char| c.is_ascii_graphic() && !"?#{}".contains(c);
        let is_path = text.starts_with('/') && !text.ends_with('*');
        (is_path && text.chars().all(is_allowed)).then(|| text.into())
    }
}

checked_string! {
    HostPattern, "not a host; write it as in api.example.com or *.example.com", |text| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
        let literal = text.strip_prefix('*').unwrap_or(text);
        let url = crate::url::Url::new(text.as_bytes(), b"");
        (!text.is_empty() && literal.chars().all(is_allowed)).then(|| url.to_string())
    }
}

impl HostPattern {
    /// `host` is a [`Url`](crate::url::Url)'s.
    pub fn matches(&self, host: &[u8]) -> bool {
        [host, without_port(host)].iter().any(|host| match self.0.strip_prefix('*') {
            Some(suffix) => host.ends_with(suffix.as_bytes()),
            None => *host == self.0.as_bytes(),
        })
    }
}

pub(super) fn without_port(host: &[u8]) -> &[u8] {
    match host.rsplit_once_str(":") {
        Some((name, port)) if !port.ends_with(b"]") => name,
        _ => host,
    }
}

checked_string! {
    Glob, "a pattern cannot be empty", |text| (!text.is_empty()).then(|| text.into())
}

impl Glob {
    pub fn matches(&self, name: &[u8]) -> bool {
        let mut literals = self.0.split('*').map(str::as_bytes);
        let Some(rest) = literals.next().and_then(|first| name.strip_prefix(first)) else {
            return false;
        };
        let Some(last) = literals.next_back() else { return rest.is_empty() };
        literals
            .try_fold(rest, |rest, literal| Some(rest.split_once_str(literal)?.1))
            .is_some_and(|rest| rest.ends_with(last))
    }

    pub fn any_matches(globs: &[Self], name: &[u8]) -> bool {
        globs.iter().any(|glob| glob.matches(name))
    }
}

#[derive(Clone, Debug)]
pub struct Pattern {
    whole: Regex,
    literal_prefix: String,
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let compile = |source: &str| {
            Regex::new(source).map_err(|error| format!("not a regular expression: {error}"))
        };
        // Compiled alone first, so that `a)|(b` cannot break out of the anchors.
        compile(text)?;
        let is_literal = |c: &char| c.is_ascii_alphanumeric() || "/_-".contains(*c);
        let mut literal_prefix: String =
            text.trim_start_matches('^').chars().take_while(is_literal).collect();
        // A quantifier may follow the last literal, and an alternative has its own start.
        literal_prefix.pop();
        if text.contains('|') {
            literal_prefix.clear();
        }
        Ok(Self { whole: compile(&format!("^(?:{text})$"))?, literal_prefix })
    }
}

impl Pattern {
    pub fn matches(&self, text: &[u8]) -> bool {
        text.to_str().is_ok_and(|text| self.whole.is_match(text))
    }

    /// What every match starts with.
    pub(super) fn literal_prefix(&self) -> &str {
        &self.literal_prefix
    }
}

/// A secret. It prints as nothing, and compares in constant time.
#[derive(Clone)]
pub struct Token(String);

impl FromStr for Token {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() < 16 {
            return Err("a token needs at least 16 characters; try `openssl rand -hex 24`".into());
        }
        // Everyone who can read the config would know such a token.
        if ["${", "$(", "{{"].iter().any(|placeholder| text.starts_with(placeholder)) {
            return Err("variables are not expanded here; use `token_env`".into());
        }
        if !is_field_value(text.as_bytes()) {
            return Err("a token cannot hold control characters".into());
        }
        Ok(Self(text.into()))
    }
}

impl Token {
    pub fn accepts(&self, offered: &[u8]) -> bool {
        // Digests hide the length, and `blake3::Hash` compares in constant time.
        blake3::hash(self.0.as_bytes()) == blake3::hash(offered)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
