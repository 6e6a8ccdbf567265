//! Tells what kind of file it has been given, and finds the configs in it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use bstr::ByteSlice;
use hotcache::config::{check_nesting, likely_cause};
use serde::Deserialize;
use yaml_serde::Value;

use super::site::Site;
use super::{envoy, manifest};
use crate::text::without_bom;

/// Room for the config dump of a large mesh.
const MAX_FILE: u64 = 64 << 20;

/// At least one.
pub fn sites(file: &Path, plugin: &str) -> anyhow::Result<Vec<Site>> {
    let text = read(file)?;
    // The filter takes an empty config, but an empty file is more often a failed export.
    ensure!(!text.trim_ascii().is_empty(), "it is empty; the default config is `{{}}`");
    check_nesting(&text)?;
    let documents = match documents(&text) {
        Ok(documents) => documents,
        Err(error) if ["apiVersion", "typed_config"].iter().any(|sign| text.contains_str(sign)) => {
            return Err(with_cause(error, &text));
        }
        // The filter's loader will say what is wrong, in the words that Envoy's log would have.
        Err(_) => Vec::new(),
    };
    if !documents
        .iter()
        .any(|document| manifest::is_manifest(document) || envoy::is_envoy(document))
    {
        return Ok(vec![Site { config: text, ..Site::default() }]);
    }
    let mut sites = manifest::sites(&documents, plugin);
    sites.extend(documents.iter().flat_map(|document| envoy::sites(document, plugin)));
    ensure!(
        !sites.is_empty(),
        "no wasm plugin has `{plugin}` in its name or its module's; name yours with --plugin"
    );
    Ok(sites)
}

fn with_cause(error: yaml_serde::Error, text: &[u8]) -> anyhow::Error {
    match error.location().and_then(|location| likely_cause(&text.to_str_lossy(), location.line()))
    {
        Some(cause) => anyhow!("{error}; {cause}"),
        None => error.into(),
    }
}

fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    let input: Box<dyn Read> = if file == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(file).context("cannot open it")?)
    };
    let mut text = Vec::new();
    input.take(MAX_FILE + 1).read_to_end(&mut text).context("cannot read it")?;
    ensure!(text.len() as u64 <= MAX_FILE, "larger than {} MiB", MAX_FILE >> 20);
    Ok(text)
}

fn documents(text: &[u8]) -> Result<Vec<Value>, yaml_serde::Error> {
    yaml_serde::Deserializer::from_slice(without_bom(text))
        .map(|document| {
            let mut value = Value::deserialize(document)?;
            value.apply_merge()?;
            Ok(value)
        })
        .collect()
}
