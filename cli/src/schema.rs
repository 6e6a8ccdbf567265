//! `hotcache schema`: the configuration's JSON Schema, for editors.

use std::process::ExitCode;

use hotcache::config::Config;

use crate::output;

pub fn run() -> anyhow::Result<ExitCode> {
    output::write(&format!("{:#}\n", schemars::schema_for!(Config).as_value()))?;
    Ok(ExitCode::SUCCESS)
}
