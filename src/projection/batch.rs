//! A batch's answer: `{"results": {"1": {...}}, "errors": {"2": {"status": 404}}}`.

use bytes::Bytes;

/// What became of one id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Valid JSON. Any other text could pass itself off as another id's.
    Found(Bytes),
    Failed(u16),
    /// The cache had no way to ask the origin for it.
    Unfetched,
}

impl Outcome {
    pub fn size(&self) -> usize {
        match self {
            Self::Found(json) => json.len(),
            Self::Failed(_) | Self::Unfetched => 0,
        }
    }
}

pub fn assemble<'a>(items: impl Iterator<Item = (&'a str, &'a Outcome)> + Clone) -> Vec<u8> {
    const FRAME: usize = 64;
    let size: usize = items.clone().map(|(id, outcome)| id.len() + outcome.size() + 4).sum();
    let (mut results, mut errors) = (Vec::with_capacity(size + FRAME), Vec::new());
    results.extend_from_slice(br#"{"results":{"#);
    for (id, outcome) in items {
        match outcome {
            Outcome::Found(json) => add(&mut results, id, json),
            Outcome::Failed(status) => {
                add(&mut errors, id, format!(r#"{{"status":{status}}}"#).as_bytes());
            }
            Outcome::Unfetched => add(&mut errors, id, br#"{"status":503,"detail":"no-callout"}"#),
        }
    }
    for (members, end) in [(&mut errors, b"}}".as_slice()), (&mut results, br#"},"errors":{"#)] {
        members.pop_if(|last| *last == b',');
        members.extend_from_slice(end);
    }
    results.append(&mut errors);
    results
}

fn add(members: &mut Vec<u8>, id: &str, json: &[u8]) {
    if serde_json::to_writer(&mut *members, id).is_ok() {
        members.push(b':');
        members.extend_from_slice(json);
        members.push(b',');
    }
}
