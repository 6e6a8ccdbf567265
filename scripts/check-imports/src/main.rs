//! A dependency can bring in an import, such as wasm-bindgen's, that builds cleanly and then makes
//! Envoy refuse the module. This catches it at build time.

use std::error::Error;
use std::process::ExitCode;

use wasmparser::{Parser, Payload};

const WASI_CALLS: [&str; 4] = ["clock_time_get", "random_get", "environ_get", "environ_sizes_get"];

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: hotcache-check-imports MODULE")?;
    let foreign = foreign_imports(&std::fs::read(&path)?)?;
    for import in &foreign {
        eprintln!("error: {path} imports {import}, which is not part of the host's contract");
    }
    Ok(if foreign.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn foreign_imports(module: &[u8]) -> wasmparser::Result<Vec<String>> {
    let mut foreign = Vec::new();
    for payload in Parser::new(0).parse_all(module) {
        let Payload::ImportSection(section) = payload? else { continue };
        for import in section.into_imports() {
            let import = import?;
            if !is_provided(import.module, import.name) {
                foreign.push(format!("{}.{}", import.module, import.name));
            }
        }
    }
    Ok(foreign)
}

fn is_provided(module: &str, name: &str) -> bool {
    match module {
        "env" => name.starts_with("proxy_"),
        "wasi_snapshot_preview1" => WASI_CALLS.contains(&name),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_imports_outside_the_contract_are_reported() {
        let header = b"\0asm\x01\0\0\0".as_slice();
        let imports = b"\x02\x1b\x02\x03env\x09proxy_log\0\0\x03env\x03now\0\0".as_slice();
        let module = [header, imports].concat();
        assert_eq!(foreign_imports(&module).unwrap(), ["env.now"]);
    }
}
