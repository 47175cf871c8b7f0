//! Applies a host's batch of changes to the record.

mod adoption;
mod check;
mod configure;
mod endings;
mod gangs;
mod nodes;

pub use check::{Refusal, prepare_changes};
pub(super) use configure::reconfigure;
pub(super) use endings::follow_earlier_gangs;

use super::{ClaimKind, Record, charges, deadlines, maintenance};
use crate::api::change::{ChangeKind, Freed, GangChange, RepairTime, TaskNews};
use crate::api::{Change, EventKind, FailureCause, GangState};
use crate::ids::GangId;

pub(super) fn apply(record: &mut Record, changes: Vec<Change>) -> Result<(), Refusal> {
    let tree = check::tree_after(&mut record.setup, &changes)?;
    check::check(record, &changes, tree.as_ref())?;
    if let Some(tree) = tree {
        record.setup.note_hosts_queues(&changes);
        configure::set_config(record, tree.config, tree.leaves);
    }
    for Change(change) in changes {
        if is_new_input(record, &change) {
            record.chains.clear();
        }
        match change {
            ChangeKind::PutNode(node) => nodes::put(record, node),
            ChangeKind::EditNode(name, edit) => nodes::edit(record, &name, &edit),
            ChangeKind::RemoveNode(name) => nodes::remove(record, name),
            ChangeKind::Submit(spec, arrival) => gangs::submit(record, spec, arrival),
            ChangeKind::AdoptEnded(spec, state) => adoption::adopt_ended(record, spec, state),
            ChangeKind::Gang(name, change) => change_gang(record, &name, change),
            ChangeKind::PutForeign(foreign) => nodes::put_foreign(record, &foreign.0, &foreign.1),
            ChangeKind::RemoveForeign(name) => nodes::remove_foreign(record, &name),
            ChangeKind::Maintain(window) => maintenance::add(record, *window),
            ChangeKind::CancelMaintenance(window) => maintenance::cancel(record, &window),
            ChangeKind::Queue(..) => {}
            ChangeKind::Budget(name, left) => {
                record.nodes.store.set_budget(name, left);
                record.nodes.budget_changes += 1;
            }
            ChangeKind::Invalidate(plugin) => {
                configure::rerank(record, &plugin);
                record.outbox.invalidated.push(plugin);
            }
            ChangeKind::Pause(is_paused) => record.is_paused = is_paused,
            ChangeKind::Clock(time) => record.advance(time),
        }
    }
    for id in std::mem::take(&mut record.lost_on_adoption) {
        if record.gangs.get(id).is_some() {
            deadlines::expect_repair(record, id);
        }
    }
    maintenance::follow_clock(record);
    endings::forget_oldest(record);
    charges::close_batch(record);
    Ok(())
}

pub(super) fn stop_at_time_limit(record: &mut Record, id: GangId) {
    let limit = posse_model::Seconds(record.gangs[id].spec.info.time_limit().unwrap_or_default());
    endings::note_failure(record, id, FailureCause::TimeLimit { limit });
    endings::end(record, id, GangState::Failed, Freed::OnceStopped);
    record.chains.clear();
    endings::forget_oldest(record);
    charges::close_batch(record);
}

/// Whether a change is more than what an eviction or the passing of time leads to.
#[inline]
fn is_new_input(record: &Record, change: &ChangeKind) -> bool {
    match change {
        ChangeKind::Clock(_) | ChangeKind::Budget(..) => false,
        ChangeKind::Gang(_, GangChange::Checkpoint(_) | GangChange::TimeRepair(_)) => false,
        ChangeKind::Gang(name, GangChange::Tasks(news)) => {
            !matches!(news.1, TaskNews::Drained)
                && record.gangs.find(name).is_some_and(|id| !record.claims.has(id, ClaimKind::Drain))
        }
        _ => true,
    }
}

fn change_gang(record: &mut Record, name: &str, change: GangChange) {
    for id in record.gangs.forgotten_as(name) {
        match &change {
            GangChange::Finish(placement @ Some(_)) => endings::finish(record, id, *placement),
            // News that quotes no placement is about the gang that has the name now, unless it is a release.
            GangChange::Tasks(news) if news.0.placement.is_some() || matches!(news.1, TaskNews::Drained) => {
                gangs::release_draining(record, id, &news.0)
            }
            _ => {}
        }
    }
    let Some(id) = record.gangs.find(name) else { return };
    charges::uncount_wants(record, id);
    match change {
        GangChange::Forget(freed) => endings::forget(record, id, freed),
        GangChange::Cancel(freed) => endings::end(record, id, GangState::Cancelled, freed),
        GangChange::Finish(placement) => endings::finish(record, id, placement),
        GangChange::Tasks(news) => gangs::follow_news(record, id, &news.0, &news.1),
        GangChange::AdoptProgress(progress) => adoption::adopt_progress(record, id, *progress),
        GangChange::Checkpoint(time) => {
            let checkpoint = time.map_or(record.now, |time| time.min(record.now));
            record.gangs[id].history.get_or_insert_default().checkpoint = checkpoint;
            record.nodes.victim_bounds.outdate(record.gangs[id].running());
            record.announce_in_order(EventKind::Checkpointed { gang: name.into() });
        }
        GangChange::AdoptEviction(evicted) => adoption::adopt_eviction(record, id, *evicted),
        GangChange::Adopt(adoption) if adoption.1.is_stopped => {
            adoption::adopt_stopped(record, id, &adoption.0, &adoption.1)
        }
        _ if record.gangs[id].has_ended() => {}
        GangChange::Edit(edit, freed) => gangs::edit(record, id, &edit, freed),
        GangChange::TimeRepair(RepairTime::Usual) => deadlines::expect_repair(record, id),
        GangChange::TimeRepair(RepairTime::Until(time)) => deadlines::set_repair_time(record, id, time),
        GangChange::TimeRepair(RepairTime::Waived) => deadlines::waive_repair(record, id),
        GangChange::AdoptPromise(seats) => adoption::adopt_promise(record, id, &seats),
        GangChange::AdoptFinished(task, placement) => adoption::adopt_finished(record, id, &task, placement),
        GangChange::Adopt(adoption) => adoption::adopt(record, id, &adoption.0, &adoption.1),
    }
}
