//! The `posse` binary, as a user runs it from the root of the repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const SCENARIO: &str = "examples/infiniband.toml";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_posse"));
    command.current_dir(root()).args(args).env_remove("RUST_LOG");
    command
}

fn stdout(args: &[&str]) -> String {
    let output = command(args).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{args:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// `tests/http/test_manual.py` runs all of the README's commands, but needs Python.
#[test]
fn the_readme_shows_what_the_commands_print() {
    let readme = fs::read_to_string(root().join("README.md")).unwrap().replace("\r\n", "\n");
    let args = ["explain", SCENARIO, "train-1"];
    let shown = format!("$ posse {}\n{}", args.join(" "), stdout(&args));
    assert!(readme.contains(&shown), "the README should have:\n{shown}");
}

#[test]
fn the_pages_show_what_their_scenarios_print() {
    let pages = ["queues", "eviction", "planning", "devices", "jobs", "troubleshooting"]
        .map(|page| fs::read_to_string(root().join(format!("docs/{page}.md"))).unwrap());
    let page = pages.concat().replace("\r\n", "\n");
    let commands: Vec<_> = page.split("```console\n$ posse ").skip(1).collect();
    for (command, shown) in
        commands.iter().map(|block| block.split("```").next().unwrap().split_once('\n').unwrap())
    {
        let printed = stdout(&command.split(' ').collect::<Vec<_>>());
        assert!(shown.split("\n\n").all(|part| printed.contains(part)), "posse {command} prints:\n{printed}");
    }
    assert!(commands.len() >= 3);
}

#[test]
fn explain_shows_a_running_gang_the_room_that_it_chose_from() {
    let text = stdout(&["explain", SCENARIO, "train-0"]);
    assert!(
        text.contains("It first started at 1m. Its tasks: ib=d")
            && text.contains("d   4      worker  4 of 4"),
        "{text}"
    );
    let json: serde_json::Value =
        serde_json::from_str(&stdout(&["explain", SCENARIO, "train-1", "--output", "json"])).unwrap();
    assert_eq!(
        (json["reason_detail"]["holds"].as_u64(), json["domains"].as_array().unwrap().len()),
        (Some(3), 4)
    );
}

#[test]
fn the_shipped_configurations_are_valid_and_the_default_one_is_the_default() {
    let entries = fs::read_dir(root().join("config")).unwrap().map(|entry| entry.unwrap().path());
    for file in entries.filter(|path| path.is_file()) {
        assert!(stdout(&["check", file.to_str().unwrap()]).ends_with("is valid.\n"), "{file:?}");
    }
    assert_eq!(posse::Config::load(root().join("config/default.toml")).unwrap(), posse::Config::default());
}

#[test]
fn the_shipped_schemas_are_current() {
    for file in ["config", "scenario"] {
        let shipped = fs::read_to_string(root().join(format!("config/schema/{file}.json")))
            .unwrap()
            .replace("\r\n", "\n");
        assert_eq!(
            shipped,
            stdout(&["schema", file]),
            "run: posse schema {file} > config/schema/{file}.json"
        );
    }
}

#[test]
fn bad_input_exits_with_2_and_prints_only_the_error() {
    for (args, expected) in [
        (&["simulate", "missing.toml"][..], "missing.toml: cannot read the file"),
        (
            &["simulate", SCENARIO, "--config", "config/spread.toml"],
            "unknown topology level `ib`; the choices are `zone`",
        ),
        (&["simulate", SCENARIO, "--threads", "0"], "expected from 1 to 1024 threads"),
        (&["check", SCENARIO], "infiniband.toml:3:1: until = \"1h\": unknown key `until`"),
        (&["explain", SCENARIO, "notebok"], "did you mean `notebook`?"),
        (&["explain", SCENARIO, "train-1", "--until", "30s"], "has not arrived"),
        (&["replay", "swf", "LICENSE"], "a job has 18 fields"),
    ] {
        let output = command(args).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2) && output.stdout.is_empty() && error.contains(expected),
            "{args:?}: {error}"
        );
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    for args in [
        &["simulate", SCENARIO][..],
        &["simulate", SCENARIO, "--output", "json"],
        &["completions", "bash"],
        &["schema", "config"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = command(args).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{args:?}: {output:?}");
    }
}

#[test]
fn rust_log_turns_the_log_on() {
    let output = command(&["simulate", SCENARIO]).env("RUST_LOG", "debug").output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("placed gang=train-0"));
    assert!(stdout(&["completions", "zsh"]).contains("simulate"));
}

#[test]
fn a_scenarios_text_cannot_drive_the_terminal() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("scenario.toml");
    let scenario = r#"
        config.topology.levels = ["ib"]
        nodes = [{ name = "n", labels = { ib = "\u001b[2J" } }]
        gangs = [{ name = "job", roles = [{ name = "main" }] }]"#;
    fs::write(&path, scenario).unwrap();
    for args in [&["simulate", path.to_str().unwrap()][..], &["explain", path.to_str().unwrap(), "job"]] {
        let text = stdout(args);
        assert!(text.contains("[2J") && !text.contains('\u{1b}'), "{text}");
    }
}
