//! Wakes the sleeping gangs that a change could help, and no others.

use foldhash::HashMap;
use posse_model::cluster::ResourceId;
use posse_model::{Name, NodeId, Time};

use super::{Allocator, Timer};
use crate::index::ShapeId;
use crate::line::lanes::Trigger;
use crate::plugins::PluginId;
use crate::state::Record;

impl Allocator {
    pub(super) fn wake(&mut self, record: &mut Record, wakes: Vec<(Name, Time)>) {
        for (plugin, time) in wakes {
            self.plugins.find(&plugin).into_iter().for_each(|plugin| self.plugins.wake_at(plugin, time));
        }
        while let Some(gang) = record.lapse() {
            self.refile(record, gang);
            self.admission.newcomers.push(gang);
        }
        // An order with state may rank a running gang by its part of the cluster.
        if std::mem::replace(&mut self.totals_version, record.accounts.totals_version())
            != record.accounts.totals_version()
            && record.has_followed_queues()
        {
            for gang in self.line.growing() {
                if record.is_followed(gang) {
                    record.tell_queue(gang);
                }
            }
        }
        let invalidated = std::mem::take(&mut record.invalidated);
        for plugin in self.plugins.ids() {
            if self.plugins.take_wake(plugin) || invalidated.contains(&self.plugins.setup(plugin).name) {
                self.invalidate(plugin);
                record.accounts.version += 1;
                self.forget_refusals(record, plugin);
            }
        }
        while let Some((_, timer)) = self.timers.first().copied().filter(|(time, _)| *time <= record.now) {
            self.timers.pop_first();
            match timer {
                Timer::Wake(sleeper) => {
                    self.line.sleep_of(sleeper).into_iter().for_each(|sleep| sleep.has_alarm = false);
                    self.line.wake(sleeper, self.tick);
                }
                Timer::Refile(gang) => self.retry_refused(record, gang),
                Timer::Rested => self.rousing.is_due = true,
                Timer::Ripe => record.accounts.version += 1,
                Timer::Reservation => {
                    // An eviction that it stood in the way of may now be allowed.
                    record.accounts.version += 1;
                    self.reopen_reservation(record);
                }
                Timer::News(plugin) => self.line.fire(Trigger::News(plugin), self.tick),
            }
        }
        self.line.fire(Trigger::NextRound, self.tick);
        self.wake_on_gains(record);
        self.wake_on_any_change(record);
    }

    pub(super) fn wake_on_any_change(&mut self, record: &Record) {
        let position = record.nodes.tasks.position();
        if std::mem::replace(&mut self.tasks_position, position) != position {
            self.line.fire(Trigger::AnyChange, self.tick);
        }
    }

    fn invalidate(&mut self, plugin: PluginId) {
        self.shapes.cache.invalidate(plugin);
        self.plugins.drop_answers(plugin);
        self.line.fire(Trigger::Invalidation(plugin), self.tick);
        self.line.fire(Trigger::News(plugin), self.tick);
    }

    pub(super) fn wake_on_gains(&mut self, record: &Record) {
        let nodes = &record.nodes;
        let since = std::mem::replace(&mut self.gains_position, nodes.gains.position());
        if since == self.gains_position {
            return;
        }
        let mut gained: Vec<NodeId> = Vec::new();
        nodes.gains.each_since(since, |node| gained.push(node));
        // Most sleepers ask for more of something than any of these nodes has, which is quick to see.
        let mut most_free: HashMap<ResourceId, i64> = HashMap::default();
        let gain = |id: ShapeId| {
            let shape = &mut self.shapes[id];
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
        let gains: Vec<(ShapeId, u64)> = self.line.sleeping_shapes().filter_map(gain).collect();
        gains.into_iter().for_each(|(shape, tasks)| self.line.gain(shape, tasks, self.tick));
    }
}
