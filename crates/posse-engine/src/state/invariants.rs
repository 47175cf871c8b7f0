//! What has to hold of the record between rounds. Only debug builds check it, so a release never panics its host.

use foldhash::HashMap;
use posse_model::NodeId;
use posse_model::cluster::{PlacedTask, Seat};

use super::{ClaimKind, GangRecord, Life, Record, TaskState, charges};
use crate::quota::{Accounts, Posting};

pub(super) fn check(record: &Record) {
    assert!(
        record.nodes.hidden.iter().eq(record.nodes.maintenance.under_way.iter())
            && record.nodes.lifted.is_empty(),
        "a trial has not been undone"
    );
    record.claims.check_indexes();
    for gang in record.gangs.all() {
        check_life(record, gang);
        check_claims(record, gang);
    }
    check_nodes(record);
    record.nodes.victim_bounds.check(&record.nodes.store, &record.gangs);
    record.accounts.check_against(&recounted_accounts(record), record.nodes.to_count.is_empty());
}

fn check_life(record: &Record, gang: &GangRecord) {
    let name = gang.name();
    for role in &gang.roles {
        let running = role.tasks.iter().filter(|state| matches!(state, TaskState::Running(..))).count();
        let finished = role.tasks.iter().filter(|state| matches!(state, TaskState::Finished(_))).count();
        assert_eq!(
            (role.running as usize, role.finished as usize),
            (running, finished),
            "the tasks of {name}"
        );
    }
    assert!(!gang.is_running() || gang.life == Life::Started, "{name} runs, and is {:?}", gang.life);
    assert_eq!(
        gang.listed_end,
        gang.started().and(gang.expected_end(record.now)),
        "the expected end of {name}"
    );
    let is_known_by_name = record.gangs.find(name) == Some(gang.id);
    assert_eq!(is_known_by_name, gang.life != Life::Forgotten, "whether {name} has its name");
}

fn check_claims(record: &Record, gang: &GangRecord) {
    let (name, claims) = (gang.name(), &record.claims);
    for (kind, is_allowed) in [
        (ClaimKind::Booking, gang.life == Life::Admitted),
        (ClaimKind::Promise, gang.is_waiting() || claims.promised_wait(gang.id).is_some()),
        (ClaimKind::Takeover, !gang.has_ended()),
        (ClaimKind::Repair, gang.needs_repair()),
        (ClaimKind::BackOff, !gang.has_ended()),
        (ClaimKind::TimeLimit, gang.is_running()),
    ] {
        let count = claims.of(gang.id, kind).len();
        assert!(
            count <= usize::from(is_allowed),
            "{name} is {:?}, and has {count} claims of {kind:?}",
            gang.life
        );
    }
    assert!(
        gang.life != Life::Forgotten || claims.has(gang.id, ClaimKind::Drain),
        "{name} is kept for nothing"
    );
    let end = |kind| claims.find(gang.id, kind).and_then(|claim| claims[claim].until);
    assert_eq!(end(ClaimKind::TimeLimit), gang.stops_at(), "the time limit of {name}");
    assert_eq!(end(ClaimKind::BackOff), gang.failures().and_then(|of| of.retry_at), "the back-off of {name}");
    if let Some(wait) = claims.victim_wait(gang.id) {
        assert_eq!(wait.victims as usize, claims.victims_of(wait.claim).len(), "the victims of {name}");
    }
}

/// Every task on a node runs, is claimed or is foreign, and is only one of these.
fn check_nodes(record: &Record) {
    let (store, claims) = (&record.nodes.store, &record.claims);
    let holding = || {
        [ClaimKind::Promise, ClaimKind::Drain, ClaimKind::BackOff]
            .into_iter()
            .flat_map(|kind| claims.all(kind))
    };
    for owner in holding().filter_map(|claim| claim.owner) {
        assert!(record.gangs.get(owner).is_some(), "a claim has outlived its gang");
    }
    let running = record.gangs.all().flat_map(GangRecord::running);
    let claimed = holding().filter(|claim| claim.owner.is_some()).flat_map(|claim| &claim.tasks);
    let foreign = record.nodes.foreign.values().map(|(task, _)| task);
    let mut expected: HashMap<NodeId, Vec<&PlacedTask>> = HashMap::default();
    for task in running.chain(claimed).chain(foreign) {
        expected.entry(Seat::of(task).node).or_default().push(task);
    }
    for node in store.nodes().iter() {
        let addresses = |tasks: Vec<&PlacedTask>| {
            let mut addresses: Vec<*const Seat> =
                tasks.into_iter().map(|task| &raw const *Seat::of(task)).collect();
            addresses.sort_unstable();
            addresses
        };
        let (found, expected) = (store.tasks_on(node), expected.remove(&node).unwrap_or_default());
        assert!(
            addresses(found.iter().collect()) == addresses(expected.clone()),
            "{found:?} should be {expected:?}"
        );
        check_room(record, node);
    }
    assert!(expected.is_empty(), "tasks are on nodes that have gone: {expected:?}");
}

fn check_room(record: &Record, node: NodeId) {
    let store = &record.nodes.store;
    if store.is_overfull(node) {
        return;
    }
    for (name, capacity) in store.node(node).resources().iter() {
        let used: i64 = store.tasks_on(node).iter().map(|task| task.uses().get(name).thousandths()).sum();
        let free = store.column(name).free(node).thousandths();
        assert_eq!(free, capacity.thousandths() - used, "the free {name} of {}", store.node(node).name());
    }
}

fn recounted_accounts(record: &Record) -> Accounts {
    let Record { nodes, claims, .. } = record;
    let mut accounts = record.setup.empty_accounts(nodes);
    for gang in record.gangs.live() {
        let payer = accounts.payer(&gang.spec.info, false).expect("a live gang has a queue");
        let charged: Vec<PlacedTask> = gang.running().chain(claims.promised(gang.id)).cloned().collect();
        let is_booked = claims.has(gang.id, ClaimKind::Booking);
        accounts.post(&payer, Posting::Want, &charges::wants(gang, nodes, &accounts), 1);
        accounts.post(&payer, Posting::Usage, &nodes.cost(&charged, &accounts.dimensions), 1);
        accounts.post(&payer, Posting::Surplus, &nodes.surplus(&charged, &accounts.dimensions), 1);
        if is_booked {
            accounts.post(&payer, Posting::Booking, &charges::stated(gang, &accounts), 1);
        }
        accounts.post_running(&payer, (is_booked || !charged.is_empty()).into());
        let is_evictable = !charged.is_empty() && gang.spec.info.is_preemptible();
        accounts.set_elastic(payer.queue, gang.listed(), is_evictable && gang.has_extra_replicas());
        accounts.set_evictable(payer.queue, gang.listed(), is_evictable);
        let runs_on_gpus = gang.running().any(|task| !task.devices().is_empty());
        accounts.post_without_gpus(payer.queue, (is_evictable && !runs_on_gpus).into());
    }
    for node in nodes.store.nodes().iter() {
        accounts.count_node(node, &nodes.amounts(node, claims, &accounts.dimensions));
    }
    accounts
}
