//! Who goes first inside a queue and inside a gang.

use std::sync::{Arc, Mutex};

use posse::plugin::{GangOrder, OrderContext, Plugin, PluginResult, QueuedGang, QueuedTask, Rank, TaskOrder};
use posse::{Change, Gang, GangState, Needs, Node, Role, Task};

use crate::support::{Fixture, gang, gpu_node, plugin, workers};

/// Writes down what it hears. The last gang, and the last task, go first.
#[derive(Clone, Default)]
struct Backwards(Arc<Mutex<Vec<String>>>);

impl Backwards {
    fn note(&self, line: String) -> PluginResult {
        self.0.lock().unwrap().push(line);
        Ok(())
    }

    fn heard(&self) -> String {
        std::mem::take(&mut *self.0.lock().unwrap()).join(", ")
    }
}

impl GangOrder for Backwards {
    fn rank(&mut self, _: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Rank> {
        Ok(Rank::new(-(gang.number() as i64)))
    }

    fn add(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult {
        self.note(format!("add {} to {}", gang.info().name(), cx.queue()))
    }

    fn update(&mut self, _: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult {
        self.note(format!("{} runs {}", gang.info().name(), gang.running()))
    }

    fn remove(&mut self, _: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult {
        self.note(format!("remove {}", gang.info().name()))
    }
}

impl TaskOrder for Backwards {
    fn key(&mut self, _: &mut OrderContext<'_>, task: &QueuedTask) -> PluginResult<i64> {
        Ok(-i64::from(task.index()))
    }

    fn add(&mut self, _: &mut OrderContext<'_>, task: &QueuedTask) -> PluginResult {
        self.note(format!("add {}", task.name()))
    }

    fn update(&mut self, _: &mut OrderContext<'_>, task: &QueuedTask) -> PluginResult {
        self.note(format!("{} on {:?}", task.name(), task.node()))
    }

    fn remove(&mut self, _: &mut OrderContext<'_>, task: &QueuedTask) -> PluginResult {
        self.note(format!("remove {}", task.name()))
    }
}

fn tasks(fixture: &Fixture, gang: &str) -> Vec<String> {
    fixture.0.status(gang).unwrap().tasks.iter().map(|task| task.name().to_string()).collect()
}

#[test]
fn a_gang_order_of_ones_own_is_chosen_in_toml_swapped_by_a_reload_and_hears_everything() {
    for own in ["queues.default.order = ['backwards']", "tiers = [{ plugins = ['backwards', 'priority'] }]"] {
        let order = Backwards::default();
        let copy = order.clone();
        let fixture = Fixture::with_plugins(
            own,
            plugin("backwards", move || Plugin::new().gang_order(copy.clone())),
            [gpu_node("n", 1)],
        );
        fixture.submit(["a", "b", "c", "d"].map(|name| gang(name, 1, 1)));
        assert_eq!(fixture.running(), ["d"]);
        assert_eq!(
            order.heard(),
            "add a to default, add b to default, add c to default, add d to default, d runs 1"
        );

        fixture.reload("");
        assert_eq!(order.heard(), "remove a, remove b, remove c, remove d");
        fixture.apply([Change::cancel("d")]);
        assert_eq!((fixture.running(), order.heard()), (vec!["a".to_owned()], String::new()));

        fixture.reload(own);
        assert_eq!(order.heard(), "add a to default, add b to default, add c to default");
        fixture.reload(&format!("patience = 1\n{own}"));
        fixture.apply([Change::release("a", fixture.placement("a")), Change::cancel("b")]);
        assert_eq!(
            (fixture.running(), order.heard()),
            (vec!["c".to_owned()], "remove b, a runs 0, c runs 1".to_owned())
        );
    }
}

#[test]
fn a_task_order_of_ones_own_is_chosen_in_toml_swapped_by_a_reload_and_hears_everything() {
    let order = Backwards::default();
    let copy = order.clone();
    let own = "queues = { org.task_order = ['backwards'], team.parent = 'org' }";
    let fixture = Fixture::with_plugins(
        own,
        plugin("backwards", move || Plugin::new().task_order(copy.clone())),
        [gpu_node("n", 1)],
    );
    let role =
        Role::of_tasks("pod", ["a", "b", "c"].map(Task::new)).needs(Needs::new().request("gpu", 1)).min(1);
    fixture.submit([Gang::new("job").queue("team").role(role)]);
    assert_eq!(
        (tasks(&fixture, "job"), order.heard()),
        (vec!["c".to_owned()], "add a, add b, add c, c on Some(\"n\")".to_owned())
    );
    fixture.apply([
        Change::add_task("job", "pod", Task::new("d")),
        Change::finish_task("job", fixture.placement("job"), "c"),
    ]);
    assert_eq!(order.heard(), "c on None, add d, d on Some(\"n\")");
    fixture.apply([Change::remove_task("job", "c")]);
    assert_eq!(order.heard(), "remove c");

    fixture.reload("queues = { org = {}, team.parent = 'org' }");
    assert_eq!(order.heard(), "remove a, remove b, remove d");
    fixture.apply([Change::upsert_node(gpu_node("n", 2))]);
    assert_eq!(tasks(&fixture, "job"), ["a", "d"]);

    fixture.reload(own);
    fixture.apply([
        Change::cancel("job"),
        Change::submit(Gang::new("replicas").queue("team").role(workers(4, 1).min(1))),
    ]);
    assert_eq!(tasks(&fixture, "replicas"), ["worker-2", "worker-3"]);
}

#[test]
fn tasks_of_higher_priority_make_up_the_minimum_and_grow_first() {
    let role = |name: &str, priority| Role::new(name).replicas(2).min(0).request("gpu", 1).priority(priority);
    let job =
        Gang::new("job").min_tasks(2).role(role("low", 0)).role(role("high", 2)).role(role("middle", 1));
    let fixture = Fixture::new("", [gpu_node("n", 3)]);
    fixture.submit([job.clone()]);
    assert_eq!(tasks(&fixture, "job"), ["high-0", "high-1", "middle-0"]);

    let fixture = Fixture::new("", [gpu_node("n", 3)]);
    fixture.submit([job.role(role("too-large", 9).request("gpu", 4))]);
    assert_eq!(tasks(&fixture, "job").len(), 3);
}

#[test]
fn under_strict_fifo_the_head_blocks_its_own_queue_only() {
    let fixture = Fixture::new("queues.strict.order = ['priority', 'strict-fifo']", [gpu_node("n", 8)]);
    let strict = |name: &str, gpus| gang(name, 1, gpus).queue("strict");
    fixture.submit([
        strict("a", 2),
        strict("b", 2),
        strict("head", 6),
        strict("behind", 1),
        gang("other", 1, 1),
    ]);
    assert_eq!(fixture.running(), ["a", "b", "other"]);
    assert_eq!(fixture.reason("behind"), "held by strict-fifo: a gang ahead of it has not started");
    assert_eq!(fixture.state("behind"), GangState::Admitted);
    fixture.submit([strict("urgent", 1).priority(1)]);
    assert_eq!(fixture.running(), ["a", "b", "other", "urgent"]);
    fixture.apply(["a", "b", "urgent"].map(Change::cancel));
    assert_eq!(fixture.running(), ["head", "behind", "other"]);
}

#[test]
fn drf_evens_out_the_dominant_shares() {
    // The example of Ghodsi et al., "Dominant Resource Fairness" (NSDI 2011), ten times as large.
    let fixture = Fixture::new(
        "tiers = [{ plugins = ['drf'] }]",
        [Node::new("n").resource("cpu", 90).resource("memory", 180)],
    );
    let job = |name: &str, cpu, memory| {
        Gang::new(name)
            .role(Role::new("main").replicas(99).min(1).request("cpu", cpu).request("memory", memory))
    };
    fixture.submit([job("a", 1, 4), job("b", 3, 1)]);
    assert_eq!((fixture.nodes("a").len(), fixture.nodes("b").len()), (30, 20));
}

#[test]
fn sla_takes_the_earliest_deadline_and_can_hold_the_queue_for_an_overdue_gang() {
    let fixture = Fixture::new(
        "queues.default.order = [{ name = 'sla', waiting_time = '1h', block = true }]",
        [gpu_node("n", 2)],
    );
    let due_in = |name: &str, gpus, time: &str| gang(name, 1, gpus).annotate("sla-waiting-time", time);
    fixture.submit([
        gang("usual", 1, 2),
        due_in("hurried", 1, "1m"),
        due_in("large", 2, "10m"),
        due_in("typo", 1, "soon"),
    ]);
    assert_eq!(fixture.running(), ["hurried"]);
    assert!(fixture.reason("typo").contains("not a time"));
    fixture.submit([gang("early", 1, 1)]);
    assert_eq!(fixture.state("early"), GangState::Running);
    fixture.advance_to(600_000);
    fixture.apply([Change::cancel("early"), Change::submit(gang("late", 1, 1))]);
    assert_eq!(fixture.reason("late"), "held by sla: a gang ahead of it has not started");
    fixture.apply([Change::cancel("hurried")]);
    assert_eq!(fixture.running(), ["large"]);
}

#[test]
fn state_aware_starts_one_gang_at_a_time() {
    let fixture = Fixture::new("queues.default.order = ['state-aware']", [gpu_node("n", 64)]);
    let app = |name: &str| Gang::new(name).role(Role::of_tasks("driver", [Task::new("driver")]));
    let exempt = app("d").annotate("application.stateaware.disable", "true");
    fixture.submit([app("a"), app("b"), app("c").priority(9), exempt, app("e"), app("f")]);
    assert_eq!(fixture.running(), ["a"]);
    assert_eq!(fixture.reason("b"), "held by state-aware: another gang is starting");
    fixture.apply([Change::add_task("a", "executor", Task::new("executor"))]);
    assert_eq!(fixture.running(), ["a", "b"]);
    fixture.advance_to(299_999);
    assert_eq!(fixture.running(), ["a", "b"]);
    fixture.advance_to(300_000);
    assert_eq!(fixture.running(), ["a", "b", "c"]);
    fixture.apply([Change::cancel("c")]);
    assert_eq!(fixture.running(), ["a", "b", "d", "e"]);
}

#[test]
fn a_queue_order_of_ones_own_goes_before_proportion_and_is_done_without_while_it_is_broken() {
    let by_name = || {
        Plugin::new().queue_key(|queue| {
            if queue.queue() == "cursed" { panic!("boom") } else { -(queue.queue().len() as f64) }
        })
    };
    let config = "tiers = [{ plugins = ['longest'] }]\nqueues = { a = {}, longer = {}, cursed = {} }";
    let fixture = Fixture::with_plugins(config, plugin("longest", by_name), [gpu_node("n", 2)]);
    let of = |queue: &str, index: u32| gang(&format!("{queue}-{index}"), 1, 1).queue(queue);
    fixture.submit((0..2).flat_map(|index| [of("a", index), of("longer", index)]));
    assert_eq!(fixture.running(), ["longer-0", "longer-1"]);
    fixture.apply([Change::submit(of("cursed", 0)), Change::upsert_node(gpu_node("n", 8))]);
    assert_eq!(fixture.running().len(), 5);
}

#[test]
fn a_gang_that_cannot_use_its_turn_blocks_nobody_and_a_repair_passes_the_head() {
    let nodes = || [gpu_node("a", 1), gpu_node("b", 1), gpu_node("c", 1)];
    let fixture = Fixture::new("queues.default.order = ['priority', 'strict-fifo', 'state-aware']", nodes());
    fixture.submit([
        Gang::new("no-tasks").admit_on("gpu", 1),
        gang("low", 1, 1),
        gang("high", 1, 1).priority(1),
    ]);
    assert_eq!(fixture.running(), ["low"]);

    let fixture = Fixture::new("queues.default.order = ['priority', 'strict-fifo']", nodes());
    fixture.submit([gang("runs", 2, 1)]);
    fixture.apply([Change::submit(gang("head", 3, 1).priority(1)), Change::remove_node("a")]);
    assert_eq!(fixture.nodes("runs"), ["b", "c"]);
}

#[test]
fn invalidating_an_order_that_only_a_queue_lists_has_its_gangs_ranked_again() {
    let sign = Arc::new(Mutex::new(1));
    let read = sign.clone();
    let by_size = move || {
        let sign = read.clone();
        Plugin::new().gang_key(move |gang| *sign.lock().unwrap() * gang.requests("gpu").thousandths() as i64)
    };
    let fixture = Fixture::with_plugins("queues.default.order = ['size']", plugin("size", by_size), []);
    fixture.submit([gang("small", 1, 1), gang("large", 2, 1)]);
    *sign.lock().unwrap() = -1;
    fixture.apply([Change::invalidate("size"), Change::upsert_node(gpu_node("n", 2))]);
    assert_eq!(fixture.running(), ["large"]);
}

#[test]
fn shortest_puts_the_least_area_first_until_a_gang_has_waited_its_patience() {
    let job = |name, gpus, seconds| gang(name, 1, gpus).estimate(std::time::Duration::from_secs(seconds));
    let cluster = Fixture::new("queues.default.order = [{ name = 'shortest', patience = 100 }]", []);
    let line = || {
        let mut names = ["unknown", "wide", "long", "late"];
        names.sort_by_key(|gang| cluster.explain(gang).place_in_line);
        names
    };
    cluster.submit([gang("unknown", 1, 1), job("wide", 8, 10), job("long", 1, 70)]);
    cluster.advance_to(50_000);
    cluster.submit([job("late", 1, 1)]);
    assert_eq!(line(), ["late", "long", "wide", "unknown"]);
    cluster.advance_to(100_000);
    assert_eq!(line(), ["unknown", "wide", "long", "late"]);
}
