//! Takes in the objects that are not pods, and marks what each one touches.

use posse::{Labels, Name};
use serde::de::DeserializeOwned;

use super::agenda::Dirty;
use crate::objects::provisioning::ProvisioningRequest;
use crate::objects::{self, Bare, Kind, Meta, Owner, PodGroup, Reference, decode};
use crate::workloads::{self, keys};
use crate::world::World;

/// Claims and volumes named their class so before they had a field for it, and it still wins.
const OLD_STORAGE_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// Stores an object or removes it, and says whether that changed anything that is read.
macro_rules! store {
    ($objects:expr, $key:expr, $new:expr) => {{
        let (objects, new) = (&mut $objects, $new);
        let is_changed = objects.get($key) != new.as_ref();
        objects.remove($key);
        objects.extend(new.map(|new| ($key.clone(), new)));
        is_changed
    }};
}

/// An object's text, with where it came from. `None` if it is gone.
pub(super) type Written<'a> = Option<(&'a Reference, &'a str)>;

pub(super) fn read<T: DeserializeOwned>(written: Written<'_>) -> Result<Option<T>, String> {
    written.map(|(_, json)| decode(json)).transpose()
}

pub(super) fn replace(
    world: &mut World,
    dirty: &mut Dirty,
    kind: Kind,
    key: &Name,
    written: Written<'_>,
) -> Result<(), String> {
    match kind {
        Kind::Node => {
            if store!(world.nodes, key, read::<objects::Node>(written)?) {
                dirty.nodes.insert(key.clone(), true);
            }
        }
        Kind::CsiNode => replace_csi_node(world, dirty, key, read(written)?),
        Kind::Namespace => {
            let meta = read::<Bare>(written)?.map(|namespace| namespace.metadata);
            let labels: Option<Labels> = meta.as_ref().map(|meta| meta.labels.clone());
            let with_keys = meta.filter(|meta| keys::QUEUE.iter().any(|key| meta.marking(key).is_some()));
            let is_changed =
                store!(world.namespaces, key, labels) | store!(world.namespace_keys, key, with_keys);
            dirty.sweep.namespaces.extend(is_changed.then(|| key.clone()));
        }
        Kind::PriorityClass => {
            if store!(world.priority_classes, key, read::<objects::PriorityClass>(written)?) {
                dirty.gangs.extend(world.groups.keys().cloned());
            }
        }
        Kind::Budget => {
            let new = read::<objects::Budget>(written)?;
            let (old, spec) = (world.budgets.get(key), new.as_ref().map(|budget| &budget.spec));
            if old.map(|budget| &budget.spec) != spec {
                dirty.sweep.namespaces.extend(old.or(new.as_ref()).map(|of| of.metadata.namespace.clone()));
            }
            // Even the same count is news, since posse has taken its own evictions off.
            store!(world.budgets, key, new);
            dirty.budgets.insert(key.clone());
        }
        Kind::Lease => _ = store!(world.volcano_leases, key, read::<objects::Lease>(written)?),
        Kind::Claim | Kind::Volume | Kind::StorageClass | Kind::CsiDriver | Kind::StorageCapacity => {
            dirty.sweep.storage |= replace_storage(world, kind, key, written)?;
        }
        Kind::PodGroup | Kind::CoGroup | Kind::UpstreamGroup => {
            replace_group(world, dirty, kind, key, written)?
        }
        Kind::Workload => {
            if store!(world.workloads, key, read::<objects::Workload>(written)?) {
                dirty.owners.insert((kind, key.clone()), true);
            }
        }
        Kind::Queue => {
            let (old, new) = (world.queues.get(key), read::<objects::Queue>(written)?);
            let settings = |queue: &'_ objects::Queue| (queue.spec.clone(), queue.status.state.clone());
            dirty.queues |= old.map(settings) != new.as_ref().map(settings);
            store!(world.queues, key, new);
        }
        Kind::DeviceClass => world.devices.is_outdated |= store!(world.devices.classes, key, read(written)?),
        Kind::DeviceTaintRule => {
            world.devices.is_outdated |= store!(world.devices.taint_rules, key, read(written)?)
        }
        Kind::ResourceSlice => world.devices.put_slice(key, read(written)?),
        Kind::ProvisioningRequest => {
            let new =
                read::<ProvisioningRequest>(written)?.filter(|of| of.gang(&world.scheduler_names).is_some());
            store!(world.provisioning, key, new);
        }
        Kind::HyperNode => {
            dirty.topology |= store!(world.hyper_nodes, key, read::<objects::HyperNode>(written)?)
        }
        _ => replace_owner(world, dirty, (kind, key.clone()), read(written)?),
    }
    Ok(())
}

fn replace_owner(world: &mut World, dirty: &mut Dirty, key: objects::OwnerKey, new: Option<Owner>) {
    let facts = |owner: &'_ Owner| {
        (owner.metadata.clone(), owner.spec.clone(), owner.status.has_ended, owner.status.completed > 0)
    };
    let concerns_pods = world.owners.get(&key).map(facts) != new.as_ref().map(facts);
    if store!(world.owners, &key, new) {
        *dirty.owners.entry(key).or_default() |= concerns_pods;
    }
}

fn replace_group(
    world: &mut World,
    dirty: &mut Dirty,
    kind: Kind,
    key: &Name,
    written: Written<'_>,
) -> Result<(), String> {
    let group = match kind {
        Kind::UpstreamGroup => read::<objects::UpstreamGroup>(written)?.map(PodGroup::from),
        _ => read(written)?,
    };
    let name = workloads::group_name(kind, key);
    let old_spec = world.groups.get(&name).map(|(_, old)| &old.spec);
    if kind == Kind::UpstreamGroup && old_spec != group.as_ref().map(|group| &group.spec) {
        dirty.owners.insert((kind, key.clone()), true);
    }
    if store!(world.groups, &name, written.map(|(reference, _)| reference.clone()).zip(group)) {
        dirty.gangs.insert(name);
    }
    Ok(())
}

fn replace_csi_node(world: &mut World, dirty: &mut Dirty, key: &Name, new: Option<objects::CsiNode>) {
    for (driver, _) in new.iter().flat_map(|node| node.spec.limits()) {
        dirty.sweep.attach_limits |= world.storage.lock().limited_drivers.insert(driver.clone());
    }
    if store!(world.csi_nodes, key, new) {
        dirty.nodes.insert(key.clone(), true);
    }
}

/// Says whether that changed anything.
fn replace_storage(world: &World, kind: Kind, key: &Name, written: Written<'_>) -> Result<bool, String> {
    let set_class = |meta: &Meta, class: &mut Name| {
        meta.annotations.get(OLD_STORAGE_CLASS).into_iter().for_each(|old| class.clone_from(old))
    };
    let mut storage = world.storage.lock();
    Ok(match kind {
        Kind::Claim => {
            let mut claim = read::<objects::Claim>(written)?;
            claim.iter_mut().for_each(|claim| set_class(&claim.metadata, &mut claim.spec.storage_class_name));
            store!(storage.claims, key, claim)
        }
        Kind::Volume => {
            let mut volume = read::<objects::Volume>(written)?;
            volume
                .iter_mut()
                .for_each(|volume| set_class(&volume.metadata, &mut volume.spec.storage_class_name));
            store!(storage.volumes, key, volume)
        }
        Kind::CsiDriver => store!(storage.capacities.drivers, key, read::<objects::CsiDriver>(written)?),
        Kind::StorageCapacity => {
            store!(storage.capacities.objects, key, read::<objects::StorageCapacity>(written)?)
        }
        _ => store!(storage.classes, key, read::<objects::StorageClass>(written)?),
    })
}
