//! Events on standard input: one a line, bare or in the envelope that `kcat -J` writes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;

use super::source::{BATCH, Message, Source};
use crate::tier::load::{Line, read_lines};

/// For each Kafka partition, the last offset stored. Bare lines count as one partition, named after
/// the first of them so that a checkpoint never skips the start of some other input.
type Offsets = BTreeMap<String, u64>;

pub struct Stdin {
    lines: mpsc::Receiver<io::Result<Line>>,
    rejects: PathBuf,
    checkpoint: Option<PathBuf>,
    resume_after: Offsets,
    stored: Offsets,
    name_of_input: Option<String>,
}

pub struct Receipt {
    partition: String,
    offset: u64,
    /// Holds back the reader until the batch is done.
    _line: Line,
}

#[derive(Deserialize)]
struct Kcat {
    topic: String,
    partition: u32,
    offset: u64,
    payload: Option<String>,
}

impl Stdin {
    pub fn open(rejects: PathBuf, checkpoint: Option<PathBuf>) -> anyhow::Result<Self> {
        let stored = match &checkpoint {
            Some(path) => {
                read_checkpoint(path).with_context(|| format!("cannot read {}", path.display()))?
            }
            None => Offsets::new(),
        };
        let lines = read_lines(io::stdin());
        Ok(Self {
            lines,
            rejects,
            checkpoint,
            resume_after: stored.clone(),
            stored,
            name_of_input: None,
        })
    }

    fn message(&mut self, line: Line) -> Message<Receipt> {
        let (position, text, partition, offset) = match serde_json::from_slice(&line.text) {
            Ok(Kcat { topic, partition, offset, payload }) => {
                let partition = format!("{topic} [{partition}]");
                let text = Bytes::from(payload.unwrap_or_default());
                (format!("{partition} offset {offset}"), text, partition, offset)
            }
            Err(_) => {
                let name = || format!("lines of {:.16}", blake3::hash(&line.text).to_hex());
                let partition = self.name_of_input.get_or_insert_with(name).clone();
                (format!("line {}", line.number), line.text.clone(), partition, line.number)
            }
        };
        let problem = line.whole().err();
        Message { position, text, problem, receipt: Receipt { partition, offset, _line: line } }
    }
}

impl Source for Stdin {
    type Receipt = Receipt;

    async fn next(&mut self) -> anyhow::Result<Option<Vec<Message<Receipt>>>> {
        let mut lines = Vec::new();
        let read =
            tokio::time::timeout(Duration::from_secs(1), self.lines.recv_many(&mut lines, BATCH));
        if read.await == Ok(0) {
            return Ok(None);
        }
        let mut messages = Vec::with_capacity(lines.len());
        for line in lines {
            let message = self.message(line.context("cannot read standard input")?);
            let Receipt { partition, offset, .. } = &message.receipt;
            if self.resume_after.get(partition).is_none_or(|last| offset > last) {
                messages.push(message);
            }
        }
        Ok(Some(messages))
    }

    async fn keep(&mut self, message: &Message<Receipt>, problem: &str) -> anyhow::Result<()> {
        let event = String::from_utf8_lossy(&message.text);
        let entry = json!({"position": message.position, "problem": problem, "event": event});
        let file = File::options().create(true).append(true).open(&self.rejects);
        file.and_then(|mut file| file.write_all(format!("{entry}\n").as_bytes()))
            .with_context(|| format!("cannot keep a bad event in {}", self.rejects.display()))
    }

    async fn acknowledge(&mut self, messages: &[Message<Receipt>]) -> anyhow::Result<()> {
        let Some(path) = &self.checkpoint else { return Ok(()) };
        let receipts = messages.iter().map(|message| &message.receipt);
        self.stored.extend(receipts.map(|receipt| (receipt.partition.clone(), receipt.offset)));
        let draft = path.with_added_extension("draft");
        fs::write(&draft, serde_json::to_vec(&self.stored)?)
            .and_then(|()| fs::rename(&draft, path))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

fn read_checkpoint(path: &Path) -> anyhow::Result<Offsets> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Offsets::new()),
        text => Ok(serde_json::from_slice(&text?)?),
    }
}
