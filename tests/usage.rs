//! What gangs have used, lost and waited.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use posse::{Change, Config, EventKind, Posse, Time, UsageBy, UsageQuery, UsageRow};

use crate::saving::play;
use crate::support::{Fixture, gang, gpu_node};

const HOUR: u64 = 3_600_000;

fn cluster(keep: Duration) -> Fixture {
    let builder = Posse::builder().config(Config::from_toml("queues.other = {}").unwrap());
    let cluster = Fixture(builder.manual_clock().keep_usage(keep).start().wait().unwrap());
    cluster.apply([Change::upsert_node(gpu_node("n", 8))]);
    cluster
}

/// Each row's GPU-hours used and lost, and its hours of waiting.
fn figures(cluster: &Fixture, query: UsageQuery) -> Vec<[f64; 3]> {
    let gpu = |hours: &BTreeMap<posse::Name, f64>| hours.get("gpu").copied().unwrap_or(0.0);
    let row = |row: &UsageRow| [gpu(&row.used_hours), gpu(&row.lost_hours), row.wait_hours];
    cluster.0.usage(query).wait().unwrap().rows.iter().map(row).collect()
}

#[test]
fn an_eviction_loses_the_work_since_the_last_checkpoint() {
    for (saves_in_grace, lost) in [(false, 16.0), (true, 0.0)] {
        let cluster = cluster(Duration::MAX);
        cluster.submit([gang("low", 1, 8).user("ada").grace(Duration::from_hours(1))]);
        let placement = cluster.placement("low");
        cluster.advance_to(HOUR);
        cluster.apply([Change::checkpoint("low")]);
        cluster.advance_to(3 * HOUR);
        cluster.submit([gang("high", 1, 8).user("bo").priority(1)]);
        cluster.advance_to(4 * HOUR);
        cluster.apply(saves_in_grace.then(|| Change::checkpoint("low")));
        cluster.apply([Change::release_evicted("low", placement)]);
        cluster.advance_to(6 * HOUR);

        let by_user = || UsageQuery::by(UsageBy::User);
        assert_eq!(figures(&cluster, by_user()), [[24.0, lost, 3.0], [16.0, 0.0, 1.0]]);
        let (first, second) = (Time::from_millis(2 * HOUR), Time::from_millis(4 * HOUR));
        assert_eq!(figures(&cluster, by_user().user("ada").since(first).until(second)), [[8.0, 0.0, 1.0]]);
        assert_eq!(figures(&cluster, by_user().user("ada").since(second)), [[0.0, lost, 2.0]]);
    }
}

#[test]
fn usage_follows_a_move_and_neither_a_hold_nor_a_cancel_counts_against_anyone() {
    let cluster = cluster(Duration::MAX);
    cluster.submit([gang("job", 2, 2).held(true)]);
    for (hour, change) in
        [(1, Change::release_hold("job")), (2, Change::set_queue("job", "other")), (4, Change::stop("job"))]
    {
        cluster.advance_to(hour * HOUR);
        cluster.apply([change]);
    }
    cluster.advance_to(9 * HOUR);
    assert_eq!(figures(&cluster, UsageQuery::by(UsageBy::Queue)), [[4.0, 0.0, 0.0], [8.0, 0.0, 0.0]]);
}

#[test]
fn a_report_starts_where_what_is_kept_does() {
    let cluster = cluster(Duration::from_hours(2));
    for hour in 0..5 {
        let name = format!("job-{hour}");
        cluster.submit([gang(&name, 1, 8)]);
        cluster.advance_to((hour + 1) * HOUR);
        cluster.apply([Change::finish(&name, cluster.placement(&name))]);
    }
    assert_eq!(cluster.0.usage(UsageQuery::default()).wait().unwrap().from, Time::from_millis(3 * HOUR));
    assert_eq!(figures(&cluster, UsageQuery::default()), [[16.0, 0.0, 0.0]]);
}

#[test]
fn usage_agrees_with_a_sum_over_the_events_through_restarts() {
    for seed in 100..106 {
        let story = play(seed, Some(40));
        let usage = story.posse.usage(UsageQuery::by(UsageBy::Gang)).wait().unwrap();
        let (mut running, mut expected) = (HashMap::new(), BTreeMap::new());
        let mut add = |task: &posse::PlacedTask, length: Duration| {
            let gpus = task.needs().requests().get("gpu").thousandths() as f64 / 1000.0;
            *expected.entry(task.gang().name().clone()).or_insert(0.0) +=
                gpus * length.as_secs_f64() / 3600.0;
        };
        for (event, task) in
            story.events.iter().flat_map(|event| event.kind.tasks().iter().map(move |task| (event, task)))
        {
            let key = (task.gang().name().clone(), task.name(), task.placement());
            if matches!(event.kind, EventKind::Placed { .. }) {
                running.insert(key, (task, event.time));
            } else if let Some((_, since)) = running.remove(&key) {
                add(task, event.time - since);
            }
        }
        running.into_values().for_each(|(task, since)| add(task, usage.to - since));
        assert!(expected.len() > 5);
        for (gang, hours) in expected {
            let rows = || usage.rows.iter().filter(|row| row.gang.as_ref() == Some(&gang));
            let used: f64 = rows().filter_map(|row| row.used_hours.get("gpu")).sum();
            let lost: f64 = rows().filter_map(|row| row.lost_hours.get("gpu")).sum();
            assert!(
                (used - hours).abs() < 1e-6 && lost <= used + 1e-6,
                "seed {seed}, {gang}: {used} and {lost}, of {hours}"
            );
        }
    }
}

#[test]
fn the_usage_of_a_parent_is_that_of_the_queues_below_it() {
    let cluster = cluster(Duration::MAX);
    cluster.reload(
        "queues = { org = {}, lab = { parent = 'org' }, a = { parent = 'lab' }, b = { parent = 'org' } }",
    );
    cluster.submit([gang("a", 1, 1).queue("a"), gang("b", 1, 2).queue("b"), gang("other", 1, 4)]);
    cluster.advance_to(HOUR);
    for (queue, hours) in [("org", 3.0), ("lab", 1.0), ("b", 2.0)] {
        assert_eq!(
            figures(&cluster, UsageQuery::by(UsageBy::User).queue(queue)),
            [[hours, 0.0, 0.0]],
            "{queue}"
        );
    }
}
