//! From a row to its URL.

use std::collections::HashMap;
use std::str::FromStr;

use hotcache::url::Url;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::value::RawValue;

/// All but what clients leave as it is in an id.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':').remove(b'@');

/// A JSON object whose numbers keep their exact text.
pub struct Row<'a>(HashMap<String, &'a RawValue>);

impl<'a> Row<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Self, String> {
        serde_json::from_slice(json).map(Self).map_err(|error| match error.is_data() {
            true => "not a JSON object".into(),
            false => format!("not JSON: {error}"),
        })
    }

    /// A string, number or boolean, as text.
    pub fn text(&self, column: &str) -> Result<String, String> {
        let json = self.0.get(column).map_or("null", |value| value.get());
        match json.as_bytes().first() {
            Some(b'"') => {
                serde_json::from_str(json).map_err(|error| format!("`{column}`: {error}"))
            }
            Some(b'n') => Err(format!("`{column}` is missing")),
            Some(b'{' | b'[') => Err(format!("`{column}` is not a string or a number")),
            _ => Ok(json.into()),
        }
    }

    pub fn number(&self, column: &str) -> Result<u64, String> {
        self.text(column)?
            .parse()
            .map_err(|_| format!("`{column}` is not an unsigned 64-bit integer"))
    }
}

/// An absolute URL with `{column}` in its path or query.
#[derive(Clone, Debug)]
pub struct Template {
    start: String,
    /// Each column, and the text after it.
    rest: Vec<(String, String)>,
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut pieces = text.split('{');
        let start = pieces.next().unwrap_or_default();
        let piece = |piece: &str| {
            let (column, after) = piece.split_once('}').filter(|(column, _)| !column.is_empty())?;
            (!after.contains('}')).then(|| (column.into(), after.into()))
        };
        let rest: Vec<_> =
            pieces.map(piece).collect::<Option<_>>().ok_or("write each column as {name}")?;
        Url::parse(text).map_err(|error| error.to_string())?;
        if rest.is_empty() || start.matches('/').count() < 3 {
            return Err("needs a column after the host, as in http://host/profiles/{id}".into());
        }
        Ok(Self { start: start.into(), rest })
    }
}

impl Template {
    /// A value stays inside its own path segment or query parameter.
    pub fn url(&self, row: &Row) -> Result<Url, String> {
        let mut url = self.start.clone();
        for (column, after) in &self.rest {
            let value = row.text(column)?;
            if matches!(value.as_str(), "" | "." | "..") {
                return Err(format!("`{column}` is {value:?}, which cannot be part of a URL"));
            }
            url.extend(utf8_percent_encode(&value, ESCAPED));
            url.push_str(after);
        }
        Url::parse(url).map_err(|error| format!("the URL {error}"))
    }

    /// What all of its URLs start with.
    pub fn prefix(&self) -> Url {
        Url::parse(&self.start).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(template: &str, row: &str) -> Result<String, String> {
        template.parse::<Template>()?.url(&Row::parse(row.as_bytes())?).map(|url| url.to_string())
    }

    #[test]
    fn columns_fill_the_path_and_the_query() {
        let row = r#"{"id": 18446744073709551616, "lang": "urn:de"}"#;
        assert_eq!(
            url("https://H:443/p/{id}?l={lang}", row).unwrap(),
            "h/p/18446744073709551616?l=urn:de"
        );
    }

    #[test]
    fn a_value_cannot_leave_its_place() {
        assert_eq!(
            url("http://h/p/{id}", r#"{"id": "../a?b#c d"}"#).unwrap(),
            "h/p/..%2Fa%3Fb%23c%20d"
        );
        for row in
            [r#"{"id": ".."}"#, r#"{"id": ""}"#, r#"{"id": null}"#, r#"{"id": [1]}"#, "{}", "7"]
        {
            assert!(url("http://h/p/{id}", row).is_err(), "{row}");
        }
    }

    #[test]
    fn a_template_has_a_fixed_host_and_a_column() {
        for template in
            ["/p/{id}", "http://{id}/p", "http://h{id}", "http://h/p", "http://h/{", "http://h/{}"]
        {
            assert!(template.parse::<Template>().is_err(), "{template}");
        }
    }
}
