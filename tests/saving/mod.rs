//! `save` and `restore`.

mod host;

use std::time::Duration;

use posse::{Builder, Change, Config, Error, Event, GangState, Posse, Queue, Time, UsageBy, UsageQuery};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::support::{Fixture, brittle, gang, gpu_node};
use host::Host;

const STEPS: u32 = 250;
/// These save while a gang waits for the next instant, while a search for victims sleeps, and after the largest node has shrunk.
const RARE_SEEDS: [u64; 3] = [65, 87, 96];

fn builder() -> Builder {
    Posse::builder().manual_clock().threads(1).keep_usage(Duration::MAX)
}

/// A host's run, with a save and a restore after one step in so many.
pub struct Story {
    pub events: Vec<Event>,
    pub posse: Posse,
    lines: Vec<String>,
}

pub fn play(seed: u64, restarts_one_in: Option<u32>) -> Story {
    let (mut host, mut dice) = (Host::new(seed), ChaCha8Rng::seed_from_u64(!seed));
    let config = host.config();
    let mut posse = builder().config(config.clone()).start().wait().unwrap();
    let (mut reader, mut events, mut lines) = (posse.subscribe().wait().unwrap().1, Vec::new(), Vec::new());
    let mut batches = vec![host.first_changes()];
    for _ in 0..STEPS {
        for batch in batches {
            let text = serde_json::to_string(&batch).unwrap();
            // One run sends its changes through serde, so that their forms are tested too.
            let batch = if restarts_one_in.is_some() { serde_json::from_str(&text).unwrap() } else { batch };
            lines
                .push(format!("> {text} {:?}", posse.apply(batch).wait().map_err(|error| error.to_string())));
            posse.idle().wait().unwrap();
        }
        while let Some(event) = reader.try_recv().unwrap() {
            host.follow(&event);
            lines.push(serde_json::to_string(&event).unwrap());
            events.push(event);
        }
        if restarts_one_in.is_some_and(|one_in| dice.random_ratio(1, one_in)) {
            let saved = posse.save().wait().unwrap();
            let again = if dice.random() { builder().config(config.clone()) } else { builder() };
            let before = std::mem::replace(&mut posse, again.restore(&saved).start().wait().unwrap());
            reader = posse.subscribe().wait().unwrap().1;

            posse.idle().wait().unwrap();
            lines.push("! restored".to_owned());
            before.shutdown().wait().unwrap();
        }
        batches = host.step(&posse);
    }
    lines.extend(posse.snapshot().wait().unwrap().gangs.iter().map(|gang| json!(gang).to_string()));
    lines.push(format!("{:?}", posse.usage(UsageQuery::by(UsageBy::Gang)).wait().unwrap().rows.len()));
    Story { events, posse, lines }
}

#[test]
fn a_restored_copy_has_the_events_of_the_run_that_went_on() {
    let seeds = std::env::var("SAVE_SEEDS").unwrap_or("0..12".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut failures = Vec::new();
    for seed in (first.parse().unwrap()..end.parse().unwrap()).chain(RARE_SEEDS) {
        let (whole, broken) = (play(seed, None).lines, play(seed, Some(10)).lines);
        let mut others = broken.iter().enumerate().filter(|(_, line)| !line.starts_with('!'));
        if let Some((expected, (at, _))) =
            whole.iter().zip(&mut others).find(|(own, (_, other))| own != other)
        {
            let story = broken[at.saturating_sub(40)..=at].join("\n");
            failures.push(format!("seed {seed}:\n{story}\nand without a restore:\n{expected}"));
        }
    }
    assert!(failures.is_empty(), "{} seeds differ\n{}", failures.len(), failures.join("\n\n"));
}

#[test]
fn a_damaged_document_is_refused_or_read_and_never_kills_the_runtime() {
    fn leaves(value: &Value, path: String, found: &mut Vec<String>) {
        match value {
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(at, item)| leaves(item, format!("{path}/{at}"), found))
            }
            Value::Object(keys) => {
                keys.iter().for_each(|(key, item)| leaves(item, format!("{path}/{key}"), found))
            }
            _ => {}
        }
        found.push(path);
    }
    let (mut dice, mut refused) = (ChaCha8Rng::seed_from_u64(1), 0);
    let rounds: u64 = std::env::var("DAMAGE_SEEDS").map_or(4, |text| text.parse().unwrap());
    for seed in 0..rounds {
        let whole: Value = serde_json::from_str(&play(seed, None).posse.save().wait().unwrap()).unwrap();
        let mut paths = Vec::new();
        leaves(&whole["saved"], "/saved".to_owned(), &mut paths);
        paths.retain(|path| !path.contains("/config") && !path.contains("/submitted"));
        for _ in 0..100 {
            let (mut damaged, path) = (whole.clone(), &paths[dice.random_range(0..paths.len())]);
            let values = [
                json!(0),
                json!(1),
                json!(7),
                json!(65_535),
                json!(u64::MAX),
                json!([]),
                json!("n1"),
                json!(null),
            ];
            let value = values[dice.random_range(0..values.len())].clone();
            *damaged.pointer_mut(path).unwrap() = value.clone();
            match builder().restore(damaged.to_string()).start().wait() {
                Err(Error::Restore(_) | Error::Config(_)) => refused += 1,
                started => {
                    let later = Change::advance_clock(Time::from_millis(1 << 40));
                    let went_on =
                        started.and_then(|posse| posse.apply([later]).wait().and(posse.idle().wait()));
                    went_on.unwrap_or_else(|error| panic!("seed {seed}, {path} = {value}: {error}"));
                }
            }
        }
    }
    assert!(refused > 100);
}

#[test]
fn a_document_that_cannot_be_used_is_refused_with_its_cause() {
    let cluster = Fixture::new("queues.team = {}", [gpu_node("n", 8)]);
    cluster.submit([gang("job", 1, 8).queue("team")]);
    let saved = cluster.0.save().wait().unwrap();
    for (text, config, words) in [
        (
            saved.replace("\"posse_save\":1", "\"posse_save\":2"),
            None,
            "format 2, and this release reads format 1",
        ),
        (saved[..saved.len() / 2].to_owned(), None, "EOF while parsing"),
        (saved.replace("\"node\":\"n\"", "\"node\":\"m\""), None, "record.gangs[0]: there is no node `m`"),
        (
            saved.clone(),
            Some(Config::default()),
            "the gang `job` has not ended, and does not fit this configuration: queue: unknown queue `team`",
        ),
    ] {
        let error =
            config.into_iter().fold(builder(), Builder::config).restore(text).start().wait().unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn changes_to_queues_outlast_a_restart_unless_the_configuration_has_changed_those_queues() {
    let cluster = Fixture::new("queues = { kept = {}, removed = {}, both = {} }", []);
    let heavier = |name| Change::upsert_queue(name, Queue::new().weight(5));
    cluster.apply([heavier("kept"), heavier("both"), heavier("made"), Change::remove_queue("removed")]);
    let config =
        Config::from_toml("queues = { kept = {}, removed = {}, both.weight = 2, new = {} }").unwrap();
    let copy = builder().config(config).restore(cluster.0.save().wait().unwrap()).start().wait().unwrap();
    let weights: Vec<_> =
        copy.queues().wait().unwrap().iter().map(|of| format!("{}={}", of.name, of.weight)).collect();
    assert_eq!(weights, ["both=2", "default=1", "kept=5", "made=5", "new=1"]);
}

#[test]
fn the_time_for_which_the_host_was_down_frees_no_room_and_counts_toward_a_time_limit() {
    let cluster = Fixture::new("", [gpu_node("a", 8), gpu_node("b", 8)]);
    cluster.submit([gang("stopping", 1, 8), brittle("limited", 1, 8).time_limit(Duration::from_hours(1))]);
    cluster.apply([Change::stop("stopping")]);
    // On the wall clock, decades have passed since the save.
    let copy = Fixture(Posse::builder().restore(cluster.0.save().wait().unwrap()).start().wait().unwrap());
    copy.apply([]);
    assert_eq!(copy.0.status("stopping").unwrap().draining.len(), 1);
    assert_eq!(copy.state("limited"), GangState::Failed);
}

#[test]
fn format_1_is_read() {
    let copy = builder().restore(include_str!("format-1.json")).paused().start().wait().unwrap();
    let expected: Value = serde_json::from_str(include_str!("format-1-tasks.json")).unwrap();
    let gangs = copy.snapshot().wait().unwrap().gangs;
    let row = |gang: &posse::GangStatus| {
        json!([gang.name, gang.attempts, gang.tasks, gang.draining, gang.promised])
    };
    assert_eq!(gangs.iter().map(row).collect::<Value>(), expected);
}
