//! The gang that `posse submit` makes of its flags.

use serde_json::{Map, Value, json};

use super::args::Job;
use super::file::File;
use crate::error::Error;

pub(super) fn to_file(job: &Job) -> Result<File, Error> {
    let name = job.name.clone().unwrap_or_else(|| format!("job-{:08x}", uuid::Uuid::new_v4().as_fields().0));
    let table = |pairs: &[(String, String)]| {
        Map::from_iter(pairs.iter().map(|(key, value)| (key.clone(), json!(value))))
    };
    let (mut requests, mut annotations) = (table(&job.request), table(&job.annotate));
    for (resource, amount) in [("gpu", job.gpus), ("cpu", job.cpus), ("memory", job.memory)] {
        requests.extend(amount.map(|amount| (resource.to_owned(), json!(amount))));
    }
    if !job.command.is_empty() {
        // As for ssh, a single argument is a whole command line.
        let command = match &job.command[..] {
            [line] => line.clone(),
            words => shlex::try_join(words.iter().map(String::as_str)).map_err(Error::bad_input)?,
        };
        annotations.insert("command".to_owned(), command.into());
    }
    let role = json!({
        "name": "worker", "replicas": job.nodes, "min": job.min, "requests": requests, "selector": table(&job.select),
    });
    let retries =
        job.retries.as_ref().map(|text| text.parse::<u32>().map_or_else(|_| json!(text), Value::from));
    let gang = json!({
        "name": name, "queue": job.queue, "user": job.user, "priority": job.priority.unwrap_or(0),
        "estimate": job.estimate, "time_limit": job.time_limit, "grace": job.grace, "retries": retries,
        "after": job.after, "held": job.hold, "topology": {"required": job.within, "preferred": job.prefer},
        "annotations": annotations, "roles": [role],
    });
    Ok(File {
        nodes: Vec::new(),
        gangs: gang.as_object().into_iter().cloned().collect(),
        totals: [0, 1],
        first_gangs: vec![name.into()],
        warnings: Vec::new(),
    })
}
