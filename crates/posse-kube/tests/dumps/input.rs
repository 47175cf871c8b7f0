//! Dumps as people save them, and bad ones.

use posse_kube::Dump;
use serde_json::json;

use crate::support::{Files, list, node, object, pod, spec};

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
        (String::new(), "dump:1:1: expected the JSON that `kubectl get"),
        ("apiVersion: v1".to_owned(), "dump:1:1: expected the JSON"),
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
