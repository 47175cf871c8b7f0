//! Gives each job of a log a queue that the configuration has.

use std::collections::BTreeSet;
use std::fmt::Display;

use posse::{Config, Invalid, Queue};
use posse_input::printable;
use posse_model::config::Settings;
use posse_model::limits::QUEUES;

use super::job::LoggedJob;
use super::names::Spellings;
use super::notes::Notes;

const MAX_LISTED: usize = 12;

/// Adds the queues that the jobs name and the configuration lacks. Letter case makes no new queue.
pub(super) fn add(config: Config, jobs: &mut [LoggedJob], notes: &mut Notes) -> Result<Config, Invalid> {
    let (queues, mut spellings) = (&Settings::of(&config).queues, Spellings::default());
    queues.iter().for_each(|(name, _)| drop(spellings.first(name)));
    for queue in
        jobs.iter_mut().filter_map(|job| job.queue.as_mut()).filter(|queue| queues.get(queue).is_none())
    {
        *queue = spellings.first(queue).to_string();
    }
    let named: BTreeSet<&str> = jobs.iter().filter_map(|job| job.queue.as_deref()).collect();
    let (known, new): (Vec<&str>, Vec<&str>) = named.into_iter().partition(|name| queues.get(name).is_some());
    let refuse =
        |cause: &dyn Display| Invalid::new(format!("{cause}; `--column queue=` puts all jobs in one queue"));
    known.iter().try_for_each(|name| queues.check_leaf(name)).map_err(|invalid| refuse(&invalid))?;
    if queues.iter().len() + new.len() > QUEUES {
        return Err(refuse(&format_args!("the jobs name more than {QUEUES} queues")));
    }
    if !new.is_empty() {
        // They are listed so that a misspelt one shows.
        let listed: Vec<String> = new.iter().take(MAX_LISTED).map(|name| printable(name, 40)).collect();
        let more = if new.len() > MAX_LISTED {
            format!(" and {} more", new.len() - MAX_LISTED)
        } else {
            String::new()
        };
        notes.add(format!(
            "Queues added to the configuration, with equal shares: `{}`{more}.",
            listed.join("`, `")
        ));
    }
    Ok(new.into_iter().fold(config, |config, name| config.queue(name, Queue::new())))
}
