use std::io::Write;
use std::process::Command;

use serde_json::Value;

pub type Files<'a> = &'a [(&'a str, &'a [u8])];

/// Runs the command in a folder that has these files. Spaces separate its arguments.
pub fn posse(files: Files<'_>, arguments: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_posse"));
    let output = command.current_dir(&folder).args(arguments.split_whitespace()).output().unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(2) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("{arguments}: {output:?}"),
    }
}

#[derive(Debug)]
pub struct Replay(pub Value);

pub fn replay(files: Files<'_>, arguments: &str) -> Result<Replay, String> {
    let printed = posse(files, &format!("replay {arguments} --output json --threads 1"))?;
    Ok(Replay(serde_json::from_str(&printed).unwrap()))
}

impl Replay {
    /// Each start, as the gang, the second and the nodes.
    pub fn starts(&self) -> Vec<String> {
        let start = |event: &Value| {
            let tasks = event["tasks"].as_array().unwrap().iter();
            let mut nodes: Vec<&str> = tasks.map(|task| task["node"].as_str().unwrap()).collect();
            nodes.sort_unstable();
            format!("{} {} {}", event["gang"].as_str().unwrap(), event["t"], nodes.join("+"))
        };
        self.0["events"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["type"] == "placed")
            .map(start)
            .collect()
    }

    /// All that does not depend on how the files were spelt.
    pub fn outcome(&self) -> [&Value; 4] {
        [&self.0["events"], &self.0["gangs"], &self.0["summary"]["usage"], &self.0["compared_waits"]]
    }

    /// The share of a resource that was used.
    pub fn used(&self, resource: &str) -> f64 {
        let mut all = self.0["summary"]["usage"].as_array().unwrap().iter();
        all.find(|usage| usage["resource"] == resource).unwrap()["utilisation"].as_f64().unwrap()
    }

    #[track_caller]
    pub fn assert_notes(&self, expected: &[&str]) {
        let notes = self.0["summary"]["notes"].to_string();
        expected.iter().for_each(|words| assert!(notes.contains(words), "`{words}` is not in {notes}"));
    }
}

#[track_caller]
pub fn assert_refused(result: Result<Replay, String>, expected: &str) {
    let error = result.err().unwrap_or_else(|| panic!("expected `{expected}`"));
    assert!(error.contains(expected), "`{expected}` is not in: {error}");
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}
