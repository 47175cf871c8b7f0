//! Changes to the configuration: of single queues in a batch, or of all of it in a reload.

use posse_model::Invalid;
use posse_model::config::{Config, Settings};

use super::endings;
use crate::api::EventKind;
use crate::ids::GangId;
use crate::state::pools::PoolMap;
use crate::state::setup::{Leaves, check_home, leaves};
use crate::state::{ClaimKind, GangRecord, Policies, Record, charges, promises};

/// Takes on a whole checked configuration, unless a gang that has not ended would lose its queue or level.
pub(in crate::state) fn reconfigure(
    record: &mut Record,
    config: Config,
    mut policies: Policies,
) -> Result<(), Invalid> {
    let settings = Settings::of(&config);
    if record.charges.epoch > 0 && settings.threads != record.setup.settings().threads {
        return Err(Invalid::new("a reload cannot change this; it takes a restart").under("threads"));
    }
    policies.catalog.inherit(&record.setup.policies.catalog);
    let leaves =
        leaves(&settings.queues, &mut policies.catalog).map_err(|invalid| invalid.under("queues"))?;
    for gang in record.gangs.live() {
        check_home(&gang.spec, &settings.queues, &leaves).map_err(|invalid| invalid.under("queues"))?;
        gang.spec.check_levels(&config).map_err(|invalid| {
            Invalid::new(format!(
                "the gang `{}` has not ended, and does not fit this configuration: {invalid}",
                gang.name()
            ))
            .under("topology")
        })?;
    }
    let promised: Vec<GangId> =
        record.claims.all(ClaimKind::Promise).filter_map(|claim| claim.owner).collect();
    promised.into_iter().for_each(|id| promises::unsettle(record, id));
    if config.levels() != record.setup.config.levels() {
        record.nodes.store.set_levels(config.levels());
    }
    record.nodes.pools = PoolMap::new(settings.pools.clone(), &record.nodes.store);
    record.nodes.set_cluster_resources(settings.resources.keys().cloned().collect());
    record.setup.policies = policies;
    record.setup.loaded = config.clone();
    set_config(record, config, leaves);
    endings::forget_oldest(record);
    charges::close_batch(record);
    Ok(())
}

pub(super) fn set_config(record: &mut Record, config: Config, leaves: Leaves) {
    let mut reordered = record.setup.replace(config, leaves);
    let is_affected = |gang: &&GangRecord| reordered.binary_search(gang.spec.info.queue()).is_ok();
    let mut affected: Vec<&GangRecord> = record.gangs.live().filter(is_affected).collect();
    affected.sort_unstable_by_key(|gang| gang.sequence);
    affected.into_iter().for_each(|gang| record.outbox.queues.changed.add(gang.id));
    record.outbox.queues.reordered.append(&mut reordered);
    record.charges.needs_recount = true;
    if record.charges.epoch > 0 {
        record.announce_in_order(EventKind::Reconfigured {});
    }
}

/// Has the waiting gangs of every queue with this order ranked again.
pub(super) fn rerank(record: &mut Record, plugin: &str) {
    let leaves = &record.setup.leaves;
    if !leaves.values().any(|orders| orders.has(plugin)) {
        return;
    }
    for gang in record.gangs.all().filter(|gang| gang.is_waiting()) {
        if leaves.get(gang.spec.info.queue()).is_some_and(|orders| orders.has(plugin)) {
            record.outbox.queues.changed.add(gang.id);
        }
    }
}
