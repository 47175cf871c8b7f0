//! What a file is refused for, and in which words.

use posse_input::{Document, Source};
use serde::de::IgnoredAny;

/// The first line of the error, or nothing if the file is accepted.
fn refusal(document: &Document) -> String {
    let error = document.decode::<IgnoredAny>().err().map(|error| error.to_string()).unwrap_or_default();
    error.lines().next().unwrap_or_default().to_owned()
}

fn toml(text: &str) -> String {
    refusal(&Document::toml(Source::new("f", text)))
}

#[test]
fn a_repeated_toml_key_is_named() {
    for (text, expected) in [
        ("gpu = 1\ngpu = 2", "f:2:1: the key `gpu` is repeated"),
        ("a = { gpu = 1, gpu = 2 }", "f:1:16: the key `gpu` is repeated"),
        ("[queues.team]\n[queues.team]", "f:2:9: the key `team` is repeated"),
        ("'a/b' = 1\n'a/b' = 2", "f:2:1: the key `'a/b'` is repeated"),
    ] {
        assert_eq!(toml(text), expected);
    }
}

#[test]
fn a_toml_key_that_needs_quotes_gets_a_hint() {
    for (text, place) in [
        ("nvidia.com/gpu = 8", "1:11"),
        ("requests = { nvidia.com/gpu = 8 }", "1:24"),
        ("[resources.example.com/seat]", "1:23"),
    ] {
        let expected = format!("f:{place}: a key with `/` in it needs quotes, as in \"nvidia.com/gpu\"");
        assert_eq!(toml(text), expected);
    }
}

#[test]
fn toml_has_a_limit_of_tokens() {
    assert_eq!(
        toml(&"\n".repeat(10_000_001)),
        "f:10000001:1: the file is above the limit of 10000000 tokens (words, signs and spaces) for TOML"
    );
}

#[test]
fn each_way_to_write_a_toml_table_or_list_counts() {
    let at_limit = format!("a = [{}]\n", "{},".repeat(499_999));
    assert_eq!(toml(&format!("{at_limit}b = 1.5 # [c.d]\nc = '{{[.'")), "");
    for (more, column) in [("b = {}", 5), ("b = []", 5), ("b.c = 1", 2), ("[b]", 1), ("[[b]]", 1)] {
        let expected =
            format!("f:2:{column}: the file is above the limit of 500000 tables and lists for TOML");
        assert_eq!(toml(&format!("{at_limit}{more}")), expected);
    }
}

#[test]
fn a_syntax_error_does_not_end_the_count() {
    let error = toml(&format!("a b\nc = [{}]", "{},".repeat(500_000)));
    assert!(error.contains("500000 tables and lists"), "{error}");
}

#[test]
fn dots_and_brackets_share_the_limit_of_toml_nesting() {
    let lists = |levels| format!("a = {}{}", "[".repeat(levels), "]".repeat(levels));
    let mixed = |levels| format!("{}{}", "a.a.a.a = {".repeat(levels / 4), "}".repeat(levels / 4));
    let dots = |levels| format!("{}a = 1", "a.".repeat(levels));
    let header = |levels: usize| format!("[{}a]", "a.".repeat(levels - 1));
    for shape in [lists, mixed, dots, header] {
        assert_eq!(toml(&shape(64)), "");
        for levels in [68, 100_000] {
            let error = toml(&shape(levels));
            assert!(error.ends_with("the nesting is above the limit of 64 levels for TOML"), "{error}");
        }
    }
    let error = toml(&format!("a = {{{}", "a.a.a.a =\n{".repeat(17)));
    assert!(error.contains("64 levels"), "{error}");
    let siblings: String = (0..100).map(|key| format!("a.n{key} = 1, b.n{key} = [], ")).collect();
    assert_eq!(toml(&format!("a = {{ {siblings} }}")), "");
}

#[test]
fn only_a_refusal_at_a_limit_suggests_json_and_only_if_asked_to() {
    let suggesting = |text: &str| refusal(&Document::toml(Source::new("f", text)).suggesting_json());
    let large = " ".repeat((24 << 20) + 1);
    assert_eq!(toml(&large), "f:1:25165825: the file is above the limit of 24 MiB for TOML");
    for text in [large, format!("a = {}", "[".repeat(65))] {
        assert_eq!(suggesting(&text), toml(&text) + "; write it as JSON, which has higher limits");
    }
    assert_eq!(suggesting("a ="), toml("a ="));
}

#[cfg(feature = "json")]
mod json {
    use super::*;

    fn json(text: &str) -> String {
        refusal(&Document::json(Source::new("f", text)))
    }

    #[test]
    fn a_word_that_json_lacks_is_named() {
        for (word, hint) in [
            ("NaN", "a number has to be finite"),
            ("Infinity", "a number has to be finite"),
            ("-Infinity", "a number has to be finite"),
            ("True", "write `true`"),
            ("False", "write `false`"),
            ("None", "write `null`"),
            ("worker", "text needs quotes"),
        ] {
            for (before, after) in [("{\"a\": ", "}"), ("{\"a\": ", ", \"b\": 1}"), ("[1234, ", "\n]")] {
                let expected = format!("f:1:{}: `{word}` is not valid JSON; {hint}", before.len() + 1);
                assert_eq!(json(&format!("{before}{word}{after}")), expected);
            }
        }
        assert_eq!(json("[1e999]"), "f:1:2: the number 1e999 is out of range");
    }

    #[test]
    fn json_has_a_limit_of_keys_and_values() {
        assert_eq!(
            json(&"[".repeat(25_000_001)),
            "f:1:25000001: the file is above the limit of 25000000 keys and values for JSON"
        );
    }

    #[test]
    fn json_has_a_limit_of_nesting() {
        let lists = |levels| json(&format!("{}{}", "[".repeat(levels), "]".repeat(levels)));
        assert_eq!(lists(512), "");
        assert_eq!(lists(513), "f:1:513: the nesting depth is above the limit of 512 levels for JSON");
    }
}
