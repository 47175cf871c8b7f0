//! The memory that it takes to read a large scenario.

use std::path::{Path, PathBuf};

use posse::Result;
use posse_sim::Simulator;

use crate::{peak_mib, shown};

const GANGS: usize = 120_000;

/// Writes one scenario as JSON and as TOML. Each gang has a table of its own, and they have 1,000 shapes.
pub fn write(folder: &Path) -> Result<[PathBuf; 2]> {
    let (mut json, mut toml) = (Vec::new(), String::new());
    for index in 0..GANGS {
        let (gpus, memory, duration) = (1 << (index % 4), 16 + index % 1000, 600 + index % 7200);
        let requests = format!(r#"{{"gpu": {gpus}, "cpu": 8, "memory": "{memory}Gi"}}"#);
        json.push(format!(
            r#"{{"name": "job{index}", "at": {index}, "duration": {duration}, "roles": [{{"name": "worker", "replicas": 1, "requests": {requests}}}]}}"#
        ));
        toml += &format!("[[gangs]]\nname = 'job{index}'\nat = {index}\nduration = {duration}\n");
        toml += "[[gangs.roles]]\nname = 'worker'\nreplicas = 1\n";
        toml += &format!("requests = {{ gpu = {gpus}, cpu = 8, memory = '{memory}Gi' }}\n\n");
    }
    let paths = [folder.join("scenario.json"), folder.join("scenario.toml")];
    std::fs::write(&paths[0], format!(r#"{{"gangs": [{}]}}"#, json.join(", ")))?;
    std::fs::write(&paths[1], toml)?;
    Ok(paths)
}

/// Prints the peak memory of this process, which should have done nothing else.
pub fn read(path: &Path) -> Result<()> {
    let size = std::fs::metadata(path)?.len() as f64 / f64::from(1 << 20);
    drop(Simulator::new().scenario(path).expect("the scenario is valid"));
    let times = peak_mib().map_or(String::new(), |peak| format!(", {:.1} times its size", peak / size));
    let name = path.file_name().unwrap_or_default().display();
    println!("reading {name}, of {size:.1} MiB: peak memory {}{times}", shown(peak_mib(), "MiB"));
    Ok(())
}
