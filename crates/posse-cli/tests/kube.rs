//! Runs each file of `tests/kube` against a real etcd and kube-apiserver, and shows it as ignored where there are none.

use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::{Arguments, Failed, Trial};

fn main() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/kube");
    let names =
        std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut files: Vec<String> = names.filter(|name| name.starts_with("test_")).collect();
    files.sort();
    let has_binaries = std::env::var_os("KUBE_BIN").is_some();
    if !has_binaries {
        eprintln!(
            "KUBE_BIN is not set, so the tests against an API server are skipped. See docs/kubernetes.md."
        );
    }
    let trial = |file: String| {
        let folder = folder.clone();
        Trial::test(file.clone(), move || run(folder, &file)).with_ignored_flag(!has_binaries)
    };
    // Each starts a control plane.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, files.into_iter().map(trial).collect()).exit()
}

fn run(folder: PathBuf, file: &str) -> Result<(), Failed> {
    let mut python = Command::new("python3");
    python.args(["-B", "-m", "unittest", "discover", "-p", file, "-s"]).arg(folder);
    let output = python.env("POSSE", env!("CARGO_BIN_EXE_posse")).output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    if output.status.success() && !log.contains("skipped=") { Ok(()) } else { Err(log.into()) }
}
