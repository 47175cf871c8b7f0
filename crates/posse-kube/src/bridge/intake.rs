//! Takes in objects, and marks what each one touches.

use posse::{Labels, Name};
use serde::de::DeserializeOwned;

use super::{Bridge, Tracked};
use crate::objects::{self, Bare, Kind, Pod, PodGroup, Reference, decode};
use crate::originals::likeness;
use crate::translate::gang;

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

impl Bridge {
    /// An object that cannot be read counts as absent.
    pub(crate) fn put(&mut self, object: &Reference, json: &str) {
        if let Err(cause) = self.replace(object.kind, &object.key(), Some(json)) {
            let _ = self.replace(object.kind, &object.key(), None);
            self.complain((object.clone(), cause));
        }
        if let (Some(originals), Kind::Node | Kind::Pod) = (&self.originals, object.kind) {
            let key = object.key();
            let waiting =
                self.pods.get_mut(&key).filter(|pod| object.kind == Kind::Pod && pod.object.node.is_none());
            originals.set(
                object.kind,
                &key,
                (object.kind == Kind::Node || waiting.is_some()).then_some(json),
            );
            if let Some(pod) = waiting.filter(|pod| pod.node().is_none()) {
                let likeness = likeness(json);
                self.dirty.pods.extend((pod.likeness.replace(likeness) != Some(likeness)).then_some(key));
            }
        }
    }

    pub(crate) fn remove(&mut self, kind: Kind, key: &Name) {
        let _ = self.replace(kind, key, None);
        self.outbox.forget(kind, key);
        self.originals.iter().for_each(|originals| originals.set(kind, key, None));
    }

    fn replace(&mut self, kind: Kind, key: &Name, json: Option<&str>) -> Result<(), String> {
        fn read<T: DeserializeOwned>(json: Option<&str>) -> Result<Option<T>, String> {
            json.map(decode).transpose()
        }
        let (world, dirty) = (&mut self.world, &mut self.dirty);
        match kind {
            Kind::Pod => self.replace_pod(key, read(json)?),
            Kind::Node => {
                if store!(world.nodes, key, read::<objects::Node>(json)?) {
                    dirty.nodes.insert(key.clone(), true);
                }
            }
            Kind::Namespace => {
                let labels: Option<Labels> = read::<Bare>(json)?.map(|namespace| namespace.metadata.labels);
                dirty.sweep.namespaces.extend(store!(world.namespaces, key, labels).then(|| key.clone()));
            }
            Kind::PriorityClass => {
                if store!(world.priority_classes, key, read::<objects::PriorityClass>(json)?) {
                    dirty.gangs.extend(world.groups.keys().cloned());
                }
            }
            Kind::Budget => {
                let new = read::<objects::Budget>(json)?;
                let (old, spec) = (world.budgets.get(key), new.as_ref().map(|budget| &budget.spec));
                if old.map(|budget| &budget.spec) != spec {
                    dirty
                        .sweep
                        .namespaces
                        .extend(old.or(new.as_ref()).map(|of| of.metadata.namespace.clone()));
                }
                // Even the same count is news, since posse has taken its own evictions off.
                store!(world.budgets, key, new);
                dirty.budgets.insert(key.clone());
            }
            Kind::Claim => {
                let mut storage = world.storage.lock();
                dirty.sweep.storage |= store!(storage.claims, key, read::<objects::Claim>(json)?);
            }
            Kind::Volume => {
                let mut storage = world.storage.lock();
                dirty.sweep.storage |= store!(storage.volumes, key, read::<objects::Volume>(json)?);
            }
            Kind::StorageClass => {
                let mut storage = world.storage.lock();
                dirty.sweep.storage |= store!(storage.classes, key, read::<objects::StorageClass>(json)?);
            }
            Kind::ReplicaSet | Kind::StatefulSet | Kind::DaemonSet | Kind::Job => {
                self.replace_owner((kind, key.clone()), read(json)?);
            }
            Kind::PodGroup | Kind::CoGroup => {
                let name = gang::name(kind, key);
                if store!(world.groups, &name, read::<PodGroup>(json)?) {
                    self.groups.entry(name.clone()).or_default();
                    dirty.gangs.insert(name);
                }
            }
            Kind::Queue => {
                let (old, new) = (world.queues.get(key), read::<objects::Queue>(json)?);
                let settings = |queue: &'_ objects::Queue| (queue.spec.clone(), queue.status.state.clone());
                dirty.queues |= old.map(settings) != new.as_ref().map(settings);
                store!(world.queues, key, new);
            }
            Kind::HyperNode => {
                dirty.topology |= store!(world.hyper_nodes, key, read::<objects::HyperNode>(json)?)
            }
        }
        Ok(())
    }

    fn replace_owner(&mut self, key: (Kind, Name), owner: Option<Bare>) {
        let sized = owner.and_then(|Bare { metadata, .. }| {
            let size = metadata.annotations.get("scheduling.volcano.sh/group-min-member")?.parse().ok();
            size.filter(|size: &u32| *size > 1).map(|size| (metadata.uid, size))
        });
        let old = self.world.owners.remove(&key).and_then(|uid| self.world.gang_sizes.remove_entry(&uid));
        if old != sized {
            self.dirty.sweep.owners.extend(old.iter().chain(&sized).map(|(uid, _)| uid.clone()));
        }
        self.world.owners.extend(sized.as_ref().map(|(uid, _)| (key, uid.clone())));
        self.world.gang_sizes.extend(sized);
    }

    fn replace_pod(&mut self, key: &Name, new: Option<Pod>) {
        // A pod of the same name may be another pod, and only in a dump does one leave its node.
        let is_same = |old: &Pod| {
            new.as_ref().is_some_and(|new| {
                new.metadata.uid == old.metadata.uid && (old.node.is_none() || old.node == new.node)
            })
        };
        if self.pods.get(key).is_some_and(|old| !is_same(&old.object)) {
            self.drop_pod(key);
        }
        let Some(new) = new else { return };
        let node = new.node.clone();
        let is_changed = match self.pods.get_mut(key) {
            Some(old) => std::mem::replace(&mut old.object, new) != old.object,
            None => self.pods.insert(key.clone(), Box::new(Tracked::new(new))).is_none(),
        };
        if is_changed {
            self.dirty.pods.insert(key.clone());
            if let Some(node) = node {
                self.pods_on.entry(node.clone()).or_default().insert(key.clone());
                self.dirty.nodes.entry(node).or_default();
            }
        }
    }
}
