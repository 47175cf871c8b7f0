//! Keeps the queues' accounts in step with the gangs and the nodes.

use posse_model::cluster::PlacedTask;
use posse_model::config::PoolId;
use slotmap::SecondaryMap;
use smallvec::SmallVec;

use super::gang::Standby;
use super::{ClaimKind, GangRecord, Nodes, Record, TaskPhase};
use crate::ids::GangId;
use crate::quota::{Accounts, Amounts, Payer, Posting};

/// What has been posted to the accounts, and what has yet to be.
#[derive(Default)]
pub(crate) struct Charges {
    /// Goes up whenever the accounts start over, so that no queue id or dimension keeps its meaning.
    pub(crate) epoch: u64,
    /// Whether they have to start over when the batch ends.
    pub(super) needs_recount: bool,
    counted: SecondaryMap<GangId, Counting>,
    /// Gangs whose wants are off the accounts until the batch ends.
    pub(super) uncounted: Vec<GangId>,
}

/// How the accounts count one gang.
#[derive(Clone, Copy, Default)]
struct Counting {
    as_running: bool,
    as_evictable: bool,
    as_elastic: bool,
    /// As evictable, and not on GPUs.
    as_without_gpus: bool,
    with_wants: bool,
}

impl Charges {
    #[inline]
    fn of(&mut self, id: GangId) -> &mut Counting {
        if !self.counted.contains_key(id) {
            self.counted.insert(id, Counting::default());
        }
        &mut self.counted[id]
    }
}

/// What all of a gang's unfinished tasks ask for, in the whole cluster and in each pool that they may go to.
pub(crate) fn wants(gang: &GangRecord, nodes: &Nodes, accounts: &Accounts) -> Amounts {
    let (pools, mut wants) = (&nodes.pools.config, Amounts::default());
    let is_wanted: fn(TaskPhase) -> bool = match gang.standby() {
        Some(Standby::Held | Standby::After) => return wants,
        Some(Standby::WindingDown) => |phase| phase == TaskPhase::Running,
        Some(Standby::BackingOff(_)) | None => |phase| phase != TaskPhase::Finished,
    };
    for (_, needs, tasks) in gang.lots(is_wanted) {
        let mut allowed: SmallVec<[PoolId; 8]> = SmallVec::new();
        pools.ids().skip(1).filter(|pool| pools.allows(*pool, needs)).for_each(|pool| allowed.push(pool));
        accounts.dimensions.charge(&mut wants, needs.requests(), tasks, &allowed);
    }
    wants.raise_to(&stated(gang, accounts));
    wants
}

/// What a gang said that its minimum will need.
pub(crate) fn stated(gang: &GangRecord, accounts: &Accounts) -> Amounts {
    let mut amounts = Amounts::default();
    if let Some(stated) = gang.spec.info.stated_resources() {
        accounts.dimensions.charge(&mut amounts, stated, 1, &[]);
    }
    amounts
}

/// `None` while the accounts wait to start over, since nothing needs posting then.
#[inline]
fn payer(record: &Record, id: GangId) -> Option<Payer> {
    record.accounts.payer(&record.gangs[id].spec.info, false).filter(|_| !record.charges.needs_recount)
}

/// Charges tasks to their gang's queue, each in the pool of its node; with a negative sign, refunds them.
pub(super) fn post_usage(record: &mut Record, id: GangId, tasks: &[PlacedTask], sign: i128) {
    if let Some(payer) = payer(record, id).filter(|_| !tasks.is_empty()) {
        let cost = record.nodes.cost(tasks, &record.accounts.dimensions);
        record.accounts.post(&payer, Posting::Usage, &cost, sign);
        let surplus = record.nodes.surplus(tasks, &record.accounts.dimensions);
        if !surplus.is_empty() {
            record.accounts.post(&payer, Posting::Surplus, &surplus, sign);
        }
    }
}

/// The same for what a gang stated, once its booking has been added or removed.
pub(super) fn post_booking(record: &mut Record, id: GangId, sign: i128) {
    if let Some(payer) = payer(record, id) {
        let stated = stated(&record.gangs[id], &record.accounts);
        record.accounts.post(&payer, Posting::Booking, &stated, sign);
    }
    count_running(record, id);
}

fn post_wants(record: &mut Record, id: GangId, sign: i128) {
    if let Some(payer) = payer(record, id) {
        let wants = wants(&record.gangs[id], &record.nodes, &record.accounts);
        record.accounts.post(&payer, Posting::Want, &wants, sign);
    }
}

/// Counts a gang as running, evictable and elastic or not, whichever it now is. A promise or a booking counts as running.
pub(super) fn count_running(record: &mut Record, id: GangId) {
    let (gang, claims) = (&record.gangs[id], &record.claims);
    let holds_room = gang.is_running() || claims.has(id, ClaimKind::Promise);
    let runs = holds_room || claims.has(id, ClaimKind::Booking);
    let is_evictable = holds_room && gang.spec.info.is_preemptible();
    count_as(record, id, runs, is_evictable, is_evictable && gang.has_extra_replicas());
}

#[inline]
fn count_as(record: &mut Record, id: GangId, runs: bool, is_evictable: bool, is_elastic: bool) {
    let listed = record.gangs[id].listed();
    let as_without_gpus = is_evictable && !record.gangs[id].runs_on_gpus();
    let counted = record.charges.of(id);
    let before = std::mem::replace(
        counted,
        Counting {
            as_running: runs,
            as_evictable: is_evictable,
            as_elastic: is_elastic,
            as_without_gpus,
            ..*counted
        },
    );
    if before.as_elastic != is_elastic {
        record.nodes.victim_bounds.outdate(record.gangs[id].running());
    }
    if (before.as_running, before.as_evictable, before.as_elastic, before.as_without_gpus)
        != (runs, is_evictable, is_elastic, as_without_gpus)
        && let Some(payer) = payer(record, id)
    {
        record.accounts.post_running(&payer, i32::from(runs) - i32::from(before.as_running));
        record.accounts.set_evictable(payer.queue, listed, is_evictable);
        record
            .accounts
            .post_without_gpus(payer.queue, i32::from(as_without_gpus) - i32::from(before.as_without_gpus));
        if before.as_elastic != is_elastic {
            record.accounts.set_elastic(payer.queue, listed, is_elastic);
        }
    }
}

/// Takes a gang's wants off the accounts before the host changes it. They go back on when the batch ends.
pub(super) fn uncount_wants(record: &mut Record, id: GangId) {
    if std::mem::take(&mut record.charges.of(id).with_wants) {
        post_wants(record, id, -1);
        record.charges.uncounted.push(id);
    }
}

/// Changes which of a gang's tasks run. That may put it on standby or end that, and so change its wants.
#[inline]
pub(super) fn change_tasks(record: &mut Record, id: GangId, change: impl FnOnce(&mut GangRecord)) {
    let is_recounted = record.gangs[id].may_stand_by() && record.charges.of(id).with_wants;
    if is_recounted {
        post_wants(record, id, -1);
    }
    change(&mut record.gangs[id]);
    if is_recounted {
        post_wants(record, id, 1);
    }
}

fn count_wants(record: &mut Record, id: GangId) {
    if record.gangs.get(id).is_some_and(|gang| !gang.has_ended()) {
        record.charges.of(id).with_wants = true;
        post_wants(record, id, 1);
    }
}

/// Brings the accounts up to date at the end of a batch.
pub(super) fn close_batch(record: &mut Record) {
    let starts_over = std::mem::take(&mut record.charges.needs_recount);
    if starts_over {
        recount(record);
    }
    let mut uncounted = std::mem::take(&mut record.charges.uncounted);
    uncounted.drain(..).for_each(|id| count_wants(record, id));
    record.charges.uncounted = uncounted;
    count_nodes(record);
    if record.accounts.has_new_warnings() || starts_over {
        record.setup.log_new_warnings(&record.accounts);
    }
}

/// Counts again the nodes that may add something else to the totals than they did.
pub(crate) fn count_nodes(record: &mut Record) {
    let mut nodes = std::mem::take(&mut record.nodes.to_count);
    nodes.sort_unstable();
    nodes.dedup();
    for node in nodes {
        let amounts = record.nodes.amounts(node, &record.claims, &record.accounts.dimensions);
        record.accounts.count_node(node, &amounts);
    }
}

/// Queues, pools and resource names seldom change, so they start the accounts over.
fn recount(record: &mut Record) {
    let version = record.accounts.version;
    record.accounts = record.setup.empty_accounts(&record.nodes);
    record.accounts.version = version + 1;
    record.charges = Charges { epoch: record.charges.epoch + 1, ..Charges::default() };
    record.nodes.to_count = record.nodes.store.nodes().iter().collect();
    super::reservations::outdate_all(record);
    for id in record.gangs.live().map(|gang| gang.id).collect::<Vec<_>>() {
        count_wants(record, id);
        post_all(record, id, 1);
    }
}

/// Posts all that a gang runs, was promised or has booked; with a negative sign, takes it off.
pub(super) fn post_all(record: &mut Record, id: GangId, sign: i128) {
    let charged = record.gangs[id].running().chain(record.claims.promised(id));
    let tasks: SmallVec<[PlacedTask; 2]> = charged.cloned().collect();
    post_usage(record, id, &tasks, sign);
    if record.claims.has(id, ClaimKind::Booking) {
        post_booking(record, id, sign);
    }
    if sign > 0 { count_running(record, id) } else { count_as(record, id, false, false, false) }
}
