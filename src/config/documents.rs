//! Settings for answering many requests from one stored JSON document.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Deserialize;

use super::values::{HeaderName, HeaderValue, Path, Pattern, written_as_text};
use super::{Mode, Rule};
use crate::projection::Template;

/// Answers `?fields=a,b.c` from the whole document, which must be fit for every caller of the rule.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Projection {
    /// The query parameter that lists the fields.
    pub query: String,
}

/// Answers `?ids=1,2` from the entries of single requests. Whoever may call it may read every item.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Batch {
    pub path: Path,
    /// The query parameter that lists the ids.
    pub query: String,
    /// An item's path, as a caller would send it.
    pub item: ItemPath,
    /// Defaults to letters, digits and `_:-`.
    pub id_pattern: Option<Pattern>,
    /// How many items one batch fetches at a time.
    #[serde(default = "default_concurrency")]
    pub concurrency: u16,
    /// Whether the origin answers `path` itself, in the same format. If so it gets the batches whose
    /// items the cache cannot fetch.
    #[serde(default)]
    pub origin_batches: bool,
    /// How to fetch an item without Envoy's router. Absent, the cache learns it from real requests.
    pub upstream: Option<Upstream>,
}

fn default_concurrency() -> u16 {
    32
}

/// What the item's route does to a request. Whatever is left out, it does not change.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Upstream {
    /// A cluster that takes callouts. Defaults to the route's.
    pub cluster: Option<String>,
    /// The rewritten host.
    pub host: Option<HeaderValue>,
    /// The rewritten path.
    pub path: Option<ItemPath>,
    /// Headers to set.
    #[serde(default)]
    pub headers: BTreeMap<HeaderName, HeaderValue>,
}

#[derive(Clone, Debug)]
pub struct ItemPath(pub Template);

written_as_text! {
    ItemPath: "A path with one `{id}` in it, such as /profiles/{id}.",
}

impl FromStr for ItemPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self)
    }
}

impl Rule {
    pub fn has_documents(&self) -> bool {
        self.projection.is_some() || self.batch.is_some()
    }

    /// Whether a query parameter lists fields or ids, which the cache applies itself.
    pub fn is_document_query(&self, path: &[u8], name: &[u8]) -> bool {
        let lists_ids =
            |batch: &Batch| batch.query.as_bytes() == name && batch.path.as_bytes() == path;
        // In any other mode the origin sees the parameter, and may obey it.
        self.mode == Mode::Serve
            && (self.projection.as_ref().is_some_and(|fields| fields.query.as_bytes() == name)
                || self.batch.as_ref().is_some_and(lists_ids))
    }
}
