//! Puts blocked gangs to sleep, and wakes those that a change could help.
//!
//! Whatever sleeps waits for a list of [`Help`]s, which come from its [`Blocked`]. This module turns what happens in
//! the record, in plugins and on the clock into those helps.

use foldhash::{HashMap, HashSet};
use posse_model::cluster::PlacedTask;
use posse_model::cluster::ResourceId;
use posse_model::{Name, NodeId, Time};

use super::allowance::Allowance;
use super::lane::{ClassId, LaneId, Sleeper};
use super::lanes::Alarm;
use super::leaders::LaneFacts;
use super::node_masks::NodeMask;
use super::{Line, backfill, review};
use crate::decide::{Blocked, Help, passing};
use crate::ids::GangId;
use crate::index::{Index, ShapeId};
use crate::plugins::PluginId;
use crate::search::demand::Demand;
use crate::state::{Record, deadlines, reservations};

/// No lane sleeps behind a leader unless more classes than this wait. Beside a reservation, a larger gang now and then
/// finds a way that a smaller one has missed, and a short line can afford to try both.
const FEW_CLASSES: usize = 16;

/// How far the line has followed the record.
#[derive(Default)]
pub(super) struct Seen {
    /// Positions in the journals of those names.
    pub(super) gains: u64,
    specs: u64,
    tasks: u64,
    totals_version: u64,
    revision: u64,
    now: Time,
}

/// Puts a lane that found no idle room to sleep, or its whole class if that is blocked.
pub(crate) fn sleep(
    line: &mut Line,
    record: &Record,
    index: &mut Index,
    lane: LaneId,
    blocked: &Blocked,
    has_unjudged_nodes: bool,
) {
    let class = line.lanes.lanes[lane].class;
    // What else keeps a leader back, such as a scorer that fails on it, need not keep its followers back.
    if !blocked.concerns_room() {
        line.lanes.part_from_leaders(lane);
    }
    // A class with several lanes sleeps more cheaply as one.
    let classes = &line.lanes.classes;
    let may_follow = blocked.concerns_room() && classes[class].lanes == 1 && classes.len() > FEW_CLASSES;
    if may_follow && line.lanes.follow_leader(lane, |lanes| LaneFacts::of(lane, lanes, record, index)) {
        return;
    }
    let is_for_all = blocked.is_for_all()
        || (matches!(blocked, Blocked::Reserved) && backfill::holds_back_class(line, record, lane));
    let sleeper = if is_for_all { Sleeper::Class(class) } else { Sleeper::Lane(lane) };
    put_to_sleep(line, record, index, (class, sleeper), blocked, has_unjudged_nodes);
}

/// Puts a class that the room counts leave no chance back to sleep, before any of its lanes has had a turn.
pub(crate) fn sleep_without_hope(
    line: &mut Line,
    record: &Record,
    index: &mut Index,
    class: ClassId,
    has_unjudged_nodes: bool,
) {
    put_to_sleep(
        line,
        record,
        index,
        (class, Sleeper::Class(class)),
        &Blocked::no_room(),
        has_unjudged_nodes,
    );
}

fn put_to_sleep(
    line: &mut Line,
    record: &Record,
    index: &mut Index,
    (class, sleeper): (ClassId, Sleeper),
    blocked: &Blocked,
    has_unjudged_nodes: bool,
) {
    let class = &mut line.lanes.classes[class];
    let demand = class.demand.clone();
    if let Blocked::BrokenPlugin(plugin) = blocked {
        class.failure = Some(Box::new(index.plugins.reason(*plugin, None)));
    }
    if matches!(sleeper, Sleeper::Class(_)) && blocked.concerns_room() {
        let is_counted = blocked.is_for_all() && blocked.only_gains_help(&demand, index);
        class.lack = if is_counted { demand.lack(&mut index.shapes, &record.nodes) } else { 0 };
    }
    if blocked.needs_polling(&demand, index)
        && let Some(sleep) = line.lanes.sleep_of(sleeper).filter(|sleep| !sleep.has_alarm)
    {
        sleep.has_alarm = true;
        let time = record.now + sleep.backoff.next();
        line.lanes.alarms.insert((time, Alarm::Wake(sleeper)));
    }
    let could_use_refused_nodes = blocked.concerns_room() || matches!(blocked, Blocked::BrokenPlugin(_));
    if let Some(gang) = demand.owner.filter(|_| could_use_refused_nodes) {
        line.retries.forgive_later(gang, record.now, &mut line.lanes);
    }
    note_shapes(line, record, index, &demand);
    line.lanes.sleep(sleeper, blocked.helps(&demand, index, has_unjudged_nodes));
}

/// Notes which nodes could give room to a demand that is about to sleep.
fn note_shapes(line: &mut Line, record: &Record, index: &Index, demand: &Demand) {
    for part in &demand.parts {
        let accepted = index.shapes[part.shape].accepted_nodes(&record.nodes);
        line.masks.set(part.shape, accepted.map_or(NodeMask::ALL, |nodes| NodeMask::of(nodes.iter())));
    }
}

/// Gives the turn of a lane whose first gang would run for too long to the next that might not. False if there is none.
pub(crate) fn pass_to_shorter(
    line: &mut Line,
    record: &mut Record,
    index: &mut Index,
    id: LaneId,
    blocked: &Blocked,
) -> bool {
    let lane = &line.lanes.lanes[id];
    let gang = lane.first().filter(|_| lane.members.len() > 1 && blocked.depends_on_estimate());
    let Some(estimate) = gang.and_then(|gang| record.gangs[gang].spec.info.estimate()) else { return false };
    let Some(longest) = passing::next_shorter(record.present(), estimate) else { return false };
    let demand = line.lanes.classes[lane.class].demand.clone();
    note_shapes(line, record, index, &demand);
    let helps = blocked.helps(&demand, index, false);
    let barrier = line.barrier_of(&record.accounts, id).map(|barrier| barrier.turn.clone());
    line.lanes.pass_over_longer(id, longest, barrier.as_ref(), helps)
}

/// Puts a lane's search for victims to sleep.
pub(super) fn sleep_without_victims(
    line: &mut Line,
    record: &Record,
    index: &Index,
    lane: LaneId,
    blocked: &Blocked,
) {
    let demand = &line.lanes.classes[line.lanes.lanes[lane].class].demand;
    let mut helps = blocked.helps(demand, index, false);
    if let Blocked::NoVictims(findings) = blocked {
        // Without `min_runtime` a task is too young only in the instant of its start. On a manual clock an instant
        // has no length, so nothing is due before the host moves the clock.
        let has_no_length = record.has_manual_clock && line.rules.eviction.min_runtime.is_zero();
        if findings.has_met_new_task && has_no_length {
            helps.push(Help::NextInstant);
        } else {
            line.lanes.alarms.extend(findings.evictable_from.map(|time| (time, Alarm::Change)));
        }
        line.lanes.alarms.extend(findings.drains_by.map(|time| (time, Alarm::Change)));
    }
    line.lanes.sleep(Sleeper::Victims(lane), helps);
}

/// Puts off a lane's next search for victims until the allowance is back.
pub(super) fn rest(line: &mut Line, lane: LaneId, until: Time) {
    // It rests only once, or the searches of newer lanes could put it off for ever.
    line.lanes.lanes[lane].has_found_no_victims = false;
    line.lanes.alarms.insert((until, Alarm::Allowance));
    line.lanes.sleep(Sleeper::Victims(lane), vec![Help::Allowance]);
}

/// On a manual clock no time passes in which an allowance could come back. So it comes back when nothing else is
/// left to do, and an instant never ends with a search put off. False if none was.
pub(crate) fn end_rests_on_a_manual_clock(line: &mut Line, record: &mut Record) -> bool {
    if !record.has_manual_clock {
        return false;
    }
    let allowances = [&mut line.review.allowance, &mut line.backfill.allowance];
    let is_overdrawn = allowances.iter().any(|allowance| allowance.overdrawn_until(record.now).is_some());
    allowances.into_iter().for_each(Allowance::refill);
    let has_rests =
        is_overdrawn && line.lanes.alarms.extract_if(.., |(_, alarm)| *alarm == Alarm::Allowance).count() > 0;
    if has_rests {
        on_allowance(line, record);
    }
    has_rests
}

fn on_starving(line: &mut Line, record: &mut Record) {
    backfill::reopen(line, record);
    line.review.outdate();
}

fn on_allowance(line: &mut Line, record: &mut Record) {
    line.lanes.wake_all(Help::Allowance);
    line.review.outdate();
    backfill::reopen_if_put_off(line, record);
}

/// Wakes the searches for victims, if the record has changed since this was last called. False if it has not.
#[inline]
pub(crate) fn follow_record(line: &mut Line, record: &Record) -> bool {
    let has_changed = std::mem::replace(&mut line.seen.revision, record.revision()) != record.revision();
    if has_changed {
        on_change(line);
    }
    has_changed
}

/// Something has changed that a search for victims, or for a reservation, reads.
#[inline]
pub(crate) fn on_change(line: &mut Line) {
    line.lanes.wake_all(Help::Change);
    line.review.note_change();
}

/// In place of a search for victims, which the original has made in vain.
pub(crate) fn rehearse_victims(line: &mut Line, lane: LaneId) {
    line.lanes.sleep(Sleeper::Victims(lane), [Help::Change].into_iter().collect());
}

/// Gives a real turn to the gangs whose rehearsal may have differed from one. `next_instant` is set if the original
/// waited for the clock to move, and it has.
pub(crate) fn end_rehearsal(line: &mut Line, next_instant: Option<Time>) {
    line.lanes.wake_all(Help::Reservation);
    line.review.outdate();
    line.lanes.alarms.extend(next_instant.map(|now| (now, Alarm::Change)));
}

pub(crate) fn on_answer(line: &mut Line, plugin: PluginId) {
    line.lanes.wake_all(Help::Answer(plugin));
    // A lane may have lost its extra turn while it waited.
    line.review.roster.take_back(&mut line.lanes);
    line.review.outdate();
}

/// Wakes the gangs that wait for a plugin's answer at this time, when the plugin may be asked again.
pub(crate) fn ask_again_at(line: &mut Line, plugin: PluginId, time: Time) {
    line.lanes.alarms.insert((time, Alarm::AskAgain(plugin)));
}

pub(crate) fn next_alarm(line: &Line) -> Option<Time> {
    line.lanes.alarms.first().map(|(time, _)| *time).into_iter().chain(line.review.next_starving).min()
}

/// Takes in all that has happened since the last round. `wakes` are the plugins that asked for one, and for when.
pub(crate) fn begin_round(line: &mut Line, record: &mut Record, index: &mut Index, wakes: Vec<(Name, Time)>) {
    while let Some(gang) = deadlines::lapse_booking(record) {
        line.refile(record, index, gang);
        line.admission.newcomers.push(gang);
    }
    rerank_growing(line, record);
    follow_plugins(line, record, index, wakes);
    let is_new_instant = std::mem::replace(&mut line.seen.now, record.now) < record.now;
    if is_new_instant && line.lanes.is_waiting_for(Help::NextInstant) {
        line.lanes.alarms.insert((record.now, Alarm::Change));
    }
    ring_alarms(line, record, index);
    if line.review.next_starving.take_if(|time| *time <= record.now).is_some() {
        on_starving(line, record);
    }
    line.lanes.wake_all(Help::NextRound);
    on_gains(line, record, index);
    on_task_change(line, record);
    follow_record(line, record);
    review::begin_round(line, record, &index.shapes);
}

/// Room that evictions leave over is there for others at once.
pub(crate) fn after_evictions(line: &mut Line, record: &mut Record, index: &mut Index) {
    on_gains(line, record, index);
    follow_record(line, record);
    backfill::reopen(line, record);
    line.review.hurry();
}

pub(crate) fn on_task_change(line: &mut Line, record: &Record) {
    let position = record.nodes.tasks.position();
    if std::mem::replace(&mut line.seen.tasks, position) != position {
        line.lanes.wake_all(Help::TaskChange);
    }
}

/// An order with state may rank a running gang by its part of the cluster, so a change of the totals concerns it.
fn rerank_growing(line: &mut Line, record: &mut Record) {
    let version = record.accounts.totals_version();
    if std::mem::replace(&mut line.seen.totals_version, version) != version
        && record.setup.has_followed_queues()
    {
        let followed = line.lanes.growing().filter(|gang| record.setup.is_followed(&record.gangs[*gang]));
        followed.for_each(|gang| record.outbox.queues.changed.add(gang));
    }
}

/// Drops the answers of the plugins that have asked for that, or that the host has named.
fn follow_plugins(line: &mut Line, record: &mut Record, index: &mut Index, wakes: Vec<(Name, Time)>) {
    for (name, time) in wakes {
        index.plugins.find(&name).into_iter().for_each(|plugin| index.plugins.wake_at(plugin, time));
    }
    let invalidated = std::mem::take(&mut record.outbox.invalidated);
    for plugin in index.plugins.ids() {
        if index.plugins.take_wake(plugin) || invalidated.contains(&index.plugins.setup(plugin).name) {
            index.shapes.cache.invalidate(plugin);
            index.plugins.drop_answers(plugin);
            line.lanes.wake_all(Help::NewVerdicts(plugin));
            on_answer(line, plugin);
            on_change(line);
            reservations::outdate_all(record);
            backfill::reopen(line, record);
            for gang in line.retries.forgive_all_by(plugin) {
                line.refile(record, index, gang);
            }
        }
    }
}

fn ring_alarms(line: &mut Line, record: &mut Record, index: &mut Index) {
    while let Some((_, alarm)) = line.lanes.alarms.first().copied().filter(|(time, _)| *time <= record.now) {
        line.lanes.alarms.pop_first();
        match alarm {
            Alarm::Wake(sleeper) => {
                line.lanes.sleep_of(sleeper).into_iter().for_each(|sleep| sleep.has_alarm = false);
                line.lanes.wake(sleeper);
            }
            Alarm::AskAgain(plugin) => on_answer(line, plugin),
            Alarm::Retry(gang) if line.retries.take_alarm(gang) => line.refile(record, index, gang),
            Alarm::Retry(_) => {}
            Alarm::Pass => on_starving(line, record),
            Alarm::Allowance => on_allowance(line, record),
            Alarm::Change => {
                on_change(line);
                backfill::reopen(line, record);
            }
        }
    }
}

/// Takers are in no lane. A gain may free their room, or give them other room.
fn list_takers(record: &mut Record, gained: &[NodeId]) {
    let (store, claims) = (&record.nodes.store, &record.claims);
    let listed: HashSet<GangId> = record.outbox.takers.iter().copied().collect();
    let could_move = |task: &PlacedTask| {
        let footprint = store.footprint(task);
        gained.iter().any(|node| store.slots(*node, &footprint) > 0)
    };
    let is_concerned = |taker: &GangId| {
        let mut kinds = claims.promised(*taker).chunk_by(|a, b| std::ptr::eq(a.needs(), b.needs()));
        claims.victim_wait(*taker).is_some_and(|wait| wait.victims == 0)
            || record.accounts.dimensions.has_cluster_resources()
            || kinds.any(|alike| could_move(&alike[0]))
    };
    record.outbox.takers.extend(claims.takers().filter(|taker| !listed.contains(taker)).filter(is_concerned));
}

/// Counts the room that nodes have gained for each sleeping shape.
fn on_gains(line: &mut Line, record: &mut Record, index: &mut Index) {
    let nodes = &record.nodes;
    let since = std::mem::replace(&mut line.seen.gains, nodes.gains.position());
    if since == line.seen.gains {
        return;
    }
    let mut gained: Vec<NodeId> = Vec::new();
    nodes.gains.each_since(since, |node| gained.push(node));
    list_takers(record, &gained);
    let nodes = &record.nodes;
    let since = std::mem::replace(&mut line.seen.specs, nodes.specs.position());
    if since != line.seen.specs {
        line.masks.widen_all(NodeMask::of(
            gained.iter().copied().filter(|node| nodes.specs.has_changed(*node, since)),
        ));
    }
    let sleeps = |shape| line.lanes.is_waiting_for(Help::Room(shape));
    let shapes = line.masks.meeting(NodeMask::of(gained.iter().copied()), sleeps);
    // Most sleepers ask for more of something than any of these nodes has, which is quick to see.
    let mut most_free: HashMap<ResourceId, i64> = HashMap::default();
    let gain = |id: ShapeId| {
        let shape = &mut index.shapes[id];
        shape.renew_footprint(&nodes.store);
        let could_fit = shape.footprint.amounts().all(|(resource, amount)| {
            let most = || gained.iter().map(|node| nodes.store.free(*node, resource)).max().unwrap_or(0);
            amount <= *most_free.entry(resource).or_insert_with(most)
        });
        let slots = |node: &NodeId| match nodes.store.slots(*node, &shape.footprint) {
            slots @ 1.. if !shape.is_ruled_out(*node, nodes) => u64::from(slots),
            _ => 0,
        };
        could_fit.then(|| (id, gained.iter().map(slots).sum())).filter(|(_, tasks)| *tasks > 0)
    };
    let gains: Vec<(ShapeId, u64)> = shapes.into_iter().filter_map(gain).collect();
    gains.into_iter().for_each(|(shape, tasks)| line.lanes.gain(shape, tasks));
}
