//! Settings for answering many requests from one stored JSON document.

use serde::Deserialize;

use super::values::{Path, Pattern};

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Projection {
    /// The query parameter that lists the fields.
    pub query: String,
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Batch {
    pub path: Path,
    /// The query parameter that lists the ids.
    pub query: String,
    /// An item's path, with `{id}` in it.
    pub item: String,
    /// Defaults to letters, digits and `_:-`.
    pub id_pattern: Option<Pattern>,
}
