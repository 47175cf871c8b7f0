//! Runs the Python suites, which drive the binary's servers. A suite shows as ignored where what it needs is absent.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::{Arguments, Failed, Trial};

fn main() {
    let mut trials = Vec::new();
    let python = std::env::var_os("TEST_PYTHON");
    for (suite, variable) in [("kube", "KUBE_BIN"), ("http", "TEST_PYTHON"), ("yunikorn", "TEST_PYTHON")] {
        let can_run = std::env::var_os(variable).is_some();
        if !can_run {
            eprintln!("{variable} is not set, so tests/{suite} is skipped. CONTRIBUTING.md has the steps.");
        }
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests").join(suite);
        let names = std::fs::read_dir(&folder)
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        for file in names.filter(|name| name.starts_with("test_")) {
            // Only the Python of `TEST_PYTHON` has Playwright.
            let is_ignored = !can_run || (file == "test_dashboard.py" && python.is_none());
            let (name, python, folder) =
                (format!("{suite}/{file}"), python.clone().unwrap_or("python3".into()), folder.clone());
            trials.push(Trial::test(name, move || run(python, folder, &file)).with_ignored_flag(is_ignored));
        }
    }
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    // Each starts servers of its own.
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials).exit()
}

fn run(python: OsString, folder: PathBuf, file: &str) -> Result<(), Failed> {
    let mut python = Command::new(python);
    python.args(["-B", "-m", "unittest", "discover", "-p", file, "-s"]).arg(folder);
    let output = python.env("POSSE", env!("CARGO_BIN_EXE_posse")).output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    if output.status.success() && !log.contains("skipped=") { Ok(()) } else { Err(log.into()) }
}
