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

/// Some editors start a file with a byte order mark.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

pub fn percentage(ratio: Option<f64>) -> String {
    ratio.map_or("-".into(), |ratio| format!("{:.1}%", ratio * 100.0))
}

/// As in "1 rule" and "2 rules".
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Rows of printable cells, of which the first is the header.
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<const N: usize>(
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let rows = [header.map(String::from)].into_iter().chain(rows);
        Self { rows: rows.map(|row| row.map(|cell| Printable(cell).to_string()).into()).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    /// The header and then each row, with the columns lined up.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let width = |column: usize| {
            self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..self.rows[0].len()).map(width).collect();
        self.rows.iter().map(move |row| {
            let pad = |(cell, width): (&String, &usize)| {
                cell.clone() + &" ".repeat(width + 2 - cell.chars().count())
            };
            row.iter().zip(&widths).map(pad).collect::<String>().trim_end().into()
        })
    }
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
