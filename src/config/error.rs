//! What is wrong with a config, and where. A message never quotes a value: it might be a token.

use std::fmt;

const MISSING_SEPARATOR: &str = "put a colon and a space between a key and its value";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    /// As in `rules[0].default_ttl`; empty for the document as a whole.
    pub path: String,
    pub problem: String,
    pub line: Option<usize>,
}

impl ConfigError {
    pub(super) fn new(path: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { path: path.into(), problem: problem.into(), line: None }
    }

    /// The scanner's complaints describe its own state; the line itself often shows the real cause.
    pub(super) fn with_cause_in(self, text: &str) -> Self {
        let cause = self.line.and_then(|line| likely_cause(text, line));
        match cause.filter(|cause| *cause != self.problem) {
            Some(cause) => Self { problem: format!("{}; {cause}", self.problem), ..self },
            None => self,
        }
    }
}

/// A slip of typing or pasting on the line that YAML failed to read, counting from 1.
pub fn likely_cause(text: &str, line: usize) -> Option<&'static str> {
    let line = text.lines().nth(line.checked_sub(1)?)?;
    if line.trim_start_matches(' ').starts_with('\t') && !text.trim_start().starts_with('{') {
        Some("YAML is indented with spaces, not tabs")
    } else if line.starts_with("```") {
        Some("remove the Markdown fence")
    } else if line.contains('\u{a0}') {
        Some("the line has a no-break space; type an ordinary one")
    } else if line.contains("<<:") {
        Some("merge keys are not supported; write the keys out")
    } else if [" *", "[*"].iter().any(|start| line.contains(start)) {
        Some("put a value that starts with `*` in quotes")
    } else if line.contains("\\ud8") || line.contains("\\uD8") {
        Some("write the character itself, not a surrogate pair")
    } else if has_cramped_key(line) {
        Some(MISSING_SEPARATOR)
    } else {
        None
    }
}

/// As in `memory:64MiB`, which YAML takes for one word.
fn has_cramped_key(line: &str) -> bool {
    let is_key = |key: &str| key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let pair = line.trim_start_matches([' ', '-']).trim_end().split_once(':');
    pair.is_some_and(|(key, rest)| {
        is_key(key) && !rest.is_empty() && !rest.starts_with([' ', '\t', '/'])
    })
}

impl std::error::Error for ConfigError {}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path.escape_debug())?;
        }
        f.write_str(&self.problem)?;
        self.line.map_or(Ok(()), |line| write!(f, " (line {line})"))
    }
}

impl From<serde_path_to_error::Error<yaml_serde::Error>> for ConfigError {
    fn from(error: serde_path_to_error::Error<yaml_serde::Error>) -> Self {
        let path = error.path().to_string().trim_matches(['.', '?']).to_owned();
        let line = error.inner().location().map(|location| location.line());
        if let Some(path) = up_to_cramped_token(&path) {
            return Self { path: path.into(), problem: MISSING_SEPARATOR.into(), line };
        }
        // The parser wraps its message in a shorter path and a position.
        let message = error.inner().to_string();
        let message = match message.split_once(": ") {
            Some((own_path, rest)) if path.starts_with(own_path) => rest,
            _ => &message,
        };
        let message = message.split_once(" at line ").map_or(message, |(message, _)| message);
        Self { path, problem: reword(message), line }
    }
}

/// In `{token:secret}` the value has become a part of the key, and so of the path.
fn up_to_cramped_token(path: &str) -> Option<&str> {
    let (key, _) = path.split_once(|c: char| c.is_whitespace() || ":：=".contains(c))?;
    key.to_ascii_lowercase().ends_with("token").then_some(key)
}

fn reword(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return message.into();
    };
    let noun = match found.split(" `").next() {
        Some("unknown field") => "key",
        Some("unknown variant") => "value",
        _ if expected.starts_with("struct ") => return "expected a map of keys".into(),
        _ if expected == "a sequence" => return "expected a list, as in [a, b]".into(),
        _ if expected == "u16" => return "expected a whole number up to 65535".into(),
        _ => return format!("expected {expected}"),
    };
    let written = found.split('`').nth(1).unwrap_or_default().to_ascii_lowercase();
    let similarity = |name: &str| strsim::jaro_winkler(&written, name);
    let valid = expected.split('`').skip(1).step_by(2);
    match valid.max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
        Some(nearest) if similarity(nearest) > 0.7 => {
            format!("unknown {noun}; did you mean `{nearest}`?")
        }
        _ => format!("unknown {noun}; expected {expected}"),
    }
}
