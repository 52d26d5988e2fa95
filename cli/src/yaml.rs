//! YAML as kubectl reads it. Its YAML 1.1 differs from every Rust library's in which bare words are booleans and
//! numbers, and it prints the rest bare: `tRUE` and `12e03456` are text. So values are built here, from the parser's events.

use std::{borrow::Cow, collections::HashMap, sync::LazyLock};

use anyhow::{Context, anyhow, bail, ensure};
use regex_lite::Regex;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

/// How much memory the copies that anchors and aliases call for may take, in one file.
const COPY_LIMIT: usize = 64 << 20;
const DEPTH_LIMIT: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum RepeatedKeys {
    Refuse,
    LastWins,
}

/// UTF-8, unless a byte-order mark says UTF-16.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

pub fn documents(text: &str, repeated_keys: RepeatedKeys) -> anyhow::Result<Vec<Value>> {
    let text = printable(text)?;
    let mut loader =
        Loader { parser: Parser::new_from_str(&text), repeated_keys, anchors: HashMap::new(), copied: 0, line: 1 };
    let mut documents = Vec::new();
    loop {
        match loader.next()? {
            Event::StreamEnd => return Ok(documents),
            Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => {}
            event => documents.push(loader.value(event, 0)?),
        }
    }
}

/// Refuses the characters that YAML forbids. Each document may begin with a byte-order mark, which is dropped.
fn printable(text: &str) -> anyhow::Result<String> {
    let (mut kept, mut starts_document) = (String::with_capacity(text.len()), true);
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let line = line.strip_prefix('\u{feff}').filter(|_| starts_document).unwrap_or(line);
        ensure!(
            !line.starts_with('\u{feff}'),
            "line {number} starts with a byte-order mark, as when files are joined; put --- before it"
        );
        if let Some(control) = line.chars().find(|c| c.is_control() && !"\t\n\r\u{85}".contains(*c)) {
            bail!(
                "line {number} has the control character {control:?}; save it as UTF-8, or UTF-16 with a byte-order mark"
            );
        }
        starts_document = line.starts_with("---");
        kept += line;
    }
    Ok(kept)
}

struct Loader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    repeated_keys: RepeatedKeys,
    anchors: HashMap<usize, Value>,
    copied: usize,
    /// Of the latest event.
    line: usize,
}

impl<'a> Loader<'a> {
    fn next(&mut self) -> anyhow::Result<Event<'a>> {
        loop {
            let (event, span) =
                self.parser.next_event().context("it ends too soon")?.map_err(|error| {
                    anyhow!("it is not valid YAML: {} at line {}", error.info(), error.marker().line())
                })?;
            self.line = span.start.line();
            if !matches!(event, Event::Comment(..)) {
                return Ok(event);
            }
        }
    }

    /// The value that `first` begins.
    fn value(&mut self, first: Event<'a>, depth: usize) -> anyhow::Result<Value> {
        ensure!(depth < DEPTH_LIMIT, "line {} is nested more than {DEPTH_LIMIT} levels deep", self.line);
        let (value, anchor) = match first {
            Event::Scalar(text, style, anchor, tag) => (scalar(&text, style, tag.as_deref()), anchor),
            Event::SequenceStart(_, anchor, _) => (self.sequence(depth)?, anchor),
            Event::MappingStart(_, anchor, _) => (self.mapping(depth)?, anchor),
            Event::Alias(anchor) => {
                let value = self
                    .anchors
                    .get(&anchor)
                    .with_context(|| format!("the anchor at line {} contains itself", self.line))?;
                return copy(value, depth, &mut self.copied, self.line);
            }
            _ => bail!("it is not valid YAML: line {} has no value", self.line),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&value, depth, &mut self.copied, self.line)?);
        }
        Ok(value)
    }

    fn sequence(&mut self, depth: usize) -> anyhow::Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items.into()),
                event => items.push(self.value(event, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> anyhow::Result<Value> {
        let (mut fields, mut written) = (Map::new(), std::collections::HashSet::new());
        loop {
            let (event, line) = (self.next()?, self.line);
            let is_merge = matches!(&event, Event::Scalar(text, ScalarStyle::Plain, ..) if text == "<<");
            let key = match event {
                Event::MappingEnd => return Ok(fields.into()),
                event => match self.value(event, depth + 1)? {
                    Value::String(key) => key,
                    key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                    _ => bail!("it is not valid YAML: the key at line {line} is not text"),
                },
            };
            let event = self.next()?;
            let value = self.value(event, depth + 1)?;
            if is_merge {
                merge(&mut fields, value)
                    .with_context(|| format!("<< at line {line} needs a map, or a list of them"))?;
            } else {
                let is_new = self.repeated_keys == RepeatedKeys::LastWins || written.insert(key.clone());
                ensure!(is_new, "the key {key:?} is repeated at line {line}");
                fields.insert(key, value);
            }
        }
    }
}

/// Of several maps the first wins, and all beat the keys that stand before the `<<`.
fn merge(fields: &mut Map<String, Value>, merged: Value) -> Option<()> {
    let maps = if let Value::Array(maps) = merged { maps } else { vec![merged] };
    for map in maps.into_iter().rev() {
        let Value::Object(map) = map else { return None };
        fields.extend(map);
    }
    Some(())
}

fn copy(value: &Value, depth: usize, copied: &mut usize, line: usize) -> anyhow::Result<Value> {
    *copied +=
        weight(value, depth).with_context(|| format!("line {line} is nested more than {DEPTH_LIMIT} levels deep"))?;
    ensure!(
        *copied <= COPY_LIMIT,
        "by line {line} its anchors and aliases expand to more than {} MiB",
        COPY_LIMIT >> 20
    );
    Ok(value.clone())
}

/// About the bytes that `value` takes in memory, or `None` if at `depth` it would be nested too deeply.
fn weight(value: &Value, depth: usize) -> Option<usize> {
    const MAP: usize = 640;
    let inner = |value| weight(value, depth + 1).filter(|_| depth + 1 < DEPTH_LIMIT);
    let held = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(inner).sum::<Option<usize>>()?,
        Value::Object(fields) => {
            MAP + fields.iter().map(|(key, value)| Some(key.len() + inner(value)?)).sum::<Option<usize>>()?
        }
        _ => 0,
    };
    Some(held + 2 * size_of::<Value>())
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let is_typed = match tag {
        Some(tag) => matches!(tag.core_suffix(), Some("null" | "bool" | "int" | "float")),
        None => style == ScalarStyle::Plain,
    };
    match text {
        _ if !is_typed => text.into(),
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ => number(text).unwrap_or_else(|| text.into()),
    }
}

fn number(text: &str) -> Option<Value> {
    static FLOAT: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?$").ok());
    let plain = match text.chars().next()? {
        '0'..='9' | '+' | '-' => text.replace('_', "").to_ascii_lowercase(),
        '.' => text.into(),
        _ => return None,
    };
    integer(&plain).or_else(|| {
        let float = plain.parse::<f64>().ok().filter(|float| float.is_finite())?;
        // JSON makes no difference between 1.0 and 1.
        let whole = (float.fract() == 0. && float.abs() < 1e18).then(|| (float as i64).into());
        FLOAT.as_ref()?.is_match(&plain).then(|| whole.unwrap_or(float.into()))
    })
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let bases = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let (digits, radix) =
        bases.into_iter().find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') { 0i64.checked_sub_unsigned(magnitude).map(Value::from) } else { Some(magnitude.into()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Value, String> {
        documents(text, RepeatedKeys::Refuse).map(|mut all| all.remove(0)).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn an_anchor_may_be_shared_widely() {
        let rules = format!("- &spec {{a: {{b: [c, d]}}}}\n{}", "- {<<: *spec, e: *spec}\n".repeat(5000));
        assert_eq!(read(&rules).unwrap()[5000], json!({"a": {"b": ["c", "d"]}, "e": {"a": {"b": ["c", "d"]}}}));
    }

    #[test]
    fn what_would_exhaust_memory_or_the_stack_is_refused_with_the_limit() {
        let long = format!("- &a {}\n{}", "x".repeat(900_000), "- *a\n".repeat(20_000));
        let doubling: String = (1..60).map(|level| format!("- &{level} [*{0}, *{0}]\n", level - 1)).collect();
        let deepening: String = (1..200).map(|level| format!("- &{level} [*{}]\n", level - 1)).collect();
        let table = [
            (long, "more than 64 MiB"),
            (format!("- &0 x\n{doubling}"), "more than 64 MiB"),
            (format!("- &0 x\n{deepening}"), "128 levels"),
            ("- ".repeat(200), "128 levels"),
            ("&a [*a]".into(), "contains itself"),
        ];
        for (text, words) in table {
            assert!(read(&text).unwrap_err().contains(words), "{words}");
        }
    }
}
