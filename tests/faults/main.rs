//! The real actors under a hostile host and hostile plugins, on one thread and a driven clock.
//!
//! `FAULT_SEEDS=FIRST..END` chooses the seeds. A failure prints its seed's whole story.
//! `FAULT_STORIES=DIR` saves every story, so that two versions can be compared.

mod books;
mod host;
mod plugins;
mod progress;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Mutex;

use host::Host;

const STEPS: usize = 40;
/// By each thread.
const FAILURES_SHOWN: usize = 10;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("FAULT_SEEDS") else { return 0..300 };
    let (first, end) = text.split_once("..").expect("FAULT_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Every step, fault and event, in order.
fn story(seed: u64) -> Vec<String> {
    let mut host = Host::new(seed);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        (0..STEPS).for_each(|_| host.step());
        host.recover();
    }));
    let story = host.end();
    if let Some(folder) = std::env::var_os("FAULT_STORIES") {
        std::fs::write(Path::new(&folder).join(seed.to_string()), story.join("\n")).unwrap();
    }
    assert!(outcome.is_ok(), "{}\nFAULT_SEEDS={seed}..{} failed", story.join("\n"), seed + 1);
    story
}

#[test]
fn no_fault_breaks_a_rule_and_all_that_fits_runs_once_faults_stop() {
    let (threads, failed) =
        (std::thread::available_parallelism().map_or(1, usize::from), &Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for first in 0..threads {
            let failures =
                seeds().skip(first).step_by(threads).filter(|seed| catch_unwind(|| story(*seed)).is_err());
            scope.spawn(move || {
                failures.take(FAILURES_SHOWN).for_each(|seed| failed.lock().unwrap().push(seed))
            });
        }
    });
    assert_eq!(*failed.lock().unwrap(), [0_u64; 0], "these seeds failed");
}

/// Each of these once found a fault.
#[test]
fn rare_seeds_pass() {
    [1037, 1624, 9712, 14_625, 17_202, 20_762, 27_757, 49_742].into_iter().for_each(|seed| drop(story(seed)));
}

#[test]
fn a_seed_repeats_and_the_seeds_reach_every_fault() {
    let stories: Vec<_> = (0..40).map(story).collect();
    stories.iter().zip(0..).for_each(|(first, seed)| assert_eq!(*first, story(seed), "seed {seed}"));
    let all = stories.concat().join("\n");
    for fault in [
        "filter panics",
        "filter stalls",
        "confirm stalls",
        "confirm refuses",
        "score panics",
        "order panics",
        "guard panics",
        "in mid-round",
        "answers late",
        "Preempt",
        "Reclaim",
        "RepairTimeout",
        "NodeLost",
        "Returned",
        "Adopted",
        "Reconfigured",
        "lagged",
    ] {
        assert!(all.contains(fault), "no story has `{fault}`");
    }
}
