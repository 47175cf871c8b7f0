//! Dumps as people save them, and bad ones.

use posse_kube::Dump;
use serde_json::json;

use crate::support::{Files, list, node, object, pod, spec};

/// As kubectl prints it: strings have quotes only where its own reader needs them.
const YAML: &str = r#"apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      commit: 12e45678
      generation: "4"
      tier: inf
    name: a0
  status:
    allocatable:
      cpu: "8"
      pods: "110"
- apiVersion: v1
  kind: Pod
  metadata: {name: p, namespace: default, uid: u1}
  spec:
    containers:
    - name: main
      resources: {requests: {cpu: 500m}}
    nodeSelector: {generation: "4", tier: inf}
    schedulerName: posse
kind: List
"#;

#[test]
fn a_dump_may_be_yaml() {
    let files = Files::new();
    let documents = YAML.trim_start_matches("apiVersion: v1\nitems:").trim_end_matches("kind: List\n");
    let documents = documents.replace("\n  ", "\n").replace("\n- apiVersion", "\n---\napiVersion");
    for text in [YAML.to_owned(), format!("\u{feff}# Saved\r\n{}", YAML.replace('\n', "\r\n")), documents] {
        assert_eq!(Dump::new(files.write("dump", &text)).explain("p").unwrap().feasible(), ["a0"], "{text}");
    }
}

#[test]
fn a_dump_is_read_however_it_was_saved() {
    let (files, objects) = (Files::new(), [node("a0"), object("v1", "Service", "s", json!({})), pod("p", 1)]);
    let clean = list(&objects);
    let utf16 = "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let mut bare = pod("p", 1);
    bare.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
    let by_kind =
        format!("{}\n{}", node("a0"), json!({ "apiVersion": "v1", "kind": "PodList", "items": [bare] }));
    for bytes in
        [format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(), utf16, by_kind.into_bytes()]
    {
        assert_eq!(Dump::new(files.write("dump", bytes)).explain("default/p").unwrap().feasible(), ["a0"]);
    }
}

#[test]
fn a_bad_dump_is_refused_with_its_place_and_cause() {
    let heavy = spec(pod("p", 1), json!({ "overhead": { "cpu": "1 core" } }));
    for (text, expected) in [
        (String::new(), "dump:1:1: expected the JSON or YAML that `kubectl get"),
        ("NAME STATUS".to_owned(), "expected the JSON or YAML"),
        ("apiVersion: v1".to_owned(), "dump:1:1: this object has no kind"),
        (YAML.replace("500m", "1 core"), "dump:15:3: Pod default/p: "),
        (YAML.repeat(2), "with `---` between two outputs"),
        (format!("a: {}{}", "[".repeat(200), "]".repeat(200)), "epth"),
        (
            (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |text, at| {
                format!("{text}a{at}: &a{at} [*a{0}, *a{0}]\n", at - 1)
            }),
            "dump:",
        ),
        (list(&[node("a0")])[..60].to_owned(), "EOF while parsing"),
        (list(&[json!({ "metadata": {} })]), "dump:4:5: this object has no kind"),
        (list(&[node("a0"), node("a0")]), "Node a0 is there twice"),
        (list(&[heavy]), "dump:4:5: Pod default/p: spec.overhead.cpu: unknown unit `core`"),
        (list(&[pod("pp", 1)]), "unknown pod `default/p`; did you mean `default/pp`?"),
    ] {
        let files = Files::new();
        let error = Dump::new(files.write("dump", text)).explain("p").unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
