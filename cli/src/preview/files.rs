//! Reading objects as kubectl does, from files as people really save them.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;

use crate::yaml;

const SIZE_LIMIT: u64 = 1 << 30;

pub struct Document {
    pub file: String,
    pub object: Value,
}

/// `path` is a file, a folder of them, or `-` for standard input.
pub fn read(path: &Path, recursive: bool) -> anyhow::Result<Vec<Document>> {
    if path == Path::new("-") {
        return load("standard input".into(), std::io::stdin());
    }
    let mut documents = Vec::new();
    for path in if path.is_dir() { listed(path, recursive)? } else { vec![path.into()] } {
        let file = fs::File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        documents.extend(load(path.display().to_string(), file)?);
    }
    Ok(documents)
}

fn listed(folder: &Path, recursive: bool) -> anyhow::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot open {}", folder.display()))? {
        let entry = entry?;
        let (path, is_folder) = (entry.path(), entry.file_type()?.is_dir());
        if is_folder && recursive {
            paths.extend(listed(&path, true)?);
        } else if !is_folder
            && path
                .extension()
                .is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known)))
        {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

fn load(file: String, source: impl Read) -> anyhow::Result<Vec<Document>> {
    let mut bytes = Vec::new();
    source.take(SIZE_LIMIT + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {file}"))?;
    ensure!(bytes.len() as u64 <= SIZE_LIMIT, "{file} is larger than 1 GiB");
    let mut objects = Vec::new();
    parse(&yaml::decode(&bytes))
        .and_then(|values| values.into_iter().try_for_each(|value| unpack(value, &mut objects)))
        .context(file.clone())?;
    Ok(objects.into_iter().map(|object| Document { file: file.clone(), object }).collect())
}

fn parse(text: &str) -> anyhow::Result<Vec<Value>> {
    let as_json = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>();
    let json_error = match as_json {
        Ok(values) => return Ok(values),
        Err(error) => error,
    };
    yaml::documents(text, yaml::RepeatedKeys::Refuse).map_err(|error| match text.trim_start().starts_with('{') {
        true => anyhow!("it is not valid JSON: {json_error}"),
        false => error,
    })
}

fn unpack(mut value: Value, objects: &mut Vec<Value>) -> anyhow::Result<()> {
    let kind = value["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(String::from);
    match (&mut value, kind) {
        (Value::Null, _) => {}
        (Value::Array(items), _) => items.drain(..).try_for_each(|item| unpack(item, objects))?,
        (Value::Object(list), Some(kind)) if list.contains_key("items") => {
            let version = list.get("apiVersion").cloned().unwrap_or_default();
            for mut item in list.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default()
            {
                // The API's own lists, such as NodeList, leave these out of their items.
                if let Some(item) = item.as_object_mut().filter(|_| !kind.is_empty()) {
                    item.entry("kind").or_insert(kind.as_str().into());
                    item.entry("apiVersion").or_insert(version.clone());
                }
                unpack(item, objects)?;
            }
        }
        (Value::Object(_), _) => objects.push(without_nulls(value)),
        _ => bail!("it holds something other than Kubernetes objects"),
    }
    Ok(())
}

/// To the API server, a field that is null is absent.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects(bytes: &[u8]) -> Result<Vec<Value>, String> {
        let documents = load("f".into(), bytes).map_err(|error| format!("{error:#}"))?;
        Ok(documents.into_iter().map(|document| document.object).collect())
    }

    #[test]
    fn every_way_of_saving_gives_the_same_objects() {
        let clean = "kind: A\napiVersion: v1\n---\n# café\n---\nkind: A\napiVersion: v1\nempty:\n";
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        let one = r#"{"kind": "A", "apiVersion": "v1"}"#;
        let variants = [
            clean.replace('\n', "\r\n").into_bytes(),
            format!("\u{feff}---\n{}...\n", clean.replace("\nkind", "\n\u{feff}kind")).into_bytes(),
            utf16(&format!("\u{feff}{clean}"), u16::to_le_bytes),
            utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes),
            encoding_rs::WINDOWS_1252.encode(clean).0.into(),
            format!("{one}\n\t{one}").into_bytes(),
            format!(r#"{{"kind": "List", "items": [{one}, {one}]}}"#).into_bytes(),
            b"kind: AList\napiVersion: v1\nitems: [{}, {}]".into(),
        ];
        assert_eq!(objects(clean.as_bytes()).unwrap().len(), 2);
        for variant in variants {
            assert_eq!(objects(&variant), objects(clean.as_bytes()), "{}", String::from_utf8_lossy(&variant));
        }
    }

    #[test]
    fn a_broken_file_is_named_with_the_place() {
        for (text, words) in [
            ("a: b\n c: [", "not valid YAML"),
            ("{\"a\": ", "not valid JSON"),
            ("a: 1\na: 2", "line 2"),
            ("a\0:\0 \0b\0", "UTF-16 with a byte-order mark"),
            ("a: b\n\u{1a}", "line 2 has the control character"),
            ("a: b\n\u{feff}c: d", "line 2 starts with a byte-order mark"),
            ("hello", "other than"),
        ] {
            let error = objects(text.as_bytes()).unwrap_err();
            assert!(error.starts_with("f: ") && error.contains(words), "{error}");
        }
    }
}
