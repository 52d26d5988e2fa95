//! `preview` reads files as kubectl does. These tests need no cluster.

use std::{fs, path::Path, process::Output};

use readiness_tests::*;
use serde_json::{Value, json};

const RULE: &str = "apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata: {name: r}  # café
spec:
  nodeSelector:
    matchLabels:
      pool: a
  conditions: [{type: x/A, requiredStatus: 'True'}]
  taint: {key: readiness.k8s.io/t, effect: NoSchedule}
  enforcementMode: continuous
";

fn run(program: impl AsRef<std::ffi::OsStr>, folder: &Path, line: &str) -> Output {
    let mut command = Process::command(program, &line.split(' ').collect::<Vec<_>>());
    command.current_dir(folder).env("KUBECONFIG", "none").output().unwrap()
}

fn preview(folder: &Path) -> Output {
    run(binary("kubectl-readiness"), folder, "preview -f rule.yaml --nodes nodes.yaml")
}

/// Has kubectl read `file`, and print it in `format`.
fn through_kubectl(folder: &Path, file: &str, format: &str) -> Output {
    run("kubectl", folder, &format!("annotate --local -f {file} read=yes -o {format}"))
}

#[test]
fn a_file_is_read_exactly_if_kubectl_reads_it() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("nodes.yaml"), node("n", json!({})).to_string()).unwrap();
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let marked = format!("\u{feff}{RULE}");
    let table = [
        (marked.clone().into_bytes(), None),
        (utf16(&marked, u16::to_le_bytes), None),
        (utf16(&marked.replace('\n', "\r\n"), u16::to_be_bytes), None),
        (RULE.chars().map(|latin| latin as u8).collect(), None),
        (RULE.replace('\n', "\r").into_bytes(), None),
        (format!("{RULE}---\n{marked}").into_bytes(), None),
        (format!("{RULE}\u{feff}---\n{RULE}").into_bytes(), Some("byte-order mark")),
        (utf16(RULE, u16::to_le_bytes), Some("byte-order mark")),
        (utf16(RULE, u16::to_be_bytes), Some("byte-order mark")),
        (format!("{RULE}\0\0").into_bytes(), Some("control character")),
        (format!("{RULE}\u{1a}").into_bytes(), Some("control character")),
    ];
    for (number, (bytes, refusal)) in table.into_iter().enumerate() {
        fs::write(folder.path().join("rule.yaml"), bytes).unwrap();
        let (ours, theirs) = (preview(folder.path()), through_kubectl(folder.path(), "rule.yaml", "name"));
        assert_eq!(theirs.status.success(), refusal.is_none(), "{number}: {theirs:?}");
        let (code, printed) = refusal.map_or((0, &ours.stdout), |_| (2, &ours.stderr));
        let says_so = String::from_utf8_lossy(printed).contains(refusal.unwrap_or("selects 1 node"));
        assert!(ours.status.code() == Some(code) && says_so, "{number}: {ours:?}");
    }
}

#[test]
fn a_bare_word_is_text_exactly_if_it_is_for_kubectl() {
    let folder = tempfile::tempdir().unwrap();
    let words = "tRUE yEs oFF y N on True nULL 1_000 0o17 017 08 0x1F 0X1f 0b11 0b2 0x 1e3 1.0 1e999 12e03456 1e 0x1p3 \
        2020-01-01 inf NaN Infinity 1.2.3 1_a 0 00 99999999999999999999";
    for word in words.split_whitespace() {
        fs::write(folder.path().join("rule.yaml"), RULE.replace("pool: a", &format!("pool: {word}"))).unwrap();
        let read: Value = serde_json::from_slice(&through_kubectl(folder.path(), "rule.yaml", "json").stdout).unwrap();
        let is_text = read["spec"]["nodeSelector"]["matchLabels"]["pool"].is_string();

        let labelled = node("n", json!({"metadata": {"labels": {"pool": word, word: "key"}}}));
        fs::write(folder.path().join("node.json"), labelled.to_string()).unwrap();
        fs::write(folder.path().join("nodes.yaml"), through_kubectl(folder.path(), "node.json", "yaml").stdout)
            .unwrap();
        let ours = preview(folder.path());
        let (printed, words) =
            if is_text { (&ours.stdout, "selects 1 node") } else { (&ours.stderr, "put it in quotes") };
        assert!(String::from_utf8_lossy(printed).contains(words), "{word}: {ours:?}");
    }
}

#[test]
fn a_list_of_rules_may_share_one_anchor() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("nodes.yaml"), node("n", json!({})).to_string()).unwrap();
    let item = |number| {
        let shared = if number == 0 { "&shared {matchLabels: {pool: a}}" } else { "*shared" };
        let rule = RULE.replace("\n    matchLabels:\n      pool: a", &format!(" {shared}"));
        format!(
            "- {}\n",
            rule.replace("name: r", &format!("name: r{number}"))
                .replace("io/t", &format!("io/t{number}"))
                .replace('\n', "\n  ")
        )
    };
    let list = format!("apiVersion: v1\nkind: List\nitems:\n{}", (0..300).map(item).collect::<String>());
    fs::write(folder.path().join("rule.yaml"), list).unwrap();
    let ours = preview(folder.path());
    assert_eq!(String::from_utf8_lossy(&ours.stdout).matches("selects 1 node").count(), 300, "{ours:?}");
}
