//! Checks JSON text (RFC 8259), and notes where each value lies, so that a selection can step over
//! what it does not want without reading it.

use bytes::Bytes;

/// Anything longer, before or after inflating, is not taken apart.
pub const MAX_DOCUMENT_LEN: usize = 16 << 20;
const MAX_NESTING: usize = 128;
/// Keeps the index of a document of tiny values to 16 MiB.
const MAX_VALUES: usize = 1 << 20;

/// Valid JSON, with a node for each value in the order of the text.
#[derive(Debug)]
pub struct Document {
    pub(super) text: Bytes,
    pub(super) nodes: Vec<Node>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Node {
    /// Of its key's opening quote, or of the value if it has no key.
    pub start: u32,
    pub end: u32,
    /// How many of the nodes that follow lie within it.
    pub descendants: u32,
    /// Between the quotes, with [`Node::ESCAPED`] added if there is a backslash.
    pub key_len: u32,
}

impl Node {
    pub const ESCAPED: u32 = 1 << 31;
}

impl Document {
    pub fn parse(text: Bytes) -> Option<Self> {
        str::from_utf8(&text).ok().filter(|text| text.len() <= MAX_DOCUMENT_LEN)?;
        let mut scanner =
            Scanner { text: &text, at: 0, nodes: Vec::with_capacity(text.len() / 24) };
        scanner.node(false, 0)?;
        let is_all = scanner.peek().is_none();
        let mut nodes = scanner.nodes;
        nodes.shrink_to_fit();
        is_all.then_some(Self { text, nodes })
    }

    pub fn text(&self) -> &Bytes {
        &self.text
    }
}

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    nodes: Vec<Node>,
}

impl Scanner<'_> {
    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn token(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.at += 1)
    }

    fn rest(&self) -> &[u8] {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn skip_one_of(&mut self, bytes: &[u8]) -> bool {
        let is_next = self.text.get(self.at).is_some_and(|byte| bytes.contains(byte));
        self.at += usize::from(is_next);
        is_next
    }

    fn node(&mut self, has_key: bool, depth: usize) -> Option<()> {
        let index = Some(self.nodes.len()).filter(|&index| index < MAX_VALUES)?;
        self.nodes.push(Node::default());
        let first = self.peek()?;
        let (start, mut key_len) = (self.at, 0);
        if has_key {
            let is_escaped = (first == b'"').then(|| self.string())??;
            key_len = u32::try_from(self.at - start - 2).ok()?;
            key_len |= if is_escaped { Node::ESCAPED } else { 0 };
            self.token().filter(|&token| token == b':')?;
        }
        match self.peek()? {
            b'"' => self.string().map(drop),
            b'{' => self.container(b'}', depth),
            b'[' => self.container(b']', depth),
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            b'n' => self.word(b"null"),
            _ => self.number(),
        }?;
        let (start, end) = (u32::try_from(start).ok()?, u32::try_from(self.at).ok()?);
        let descendants = u32::try_from(self.nodes.len() - index - 1).ok()?;
        *self.nodes.get_mut(index)? = Node { start, end, descendants, key_len };
        Some(())
    }

    fn container(&mut self, close: u8, depth: usize) -> Option<()> {
        self.at += 1;
        if self.peek().filter(|_| depth < MAX_NESTING)? == close {
            return self.token().map(drop);
        }
        loop {
            self.node(close == b'}', depth + 1)?;
            match self.token()? {
                b',' => {}
                token => return (token == close).then_some(()),
            }
        }
    }

    /// Returns whether it has an escape.
    fn string(&mut self) -> Option<bool> {
        self.at += 1;
        let mut is_escaped = false;
        loop {
            self.at += plain_len(self.rest());
            self.at += match self.rest() {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', code @ ..] if code.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return None,
            };
            is_escaped = true;
        }
        self.at += 1;
        Some(is_escaped)
    }

    fn word(&mut self, word: &[u8]) -> Option<()> {
        self.rest().starts_with(word).then(|| self.at += word.len())
    }

    fn number(&mut self) -> Option<()> {
        self.skip_one_of(b"-");
        if !self.skip_one_of(b"0") {
            self.digits()?;
        }
        if self.skip_one_of(b".") {
            self.digits()?;
        }
        if self.skip_one_of(b"eE") {
            self.skip_one_of(b"+-");
            self.digits()?;
        }
        Some(())
    }

    fn digits(&mut self) -> Option<()> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| self.at += count)
    }
}

/// How many bytes come before a quote, a backslash or a control character. Tests eight at a time.
fn plain_len(text: &[u8]) -> usize {
    const fn each(byte: u8) -> u64 {
        u64::from_le_bytes([byte; 8])
    }
    // A borrow can mark a byte wrongly, but only after one that is marked rightly.
    let below = |word: u64, limit: u8| word.wrapping_sub(each(limit)) & !word & each(0x80);
    let (words, tail) = text.as_chunks::<8>();
    for (index, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        let marks = below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1) | below(word, b' ');
        if marks != 0 {
            return index * 8 + marks.trailing_zeros() as usize / 8;
        }
    }
    let is_plain = |byte: &&u8| !matches!(byte, b'"' | b'\\' | ..b' ');
    words.len() * 8 + tail.iter().take_while(is_plain).count()
}
