//! Finds the end of a document that arrives in chunks, with no length announced.

use bytes::Bytes;

use super::{Coding, MAX_DOCUMENT_LEN};

/// Reads each byte of plain text once, however many chunks end in a bracket.
#[derive(Default)]
pub struct Ending {
    read: usize,
    depth: usize,
    is_quoted: bool,
    is_escaped: bool,
}

impl Ending {
    /// `body` is all that has arrived. That it has ended does not make it valid JSON.
    pub fn is_within(&mut self, body: &[u8], coding: Coding) -> bool {
        let unread = body.get(std::mem::replace(&mut self.read, body.len())..).unwrap_or_default();
        match coding {
            Coding::Identity => unread.iter().any(|&byte| self.closes_root(byte)),
            // A gzip stream ends with its inflated length, which rules out nearly every other place.
            Coding::Gzip => {
                let length = body.last_chunk().map(|len| u32::from_le_bytes(*len) as usize);
                length.is_some_and(|length| length <= MAX_DOCUMENT_LEN)
                    && coding.open(&Bytes::copy_from_slice(body)).is_some()
            }
        }
    }

    fn closes_root(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.is_quoted = !self.is_quoted,
            _ if self.is_quoted => self.is_escaped = byte == b'\\',
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => {
                self.depth = self.depth.saturating_sub(1);
                return self.depth == 0;
            }
            _ => {}
        }
        false
    }
}
