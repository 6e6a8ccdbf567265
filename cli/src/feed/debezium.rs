//! What a Debezium change event means for the cache.

use std::borrow::Cow;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use hotcache::url::Url;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::tier::load::{Row, Template};

/// What Debezium writes in place of a large value that an update left unchanged: as text, and as
/// bytes in base64.
const PLACEHOLDERS: [&str; 2] =
    ["__debezium_unavailable_value", "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="];

#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    Row {
        url: Url,
        version: u64,
        /// `None` if the event does not have the whole row.
        json: Option<Bytes>,
    },
    /// `version` is the lowest that may be stored from now on.
    Gone {
        url: Url,
        version: u64,
    },
    Truncated {
        prefix: Url,
    },
}

#[derive(Debug, Default)]
pub struct Event {
    pub changes: Vec<Change>,
    pub committed: Option<SystemTime>,
    /// Its table, if no route takes that.
    pub unmapped: Option<String>,
}

/// `[table=]template`.
#[derive(Clone, Debug)]
pub struct Route {
    table: Option<String>,
    template: Template,
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = text.split_once('=').filter(|(table, _)| !table.contains('/'));
        let template = named.map_or(text, |(_, template)| template).parse()?;
        Ok(Self { table: named.map(|(table, _)| table.into()), template })
    }
}

#[derive(clap::Args)]
pub struct Mapping {
    /// The URL of a row, such as 'http://api.example.com/profiles/{id}'. Repeat it for several URLs;
    /// with `table=` in front it applies to that table only
    #[arg(long = "url", value_name = "[TABLE=]TEMPLATE", required = true)]
    routes: Vec<Route>,
    /// Take the version from this column, not from the source's LSN, SCN or binlog position
    #[arg(long, value_name = "COLUMN")]
    version_column: Option<String>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    /// Holds the event when the converter writes schemas.
    #[serde(borrow)]
    payload: Option<Box<Envelope<'a>>>,
    op: Option<Cow<'a, str>>,
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    source: Option<&'a RawValue>,
    ts_ms: Option<u64>,
    schema: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
}

impl Envelope<'_> {
    /// Whether it is a heartbeat, a schema change or a transaction marker. A bare row, as Debezium's
    /// flattening writes it, may have columns of the same names, but hardly with such values.
    fn is_notice(&self) -> bool {
        let is_object = |json: &RawValue| json.get().starts_with('{');
        let is_marker = |json: &RawValue| matches!(json.get(), r#""BEGIN""# | r#""END""#);
        self.before.or(self.after).is_none()
            && (self.ts_ms.is_some()
                || self.source.or(self.schema).is_some_and(is_object)
                || self.status.is_some_and(is_marker))
    }
}

impl Mapping {
    pub fn read(&self, json: &[u8]) -> Result<Event, String> {
        // Kafka's own tombstone, which follows each delete.
        if matches!(json, b"" | b"null" | b"NULL" | b"default") {
            return Ok(Event::default());
        }
        let outer: Envelope =
            serde_json::from_slice(json).map_err(|error| match error.is_data() {
                true => "not a Debezium event".into(),
                false => format!("not JSON: {error}"),
            })?;
        let event = outer.payload.as_deref().unwrap_or(&outer);
        let Some(op) = &event.op else {
            return event.is_notice().then(Event::default).ok_or_else(|| "`op` is missing".into());
        };
        let source = row(event.source, "source")?;
        let table = source.text("table").ok();
        let routes: Vec<_> = self
            .routes
            .iter()
            .filter(|route| route.table.is_none() || route.table == table)
            .collect();
        let mut changes = Vec::new();
        for route in &routes {
            self.map(op, event, &source, &route.template, &mut changes)?;
        }
        let committed = source.number("ts_ms").ok().map(Duration::from_millis);
        Ok(Event {
            changes,
            committed: committed.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time)),
            unmapped: routes.is_empty().then(|| table.unwrap_or_default()),
        })
    }

    fn map(
        &self,
        op: &str,
        event: &Envelope,
        source: &Row,
        template: &Template,
        changes: &mut Vec<Change>,
    ) -> Result<(), String> {
        let version = |row: &Row| match &self.version_column {
            Some(column) => row.number(column),
            None => log_position(source),
        };
        // One above the delete's own version, which an insert in the same transaction can share.
        let gone = |url, version: u64| Change::Gone { url, version: version.saturating_add(1) };
        match op {
            "c" | "r" | "u" => {
                let after = row(event.after, "after")?;
                let (url, version) = (template.url(&after)?, version(&after)?);
                // `before` is often absent or partial, and then the URL has not changed.
                let former = row(event.before, "before").and_then(|before| template.url(&before));
                changes.extend(
                    former.ok().filter(|former| *former != url).map(|former| gone(former, version)),
                );
                let is_whole = |json: &&str| !PLACEHOLDERS.iter().any(|mark| json.contains(mark));
                let json = event.after.map(RawValue::get).filter(is_whole);
                let json = json.map(|json| Bytes::from(json.to_owned()));
                changes.push(Change::Row { url, version, json });
            }
            "d" => {
                let before = row(event.before, "before")?;
                changes.push(gone(template.url(&before)?, version(&before)?));
            }
            "t" => changes.push(Change::Truncated { prefix: template.prefix() }),
            "m" => {}
            _ => return Err("`op` is not one of c, r, u, d, t and m".into()),
        }
        Ok(())
    }
}

fn row<'a>(json: Option<&'a RawValue>, name: &str) -> Result<Row<'a>, String> {
    let json = json.ok_or_else(|| format!("`{name}` is missing"))?;
    Row::parse(json.get().as_bytes()).map_err(|problem| format!("`{name}` is {problem}"))
}

/// PostgreSQL's LSN, Oracle's SCN, or MySQL's binlog position.
fn log_position(source: &Row) -> Result<u64, String> {
    let position = source
        .number("lsn")
        .or_else(|_| source.number("scn"))
        .ok()
        .or_else(|| binlog_position(source));
    position.ok_or_else(|| {
        "`source` has no usable lsn, scn or binlog position; try --version-column".into()
    })
}

/// 20 bits of file number, 32 of offset, and 12 of row within the binlog event.
fn binlog_position(source: &Row) -> Option<u64> {
    let file: u64 = source.text("file").ok()?.rsplit_once('.')?.1.parse().ok()?;
    let (offset, row) = (source.number("pos").ok()?, source.number("row").unwrap_or(0));
    (file < 1 << 20 && offset < 1 << 32).then(|| file << 44 | offset << 12 | row.min(0xfff))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn changes(event: &Value) -> Result<Vec<Change>, String> {
        let routes = vec!["people=http://h/p/{id}".parse().unwrap()];
        Mapping { routes, version_column: None }
            .read(event.to_string().as_bytes())
            .map(|event| event.changes)
    }

    fn url(id: u32) -> Url {
        Url::parse(format!("http://h/p/{id}")).unwrap()
    }

    fn version(mut source: Value) -> u64 {
        source["table"] = "people".into();
        match changes(&json!({"op": "c", "after": {"id": 1}, "source": source})).unwrap()[..] {
            [Change::Row { version, .. }] => version,
            ref other => panic!("{other:?}"),
        }
    }

    #[test]
    fn each_database_gives_a_version_that_rises() {
        assert_eq!(version(json!({"lsn": 24023128})), 24023128);
        assert_eq!(version(json!({"scn": "18446744073709551615"})), u64::MAX);
        let binlog = |file, pos, row| version(json!({"file": file, "pos": pos, "row": row}));
        assert!(binlog("bin.000003", 154, 0) < binlog("bin.000003", 154, 1));
        assert!(binlog("bin.000003", u32::MAX, 9000) < binlog("bin.000004", 4, 0));
    }

    #[test]
    fn a_row_that_changes_its_url_leaves_a_tombstone_at_the_old_one() {
        let source = json!({"table": "people", "lsn": 7});
        let update = json!({"op": "u", "before": {"id": 1}, "after": {"id": 2}, "source": source});
        let stored = Change::Row { url: url(2), version: 7, json: Some(r#"{"id":2}"#.into()) };
        let expected = vec![Change::Gone { url: url(1), version: 8 }, stored];
        assert_eq!(changes(&json!({"schema": {}, "payload": update})), Ok(expected));
    }

    #[test]
    fn notices_and_other_tables_change_nothing() {
        let elsewhere = json!({"op": "c", "after": {}, "source": {"table": "jobs"}});
        let schema_change = json!({"source": {}, "ddl": "ALTER TABLE people"});
        for event in
            [Value::Null, json!({"ts_ms": 1}), json!({"status": "END"}), schema_change, elsewhere]
        {
            assert_eq!(changes(&event), Ok(vec![]), "{event}");
        }
    }

    #[test]
    fn a_bad_event_says_what_it_lacks() {
        let source = json!({"table": "people", "lsn": 7});
        let flattened = json!({"id": 1, "status": "active", "source": "web"});
        assert_eq!(changes(&flattened), Err("`op` is missing".into()));
        assert_eq!(
            changes(&json!({"op": "d", "source": source})),
            Err("`before` is missing".into())
        );
        assert_eq!(
            changes(&json!({"op": "c", "after": {}, "source": source})),
            Err("`id` is missing".into())
        );
    }
}
