//! Where a pod's volumes let it run, and which volume or node a claim gets from its first consumer.

mod capacity;
mod index;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use posse::{Labels, Name, Requirement};

use crate::objects::{Claim, ClaimRef, LabelSelector, NodeSelector, StorageClass, Volume};
use capacity::Capacities;
use index::VolumeIndex;

pub(crate) const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const ZONE_LABELS: [&str; 4] = [
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

/// The plugins read it while they judge, so it is never held across a call to the runtime.
#[derive(Clone, Default)]
pub(crate) struct SharedStorage(Arc<Mutex<Storage>>);

impl SharedStorage {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Storage> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(crate) struct Storage {
    pub(crate) claims: HashMap<Name, Claim>,
    pub(crate) volumes: HashMap<Name, Volume>,
    pub(crate) classes: HashMap<Name, StorageClass>,
    pub(crate) capacities: Capacities,
    /// The CSI drivers that some node has an attach limit for.
    pub(crate) limited_drivers: foldhash::HashSet<Name>,
    /// What each open claim would get, given the tasks on nodes, and how many of those use it.
    pub(crate) picks: HashMap<Name, (Pick, u32)>,
    /// The volumes among those picks, each with its claim.
    picked: HashMap<Name, Name>,
    index: VolumeIndex,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Pick {
    /// A volume that exists.
    Volume(Name),
    /// One that is to be made for this node.
    Provision(Name),
}

pub(crate) enum ClaimState {
    /// To this volume.
    Bound(Name),
    /// It waits for its first consumer.
    Open,
}

impl Storage {
    pub(crate) fn index_volumes(&mut self) {
        self.index = VolumeIndex::of(&self.volumes);
        self.capacities.index();
    }

    /// The CSI driver that attaches a claim's volume, if some node limits it.
    pub(crate) fn limited_driver(&self, key: &str) -> Option<&Name> {
        let claim = &self.claims.get(key)?.spec;
        let driver = match self.volumes.get(&claim.volume_name) {
            Some(volume) => volume.spec.driver()?,
            None => self.classes.get(&claim.storage_class_name)?.driver(),
        };
        self.limited_drivers.get(driver)
    }

    /// The error says what a pod that uses the claim waits for.
    pub(crate) fn state(&self, key: &str) -> Result<ClaimState, String> {
        let claim = self.claims.get(key).ok_or_else(|| format!("its volume claim {key} does not exist"))?;
        let (volume, class) = (&claim.spec.volume_name, self.classes.get(&claim.spec.storage_class_name));
        if claim.metadata.deleted_by.is_some() {
            Err(format!("its volume claim {key} is being deleted"))
        } else if self.volumes.contains_key(volume) {
            Ok(ClaimState::Bound(volume.clone()))
        } else if !volume.is_empty() {
            Err(format!("the volume {volume} of its claim {key} does not exist"))
        } else if class.is_some_and(|class| class.volume_binding_mode == "WaitForFirstConsumer") {
            Ok(ClaimState::Open)
        } else {
            Err(format!("its volume claim {key} is not bound, and does not wait for its first consumer"))
        }
    }

    /// What a node has to meet to reach a volume.
    pub(crate) fn reach(&self, volume: &str) -> Vec<NodeSelector> {
        let Some(volume) = self.volumes.get(volume) else { return Vec::new() };
        let zones = ZONE_LABELS.into_iter().filter_map(|key| {
            let zones = Requirement::one_of(key, volume.metadata.labels.get(key)?.split("__"));
            let terms = [zones, Requirement::absent(key)].map(|term| LabelSelector(vec![term]));
            Some(NodeSelector { terms: terms.into() })
        });
        volume.spec.node_affinity.required.iter().cloned().chain(zones).collect()
    }

    pub(crate) fn reaches(&self, volume: &str, node: &Labels) -> bool {
        self.reach(volume).iter().all(|selector| selector.matches(node))
    }

    /// Whether the claim's volume, or its node, has been asked for.
    pub(crate) fn is_started(&self, key: &str) -> bool {
        self.claims.get(key).is_some_and(|claim| {
            claim.metadata.annotations.get(SELECTED_NODE).is_some() || self.kept_for(key, claim).is_some()
        })
    }

    /// Notes a pick as the API server is about to, so that no other is made meanwhile, or takes that back.
    pub(crate) fn assume(&mut self, key: &str, pick: &Pick, is_made: bool) {
        let Some(claim) = self.claims.get_mut(key) else { return };
        match pick {
            Pick::Volume(volume) => {
                let meta = &claim.metadata;
                let to = ClaimRef {
                    namespace: meta.namespace.clone(),
                    name: meta.name.clone(),
                    uid: meta.uid.clone(),
                };
                if let Some(spec) = self.volumes.get_mut(volume).map(|volume| &mut volume.spec)
                    && spec.claim_ref.as_ref().is_none_or(|other| *other == to)
                {
                    spec.claim_ref = is_made.then_some(to);
                    self.index.kept.insert(key.into(), volume.clone());
                }
            }
            Pick::Provision(node) => {
                let others = claim.metadata.annotations.iter().filter(|(key, _)| *key != SELECTED_NODE);
                let others = others.map(|(key, value)| (key.as_str(), value));
                claim.metadata.annotations = others.chain(is_made.then_some((SELECTED_NODE, node))).collect();
            }
        }
    }

    /// A pick for each of a task's open claims on a node, or `None` if some claim has none.
    pub(crate) fn pick_all<'a>(
        &self,
        claims: impl Iterator<Item = &'a str>,
        name: &Name,
        node: &Labels,
    ) -> Option<Vec<(&'a str, Pick)>> {
        // The largest go first, so that a small claim does not take the only volume that a large one fits.
        let mut claims: Vec<_> = claims.filter_map(|key| Some((key, self.claims.get(key)?))).collect();
        claims.sort_by_key(|(_, claim)| std::cmp::Reverse(claim.spec.resources.requests.get("storage")));
        let mut picks = Vec::new();
        for (key, claim) in claims {
            let pick = self.settled(key, claim).or_else(|| self.fresh(claim, name, node, &picks))?;
            let holds = match &pick {
                Pick::Volume(volume) => self.reaches(volume, node),
                // Only a volume that many nodes mount is likely to reach those that it was not made for.
                Pick::Provision(selected) => {
                    selected == name || (is_shared(claim) && self.provisions_for(claim, node))
                }
            };
            picks.push(holds.then_some((key, pick))?);
        }
        Some(picks)
    }

    pub(crate) fn hold(&mut self, claim: &str, pick: Pick) {
        let (pick, tasks) = self.picks.entry(claim.into()).or_insert((pick, 0));
        *tasks += 1;
        if let Pick::Volume(volume) = pick {
            self.picked.insert(volume.clone(), claim.into());
        }
    }

    pub(crate) fn let_go(&mut self, claim: &str) {
        let Some((_, tasks)) = self.picks.get_mut(claim) else { return };
        *tasks -= 1;
        if *tasks == 0
            && let Some((Pick::Volume(volume), _)) = self.picks.remove(claim)
        {
            self.picked.remove(&volume);
        }
    }

    pub(crate) fn forget_picks(&mut self) {
        (self.picks, self.picked) = Default::default();
    }

    fn kept_for(&self, key: &str, claim: &Claim) -> Option<&Name> {
        self.index
            .kept
            .get(key)
            .filter(|name| self.volumes.get(*name).is_some_and(|volume| is_kept_for(volume, claim)))
    }

    fn settled(&self, key: &str, claim: &Claim) -> Option<Pick> {
        let kept = || self.kept_for(key, claim);
        let volume = Some(&claim.spec.volume_name).filter(|name| !name.is_empty()).or_else(kept);
        let selected = || claim.metadata.annotations.get(SELECTED_NODE).cloned().map(Pick::Provision);
        volume.cloned().map(Pick::Volume).or_else(selected).or_else(|| Some(self.picks.get(key)?.0.clone()))
    }

    /// The smallest volume that will do, or else a new one.
    fn fresh(&self, claim: &Claim, name: &Name, node: &Labels, others: &[(&str, Pick)]) -> Option<Pick> {
        let is_free = |volume: &Name| {
            !self.picked.contains_key(volume)
                && others.iter().all(|(_, pick)| *pick != Pick::Volume(volume.clone()))
        };
        let volumes = self
            .index
            .near(node)
            .filter_map(|name| self.volumes.get_key_value(name))
            .filter(|(name, volume)| suits(volume, claim) && is_free(name) && self.reaches(name, node));
        let smallest = volumes.min_by_key(|(name, volume)| (volume.spec.capacity.get("storage"), *name));
        let made = || {
            (self.provisions_for(claim, node) && self.has_capacity(claim, node))
                .then(|| Pick::Provision(name.clone()))
        };
        smallest.map(|(name, _)| Pick::Volume(name.clone())).or_else(made)
    }

    fn has_capacity(&self, claim: &Claim, node: &Labels) -> bool {
        let (name, size) = (&claim.spec.storage_class_name, claim.spec.resources.requests.get("storage"));
        self.classes.get(name).is_some_and(|class| self.capacities.holds(class.driver(), name, size, node))
    }

    fn provisions_for(&self, claim: &Claim, node: &Labels) -> bool {
        self.classes.get(&claim.spec.storage_class_name).is_some_and(|class| {
            let is_allowed = class.allowed_topologies.iter().any(|term| {
                let mut labels = term.match_label_expressions.iter();
                labels.all(|label| node.get(&label.key).is_some_and(|value| label.values.contains(value)))
            });
            class.provisioner != "kubernetes.io/no-provisioner"
                && (is_allowed || class.allowed_topologies.is_empty())
        })
    }
}

fn is_shared(claim: &Claim) -> bool {
    claim.spec.access_modes.iter().any(|mode| mode.ends_with("Many"))
}

fn is_kept_for(volume: &Volume, claim: &Claim) -> bool {
    volume.spec.claim_ref.as_ref().is_some_and(|to| {
        (&to.name, &to.namespace) == (&claim.metadata.name, &claim.metadata.namespace)
            && (to.uid.is_empty() || to.uid == claim.metadata.uid)
    })
}

fn suits(volume: &Volume, claim: &Claim) -> bool {
    let (has, asks) = (&volume.spec, &claim.spec);
    has.claim_ref.is_none()
        && volume.metadata.deleted_by.is_none()
        && has.storage_class_name == asks.storage_class_name
        && (has.volume_mode == "Block") == (asks.volume_mode == "Block")
        && has.capacity.get("storage") >= asks.resources.requests.get("storage")
        && asks.access_modes.iter().all(|mode| has.access_modes.contains(mode))
        && asks.selector.matches(&volume.metadata.labels)
}
