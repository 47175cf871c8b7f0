//! The rules of the engine's layout, which `docs/architecture.md` describes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Each may import only those before it.
const LAYERS: [&str; 15] = [
    "ids", "backoff", "api", "quota", "plugins", "queue", "state", "index", "trial", "search", "decide",
    "explain", "forecast", "line", "round",
];

/// Every source file but `lib.rs`, by its path under `src`.
fn sources() -> BTreeMap<PathBuf, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut sources, mut paths) = (BTreeMap::new(), vec![root.clone()]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path != root.join("lib.rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            sources.insert(path.strip_prefix(&root).unwrap().to_owned(), text);
        }
    }
    sources
}

fn first_word(text: &str) -> &str {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()
}

fn layer(name: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| *layer == name)
}

/// The paths in a file that lead below its layer, or that hide where they lead.
fn forbidden_imports(path: &Path, text: &str) -> Vec<String> {
    let own = layer(first_word(path.to_str().unwrap())).unwrap_or_else(|| panic!("{path:?} is in no layer"));
    let depth = path.components().count() - usize::from(path.ends_with("mod.rs"));
    let (code, _tests) = text.split_once("#[cfg(test)]").unwrap_or((text, ""));
    let to_the_root = "super::".repeat(depth);
    let targets = code.split("crate::").skip(1).chain(code.split(&to_the_root).skip(1)).map(first_word);
    targets.filter(|target| layer(target).is_none_or(|at| at > own)).map(str::to_owned).collect()
}

#[test]
fn no_folder_imports_one_below_it() {
    for (path, text) in sources() {
        assert_eq!(forbidden_imports(&path, &text), [""; 0], "{path:?}");
    }
}

#[test]
fn an_import_from_below_is_found_however_it_is_written() {
    for (path, text, expected) in [
        ("state/gang.rs", "use crate::quota::Payer; use super::Nodes;", vec![]),
        ("state/gang.rs", "use crate::index::Shapes;", vec!["index"]),
        ("state/gang.rs", "use super::super::line::Line;", vec!["line"]),
        ("state/mod.rs", "fn f(_: super::round::Allocator) {}", vec!["round"]),
        ("ids.rs", "use crate::Record;", vec!["Record"]),
        ("ids.rs", "use crate::{state::Record};", vec![""]),
    ] {
        assert_eq!(forbidden_imports(Path::new(path), text), expected, "{text}");
    }
}

#[test]
fn no_two_types_have_one_name() {
    let mut homes = BTreeMap::new();
    for (path, text) in sources() {
        for line in text.lines().filter(|line| !line.trim_start().starts_with("type Output")) {
            let mut words = line.split_whitespace().skip_while(|word| word.starts_with("pub"));
            if let (Some("struct" | "enum" | "type" | "trait"), Some(name)) = (words.next(), words.next()) {
                homes.entry(first_word(name).to_owned()).or_insert_with(Vec::new).push(path.clone());
            }
        }
    }
    assert!(homes.contains_key("Record"));
    homes.retain(|name, paths| paths.len() > 1 && name != "Target");
    assert_eq!(homes, BTreeMap::new());
}
