//! Swaps one list of plugins for another.

use std::time::Duration;

use posse_model::Name;
use posse_model::cluster::Cluster;

use super::{PluginSet, PluginSetup, Plugins, Topic};

impl Plugins {
    /// Kept plugins keep their objects, their health and their calls under way. Returns the others.
    pub(crate) fn reload(&mut self, mut setups: Vec<PluginSetup>, patience: Duration) -> PluginSet {
        let mut kept = Vec::new();
        for setup in &mut setups {
            let old = self.find(&setup.name).filter(|_| setup.local.is_none());
            if let Some(old) = old {
                setup.scope = std::mem::take(&mut self.states[old.0].setup.scope);
            }
            kept.push(old);
        }
        let mut old = std::mem::replace(self, Self::new(setups, patience));
        (self.now, self.next_serial, self.has_late_reply) = (old.now, old.next_serial, old.has_late_reply);
        let outdate = |topic: &mut Topic| {
            if !matches!(topic, Topic::Creation) {
                *topic = Topic::Outdated;
            }
        };
        let mut fresh = PluginSet::default();
        for (id, old_id) in self.ids().zip(kept) {
            fresh.set(id, old_id.is_none());
            let Some(old_id) = old_id else { continue };
            let (state, old_state) = (&mut self.states[id.0], &mut old.states[old_id.0]);
            std::mem::swap(state, old_state);
            std::mem::swap(&mut state.setup, &mut old_state.setup);
            state.setup.local = old_state.setup.local.take();
            state.outstanding.values_mut().for_each(|(_, topic)| outdate(topic));
            self.not_up.set(id, old.not_up.contains(old_id));
            for (_, serial, mut topic, reply) in old.inbox.extract_if(.., |(from, ..)| *from == old_id) {
                outdate(&mut topic);
                self.inbox.push((id, serial, topic, reply));
            }
        }
        fresh
    }

    /// What a queue order has learnt. `None` if it keeps no history, or is out of service.
    pub(crate) fn save(&mut self, name: &str, cluster: &Cluster) -> Option<String> {
        self.with_queue_order(self.find(name)?, cluster, |order, cx| order.save(cx))?
    }

    pub(crate) fn save_all(&mut self, cluster: &Cluster) -> Vec<(Name, String)> {
        let names: Vec<Name> = self.ids().map(|plugin| self.name(plugin)).collect();
        names
            .into_iter()
            .filter_map(|name| self.save(&name, cluster).map(|history| (name, history)))
            .collect()
    }

    /// Gives a queue order its history back, or says why not.
    pub(crate) fn load(&mut self, name: &str, cluster: &Cluster, saved: &str) -> Result<(), String> {
        let loaded = self.find(name).and_then(|plugin| {
            self.drop_answers(plugin);
            self.with_queue_order(plugin, cluster, |order, cx| {
                Ok(order.restore(cx, saved).map_err(|error| error.to_string()))
            })
        });
        loaded.unwrap_or_else(|| Err("it keeps no history, or is out of service".to_owned()))
    }
}
