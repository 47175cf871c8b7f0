//! Replacing the whole configuration while running.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use posse::plugin::{Registry, Verdict};
use posse::{Cause, Change, Config, GangState, Posse, Queue, Requirement};
use serde::Deserialize;

use crate::support::{Fixture, filter, gang, gate, gpu_node, ib_cluster, plugin};

#[derive(Deserialize)]
struct Ban {
    ib: String,
}

/// Refuses one InfiniBand cluster, and counts its instances.
fn ban(made: &Arc<AtomicUsize>) -> Registry {
    let made = made.clone();
    Registry::new().register("ban", move |Ban { ib }| {
        made.fetch_add(1, SeqCst);
        assert!(ib != "panic", "boom");
        Ok(filter(move |cx, ask, verdicts| {
            let nodes = cx.cluster().matching(&Requirement::one_of("ib", [&ib]), ask.nodes());
            verdicts.set_all(&nodes, Verdict::Never(Cause::new("banned")));
        }))
    })
}

fn banning(ib: &str) -> String {
    format!("tiers = [{{ plugins = [{{ name = 'ban', ib = '{ib}' }}] }}]\n")
}

#[test]
fn a_reload_makes_only_the_plugins_whose_arguments_changed() {
    let made = Arc::default();
    let fixture =
        Fixture::with_plugins(&banning("a"), ban(&made), ib_cluster("a", 1).chain(ib_cluster("b", 1)));
    fixture.submit([gang("first", 1, 8), gang("second", 1, 8)]);
    fixture.reload(&banning("a").replace("[{ name", "['binpack', 'drf', { weight = 2, name"));
    assert_eq!((fixture.running().len(), made.load(SeqCst)), (1, 1));
    fixture.reload(&banning("b"));
    assert_eq!(
        ([fixture.nodes("first"), fixture.nodes("second")].concat(), made.load(SeqCst)),
        (vec!["b-0".into(), "a-0".into()], 2)
    );
}

#[test]
fn a_reload_changes_actions_topology_pools_and_queues() {
    let fixture = Fixture::new("actions = []", ib_cluster("a", 1).chain(ib_cluster("b", 2)));
    fixture.submit([gang("early", 1, 8)]);
    assert!(fixture.running().is_empty());
    fixture
        .reload("topology.levels = ['ib']\npools.b.selector.ib = 'b'\nqueues.team.capability.'b/gpu' = 16");
    fixture.submit([gang("late", 2, 8).within("ib").queue("team")]);
    assert_eq!([fixture.nodes("early"), fixture.nodes("late")].concat(), ["a-0", "b-0", "b-1"]);
    assert_eq!(fixture.queue("team").resources["b/gpu"].usage.to_string(), "16");
}

#[test]
fn a_reload_that_fails_anywhere_changes_nothing() {
    let good = format!("{}topology.levels = ['ib']\nqueues.team.capability.gpu = 8\n", banning("a"));
    let fixture =
        Fixture::with_plugins(&good, ban(&Arc::default()), ib_cluster("a", 1).chain(ib_cluster("b", 2)));
    fixture.submit(["runs", "waits"].map(|name| gang(name, 1, 8).within("ib").queue("team")));
    let file = tempfile::NamedTempFile::new().unwrap();
    for ((old, new), expected) in [
        (("'a'", "'panic'"), "plugin ban panicked: boom"),
        (("'ban'", "'bam'"), ":1:23: tiers[0].plugins[0]: unknown plugin `bam`"),
        (("queues.team", "queues.other"), "queues.team: it cannot be removed while it has gangs"),
        (
            ("['ib']", "['rack']"),
            "the gang `runs` has not ended, and does not fit this configuration: topology.required: unknown topology level `ib`",
        ),
        (("topology", "threads = 7\ntopology"), ":2:1: threads = 7: a reload cannot change this"),
        (("queues.team.", "queues.team.order = ['ban']\nqueues.team."), ":3:22: queues.team.order[0]"),
    ] {
        std::fs::write(&file, good.replace("gpu = 8", "gpu = 16").replace(old, new)).unwrap();
        let error = fixture.0.reload_file(file.path()).wait().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        fixture.apply([]);
        assert_eq!(fixture.state("waits"), GangState::Pending);
        assert_eq!(fixture.0.config().wait().unwrap(), Config::from_toml(&good).unwrap());
    }
    fixture.reload(&good.replace("gpu = 8", "gpu = 16"));
    assert_eq!(fixture.running(), ["runs", "waits"]);
}

#[test]
fn a_reload_takes_out_a_hung_plugin_and_a_late_answer_to_a_kept_one_is_dropped() {
    for (config, waits) in [("", false), ("tiers = [{ plugins = ['drf', 'binpack', 'slow'] }]", true)] {
        let (gate, keeper) = gate();
        let slow = plugin("slow", move || {
            let gate = gate.clone();
            filter(move |_, _, _| gate.pass())
        });
        let fixture = Fixture::with_plugins("tiers = [{ plugins = ['slow'] }]", slow, [gpu_node("n", 8)]);
        let mut ticket = fixture.0.submit(gang("job", 1, 1)).wait().unwrap();
        keeper.await_arrival();
        fixture.0.reload(Config::from_toml(config).unwrap()).wait().unwrap();
        if waits {
            keeper.let_one_pass();
            keeper.await_arrival();
            assert_ne!(fixture.state("job"), GangState::Running);
            keeper.let_one_pass();
        }
        assert!(ticket.placed().wait().unwrap().is_some());
    }
}

#[test]
fn reloads_from_many_threads_lose_no_gang() {
    let fixture = Fixture::new("queues.team = {}", [gpu_node("n", 200)]);
    std::thread::scope(|threads| {
        for plugins in ["'strict-fifo', 'binpack'", "'fairshare', 'spread'", "'drf'"] {
            let config =
                Config::from_toml(&format!("queues.team = {{}}\ntiers = [{{ plugins = [{plugins}] }}]"))
                    .unwrap();
            let posse = &fixture.0;
            threads.spawn(move || (0..20).for_each(|_| posse.reload(config.clone()).wait().unwrap()));
        }
        for at in 0..200 {
            let job = gang(&at.to_string(), 1, 1).queue(["team", "default"][at % 2]);
            fixture.0.apply([Change::submit(job)]).wait().unwrap();
        }
    });
    fixture.apply([]);
    assert_eq!(fixture.running().len(), 200);
}

#[test]
fn a_file_keeps_the_queues_that_the_host_made() {
    let (fixture, file) =
        (Fixture::new("queues = { org = {}, old = {} }", []), tempfile::NamedTempFile::new().unwrap());
    let reload = |text: &str| {
        std::fs::write(file.path(), text).unwrap();
        fixture.0.reload_file(file.path()).wait().map_err(|error| error.to_string())?;
        let queues = fixture.0.queues().wait().unwrap().into_iter();
        Ok::<_, String>(
            queues.map(|queue| format!("{}={}", queue.name, queue.weight)).collect::<Vec<_>>().join(" "),
        )
    };
    fixture.apply([
        Change::upsert_queue("team", Queue::new().parent("org").weight(2)),
        Change::upsert_queue("default", Queue::new().weight(3)),
        Change::upsert_queue("old", Queue::new().weight(4)),
    ]);
    assert_eq!(reload("queues.org = {}").unwrap(), "default=3 org=1 team=2");
    let orphaning = reload("queues.other = {}").unwrap_err();
    assert!(orphaning.contains("`org` is missing, and it is the parent of `team`"), "{orphaning}");
    assert!(reload("queues.org.reclaimable = false").unwrap_err().contains("no children"));
    fixture.0.reload(fixture.0.config().wait().unwrap()).wait().unwrap();
    assert_eq!(reload("queues = { org = {}, default = {} }").unwrap(), "default=1 org=1 team=2");
    assert_eq!(reload("queues.team.weight = 5").unwrap(), "default=1 team=5");
    assert_eq!(reload("").unwrap(), "default=1");

    fixture.apply([Change::upsert_queue("team", Queue::new())]);
    fixture.reload("");
    assert_eq!(reload("").unwrap(), "default=1");
}

#[test]
fn an_order_that_drops_a_plugin_which_holds_gangs_back_draws_a_warning() {
    let config = "tiers = [{ plugins = ['priority', 'drf', 'strict-fifo'] }]
        queues = { drops.order = ['fifo'], keeps.order = ['strict-fifo'], plain = {} }";
    let warnings = Posse::builder().config(Config::from_toml(config).unwrap()).warnings().unwrap();
    let fixture = Fixture::new(config, []);
    let warned = fixture.0.queues().wait().unwrap().into_iter().flat_map(|queue| {
        queue.warnings.into_iter().map(move |warning| format!("queue {}: {warning}", queue.name))
    });
    assert_eq!(warned.collect::<Vec<_>>(), warnings);
    assert!(
        matches!(&warnings[..], [only] if only.starts_with("queue drops: its order leaves out `strict-fifo`"))
    );
}
