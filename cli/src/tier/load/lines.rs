//! Lines of input, read ahead on a thread of their own within a bounded amount of memory.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use bytes::Bytes;
use hotcache::tier::Record;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::text::without_bom;

const MAX_LINE: usize = Record::MAX_BODY;
const READ_AHEAD_LINES: usize = 4096;
const READ_AHEAD_BYTES: usize = 4 * MAX_LINE;

pub struct Line {
    /// From 1.
    pub number: u64,
    /// Trimmed. Only its start, if it was too long.
    pub text: Bytes,
    /// What it took up in the input.
    pub size: usize,
    _memory: OwnedSemaphorePermit,
}

impl Line {
    pub fn whole(&self) -> Result<&Bytes, String> {
        (self.size <= MAX_LINE)
            .then_some(&self.text)
            .ok_or_else(|| format!("longer than {MAX_LINE} bytes"))
    }
}

/// Blank lines are counted and left out. Reading pauses while too many lines are alive.
pub fn read_lines(input: impl Read + Send + 'static) -> mpsc::Receiver<io::Result<Line>> {
    let (sender, receiver) = mpsc::channel(READ_AHEAD_LINES);
    let (runtime, memory) = (Handle::current(), Arc::new(Semaphore::new(READ_AHEAD_BYTES)));
    std::thread::spawn(move || {
        let mut input = BufReader::with_capacity(1 << 16, input);
        for number in 1.. {
            let line = match read_line(&mut input) {
                Ok((_, 0)) => return,
                Ok((text, _)) if text.is_empty() => continue,
                Ok((text, _)) if number == 1 && text.starts_with(b"\xff\xfe") => {
                    Err(io::Error::other("it is UTF-16; save it as UTF-8"))
                }
                Ok((text, size)) => {
                    let memory = Arc::clone(&memory).acquire_many_owned(text.len() as u32);
                    let line = |_memory| Line { number, text, size, _memory };
                    runtime.block_on(memory).map(line).map_err(io::Error::other)
                }
                Err(error) => Err(error),
            };
            let has_failed = line.is_err();
            if sender.blocking_send(line).is_err() || has_failed {
                return;
            }
        }
    });
    receiver
}

fn read_line(input: &mut impl BufRead) -> io::Result<(Bytes, usize)> {
    let mut text = Vec::new();
    let mut size = input.take(MAX_LINE as u64).read_until(b'\n', &mut text)?;
    if size == MAX_LINE && !text.ends_with(b"\n") {
        size += input.skip_until(b'\n')?;
    }
    let text = Bytes::from(text);
    Ok((text.slice_ref(without_bom(&text).trim_ascii()), size))
}
