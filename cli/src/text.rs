//! Text from files and servers, made safe to show in a terminal.

use std::fmt::{self, Display, Write};

/// Displays its content on one line, with every character that could steer a terminal escaped.
pub struct Printable<T>(pub T);

impl<T: Display> Display for Printable<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|character| {
            if steers_a_terminal(character) {
                write!(out, "{}", character.escape_default())
            } else {
                out.write_char(character)
            }
        })
    }
}

/// Control characters, and those that break a line or reorder the text around them.
fn steers_a_terminal(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_text() {
        assert_eq!(
            Printable("a\x1b[2J\n\u{9b}\u{202e}").to_string(),
            r"a\u{1b}[2J\n\u{9b}\u{202e}"
        );
    }

    #[test]
    fn ordinary_text_is_unchanged() {
        assert_eq!(Printable(r#"/价格?q="a\b""#).to_string(), r#"/价格?q="a\b""#);
    }
}
