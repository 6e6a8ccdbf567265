//! Copies the wanted members out of a document, in the document's order.

use super::document::Node;
use super::{Document, Fields};

impl Document {
    /// A path through an array applies to each element, and a path that leads nowhere is left out.
    pub fn select(&self, fields: &Fields) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.text.len() / 4 + 16);
        match self.nodes.split_first() {
            Some((&root, inside)) if !fields.is_whole() && self.can_enter(root) => {
                self.enter(root, inside, fields, &mut out);
            }
            _ => out.extend_from_slice(&self.text),
        }
        out
    }

    fn span(&self, start: u32, end: u32) -> &[u8] {
        self.text.get(start as usize..end as usize).unwrap_or_default()
    }

    /// It tells an object, an array and `null` from each other and from anything else.
    fn last_byte(&self, node: Node) -> Option<u8> {
        self.text.get((node.end as usize).wrapping_sub(1)).copied()
    }

    /// A path stops at `null`, which is kept to show that there is nothing to select from.
    fn can_enter(&self, node: Node) -> bool {
        matches!(self.last_byte(node), Some(b'}' | b']' | b'l'))
    }

    fn enter(&self, node: Node, inside: &[Node], fields: &Fields, out: &mut Vec<u8>) {
        let (open, close) = match self.last_byte(node) {
            Some(b'}') => (b'{', b'}'),
            Some(b']') => (b'[', b']'),
            _ => return out.extend_from_slice(b"null"),
        };
        out.push(open);
        for (child, inside) in children(inside) {
            let wanted = if open == b'{' { self.wanted_of(child, fields) } else { Some(fields) };
            match wanted {
                Some(wanted) if wanted.is_whole() => {
                    out.extend_from_slice(self.span(child.start, child.end));
                }
                Some(wanted) if self.can_enter(child) => {
                    if open == b'{' {
                        out.extend_from_slice(self.quoted_key(child));
                        out.push(b':');
                    }
                    self.enter(child, inside, wanted, out);
                }
                _ => continue,
            }
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(close);
    }

    fn quoted_key(&self, member: Node) -> &[u8] {
        self.span(member.start, member.start + (member.key_len & !Node::ESCAPED) + 2)
    }

    fn wanted_of<'a>(&self, member: Node, fields: &'a Fields) -> Option<&'a Fields> {
        if member.key_len & Node::ESCAPED != 0 {
            let name: String = serde_json::from_slice(self.quoted_key(member)).ok()?;
            fields.within(name.as_bytes())
        } else if fields.has_name_of_length(member.key_len as usize) {
            fields.within(self.span(member.start + 1, member.start + 1 + member.key_len))
        } else {
            None
        }
    }
}

/// Each of a container's own values, with the nodes inside that value.
fn children(mut nodes: &[Node]) -> impl Iterator<Item = (Node, &[Node])> {
    std::iter::from_fn(move || {
        let (&child, rest) = nodes.split_first()?;
        let (inside, after) = rest.split_at_checked(child.descendants as usize)?;
        nodes = after;
        Some((child, inside))
    })
}
