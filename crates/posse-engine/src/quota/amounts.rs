//! Resources as quotas count them: each in the whole cluster, and again in each pool.

use foldhash::HashMap;
use posse_model::config::{PoolId, Settings};
use posse_model::{Name, Resources, Total};
use smallvec::SmallVec;

/// A resource in the whole cluster, or in one pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Dimension(u32);

impl Dimension {
    /// Stands for every resource that no node has had.
    pub(crate) const UNKNOWN: Self = Self(u32::MAX);

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

pub(crate) struct Dimensions {
    /// Each resource is followed by its part in each pool.
    names: Vec<Name>,
    by_name: HashMap<Name, Dimension>,
    stride: u32,
    /// The resources, in the whole cluster, that come in devices.
    devices: SmallVec<[Dimension; 2]>,
    /// Those that named devices count as.
    named_devices: Vec<Dimension>,
    /// The resources that belong to no node, and so to no pool.
    cluster_resources: Vec<Dimension>,
}

impl Dimensions {
    pub(super) fn new(resources: Vec<Name>, settings: &Settings) -> Self {
        let pools = &settings.pools;
        let in_pool = |resource: &Name, pool| match pools.name(pool) {
            Some(pool) => format!("{pool}/{resource}").into(),
            None => resource.clone(),
        };
        let names: Vec<Name> =
            resources.iter().flat_map(|resource| pools.ids().map(|pool| in_pool(resource, pool))).collect();
        let mut by_name: HashMap<_, _> = names.iter().cloned().zip((0..).map(Dimension)).collect();
        // A node's own resource wins over a pool's of the same name.
        by_name.extend(resources.into_iter().zip((0..).step_by(pools.ids().len()).map(Dimension)));
        let devices = Resources::DEVICE_NAMES.iter().filter_map(|name| by_name.get(*name).copied()).collect();
        let cluster_resources =
            settings.resources.keys().filter_map(|name| by_name.get(name).copied()).collect();
        Self {
            devices,
            named_devices: Vec::new(),
            cluster_resources,
            names,
            by_name,
            stride: pools.ids().len() as u32,
        }
    }

    pub(crate) fn set_named_devices<'a>(&mut self, resources: impl Iterator<Item = &'a Name>) {
        self.named_devices = resources.filter_map(|resource| self.find(resource)).collect();
    }

    #[inline]
    pub(crate) fn has_named_devices(&self) -> bool {
        !self.named_devices.is_empty()
    }

    #[inline]
    pub(crate) fn find(&self, name: &str) -> Option<Dimension> {
        self.by_name.get(name).copied()
    }

    #[inline]
    pub(crate) fn name(&self, dimension: Dimension) -> Option<&Name> {
        self.names.get(dimension.index())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (Dimension, &Name)> {
        (0..).map(Dimension).zip(&self.names)
    }

    /// [`PoolId::NONE`] for a resource in the whole cluster.
    #[inline]
    pub(crate) fn pool(&self, dimension: Dimension) -> PoolId {
        if dimension == Dimension::UNKNOWN { PoolId::NONE } else { PoolId((dimension.0 % self.stride) as u8) }
    }

    #[inline]
    pub(crate) fn has_cluster_resources(&self) -> bool {
        !self.cluster_resources.is_empty()
    }

    #[inline]
    pub(crate) fn is_cluster_resource(&self, dimension: Dimension) -> bool {
        self.cluster_resources.contains(&dimension)
    }

    /// Whether a dimension is the part of `whole` that is in some pool.
    pub(super) fn is_part(&self, dimension: Dimension, whole: Dimension) -> bool {
        self.pool(dimension) != PoolId::NONE && self.whole(dimension) == whole
    }

    /// The same resource in the whole cluster.
    pub(super) fn whole(&self, dimension: Dimension) -> Dimension {
        Dimension(dimension.0 - u32::from(self.pool(dimension).0))
    }

    /// A resource's part in a pool. `None` if `whole` is a pool's or a cluster resource, or `pool` is [`PoolId::NONE`].
    #[inline]
    pub(crate) fn in_pool(&self, whole: Dimension, pool: PoolId) -> Option<Dimension> {
        (pool != PoolId::NONE
            && whole != Dimension::UNKNOWN
            && self.pool(whole) == PoolId::NONE
            && !self.is_cluster_resource(whole))
        .then(|| Dimension(whole.0 + u32::from(pool.0)))
    }

    /// Adds the requests of so many tasks, in the whole cluster and in each of these pools.
    #[inline]
    pub(crate) fn charge(&self, amounts: &mut Amounts, requests: &Resources, tasks: u32, pools: &[PoolId]) {
        for (name, amount) in requests.iter() {
            self.add(amounts, name, i128::from(amount.thousandths()) * i128::from(tasks), pools);
        }
    }

    #[inline]
    pub(crate) fn add(&self, amounts: &mut Amounts, resource: &str, amount: i128, pools: &[PoolId]) {
        let whole = self.find(resource).unwrap_or(Dimension::UNKNOWN);
        amounts.add(whole, amount);
        pools.iter().filter_map(|pool| self.in_pool(whole, *pool)).for_each(|part| amounts.add(part, amount));
    }

    /// Whether it is of GPUs, in the whole cluster or in a pool.
    #[inline]
    pub(crate) fn is_gpu(&self, dimension: Dimension) -> bool {
        dimension != Dimension::UNKNOWN && self.devices.contains(&self.whole(dimension))
    }

    /// The *main* resources of some tasks: the GPUs if they ask for any, or else the named devices, or else all.
    pub(crate) fn main(&self, asked: &Amounts) -> Amounts {
        let is_among = |kinds: &[Dimension], of| of != Dimension::UNKNOWN && kinds.contains(&self.whole(of));
        let mut ranks = [&self.devices[..], &self.named_devices].into_iter();
        let main = ranks.find(|kinds| asked.iter().any(|(of, _)| is_among(kinds, of)));
        Amounts(asked.iter().filter(|(of, _)| main.is_none_or(|kinds| is_among(kinds, *of))).collect())
    }

    /// What one task costs in a pool.
    pub(crate) fn price(&self, requests: &Resources, pool: PoolId) -> Amounts {
        let mut price = Amounts::default();
        self.charge(&mut price, requests, 1, &[pool]);
        price
    }
}

/// Amounts other than 0, by dimension.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Amounts(SmallVec<[(Dimension, i128); 4]>);

impl Amounts {
    #[inline]
    pub(crate) fn add(&mut self, dimension: Dimension, amount: i128) {
        match self.0.binary_search_by_key(&dimension, |(known, _)| *known) {
            _ if amount == 0 => {}
            Ok(at) if self.0[at].1 == -amount => drop(self.0.remove(at)),
            Ok(at) => self.0[at].1 += amount,
            Err(at) => self.0.insert(at, (dimension, amount)),
        }
    }

    #[inline]
    pub(crate) fn get(&self, dimension: Dimension) -> i128 {
        self.0.binary_search_by_key(&dimension, |(known, _)| *known).map_or(0, |at| self.0[at].1)
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Dimension, i128)> {
        self.0.iter().copied()
    }

    /// The amounts of resources that some node has had. The accounts start over when a node brings another.
    #[inline]
    pub(crate) fn known(&self) -> impl Iterator<Item = (Dimension, i128)> {
        self.iter().filter(|(dimension, _)| *dimension != Dimension::UNKNOWN)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(Dimension) -> bool) {
        self.0.retain(|(dimension, _)| keeps(*dimension));
    }

    /// Raises each amount to that of `other`.
    pub(crate) fn raise_to(&mut self, other: &Self) {
        other
            .iter()
            .for_each(|(dimension, amount)| self.add(dimension, (amount - self.get(dimension)).max(0)));
    }
}

pub(super) fn total(amount: i128) -> Total {
    Total::from_thousandths(amount.try_into().unwrap_or(0))
}

/// Tasks of one role that cost the same.
pub(crate) struct Lot {
    pub(crate) role: u16,
    pub(crate) tasks: u32,
    pub(crate) price: Amounts,
}

/// The least that a minimum out of these tasks costs, in each resource taken alone.
pub(crate) fn least(lots: &[Lot], role_short: &[u32], total_short: u32) -> Amounts {
    let mut all = Amounts::default();
    lots.iter().for_each(|lot| all.raise_to(&lot.price));
    let mut least = Amounts::default();
    for (dimension, _) in all.iter() {
        let mut cheapest: SmallVec<[(i128, u16, u32); 4]> =
            lots.iter().map(|lot| (lot.price.get(dimension), lot.role, lot.tasks)).collect();
        cheapest.sort_unstable();
        let mut lacking: SmallVec<[u32; 4]> = role_short.into();
        let mut any_role = total_short.saturating_sub(role_short.iter().sum());
        for (price, role, tasks) in cheapest {
            let own = tasks.min(lacking[usize::from(role)]);
            let spare = (tasks - own).min(any_role);
            lacking[usize::from(role)] -= own;
            any_role -= spare;
            least.add(dimension, price * i128::from(own + spare));
        }
    }
    least
}
