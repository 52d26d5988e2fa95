//! Turning what the cluster and its users wrote into text that is safe to print.

use jiff::Timestamp;

/// One line of at most `limit` characters, without anything that a terminal would act on.
pub fn clean(text: &str, limit: usize) -> String {
    let steers = |c: char| matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let words = text.split(|c: char| c.is_control() || c.is_whitespace() || steers(c)).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    if line.chars().count() <= limit {
        return line;
    }
    line.chars().take(limit.saturating_sub(3)).chain("...".chars()).collect()
}

/// The innermost cause of an error, which is the one that says what went wrong.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// A length of time in its two largest units, as kubectl prints ages.
pub fn duration(seconds: i64) -> String {
    let seconds = seconds.max(0);
    let (large, small) = match seconds {
        ..60 => return format!("{seconds}s"),
        60..3600 => ((seconds / 60, 'm'), (seconds % 60, 's')),
        3600..86400 => ((seconds / 3600, 'h'), (seconds / 60 % 60, 'm')),
        _ => ((seconds / 86400, 'd'), (seconds / 3600 % 24, 'h')),
    };
    if small.0 == 0 {
        format!("{}{}", large.0, large.1)
    } else {
        format!("{}{}{}{}", large.0, large.1, small.0, small.1)
    }
}

pub fn between(from: Timestamp, to: Timestamp) -> String {
    duration(to.as_second() - from.as_second())
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first `limit` items, and how many more there are.
pub fn some_of<T: AsRef<str>>(items: impl IntoIterator<Item = T>, limit: usize) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(limit).map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Rows in aligned columns, each line starting with `indent`.
pub fn columns(indent: &str, rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()))
            .collect();
        format!("{indent}{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_do_not_survive() {
        assert_eq!(clean("a\x1b[31m\r\n b\u{202e}c\u{9b}", 99), "a [31m b c");
        assert_eq!(clean("ééééééé", 5), "éé...");
    }

    #[test]
    fn a_cell_may_be_wider_than_a_format_string_can_pad() {
        let wide = "x".repeat(70_000);
        assert_eq!(
            columns("", &[vec!["ab".into(), wide.clone()], vec!["c".into(), "d".into()]]),
            format!("ab  {wide}\nc   d\n")
        );
    }

    #[test]
    fn durations_show_two_units() {
        assert_eq!([-5, 59, 60, 61, 3660, 90000].map(duration), ["0s", "59s", "1m", "1m1s", "1h1m", "1d1h"]);
    }
}
