//! Which of a node's devices could meet each of a task's requests, whether or not they are free.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::FixedState;
use smallvec::SmallVec;

use super::device::DeviceSpec;
use super::{Device, DeviceRequest, DeviceRule, DeviceSet};
use crate::{Name, Needs, Quantity};

#[derive(Clone)]
pub(super) struct Ways<'a> {
    /// For each request, itself and its alternatives, best first.
    pub(super) requests: Vec<Vec<Way<'a>>>,
    pub(super) rules: &'a [DeviceRule],
    /// The thousandths that one task's devices count as at least, and the most that they may.
    pub(super) least: i64,
    pub(super) most: i64,
}

/// One way to meet a request.
#[derive(Clone)]
pub(super) struct Way<'a> {
    pub(super) name: &'a Name,
    pub(super) request: &'a DeviceRequest,
    /// Whether it stands for a plain amount of a resource.
    pub(super) is_plain: bool,
    /// How many alternatives come before it.
    pub(super) rank: usize,
    pub(super) count: usize,
    /// The positions of the rules that cover it.
    pub(super) rules: SmallVec<[usize; 2]>,
    /// The devices that suit it, smallest and least sought first.
    pub(super) candidates: Vec<Candidate<'a>>,
}

#[derive(Clone)]
pub(super) struct Candidate<'a> {
    pub(super) device: usize,
    pub(super) is_admin: bool,
    /// What it would count as, and for a shared device what it would take of each capacity.
    pub(super) takes: SmallVec<[i64; 2]>,
    /// Its value for each of its way's rules.
    pub(super) values: Vec<&'a Name>,
    /// Equal for devices that can stand in for each other in every request.
    pub(super) likeness: u64,
}

/// The requests that a task's plain amounts make of these devices.
pub(super) fn plain_requests(set: &DeviceSet, needs: &Needs) -> Vec<DeviceRequest> {
    let provided = needs.plain_requests().iter().filter(|(resource, _)| set.provides(resource));
    provided.map(|(resource, amount)| DeviceRequest::plain(resource, amount)).collect()
}

impl<'a> Ways<'a> {
    pub(super) fn new(set: &'a DeviceSet, needs: &'a Needs, plain: &'a [DeviceRequest]) -> Self {
        let rules = needs.device_rules();
        let of_request = |request: &'a DeviceRequest, is_plain| {
            let options = request.options().enumerate();
            options
                .map(|(rank, (name, option))| Way::new(set, rules, (name, option), is_plain, rank))
                .collect()
        };
        let named = needs.device_requests().iter().map(|request| of_request(request, false));
        let requests = named.chain(plain.iter().map(|request| of_request(request, true))).collect();
        let costs = needs.device_requests().iter().chain(plain).filter_map(DeviceRequest::least);
        let least = costs.map(|(_, cost)| cost).fold(0, i64::saturating_add);
        let most = needs.most_surplus().map_or(i64::MAX, |surplus| least.saturating_add(surplus));
        let mut ways = Self { requests, rules, least, most };
        ways.sort_candidates(set);
        ways
    }

    fn sort_candidates(&mut self, set: &DeviceSet) {
        let mut marks = vec![(0_u32, FixedState::default().build_hasher()); set.devices.len()];
        for (at, way) in self.requests.iter().flatten().enumerate() {
            for candidate in &way.candidates {
                let (seekers, likeness) = &mut marks[candidate.device];
                *seekers += 1;
                (at, &candidate.values).hash(likeness);
            }
        }
        for way in self.requests.iter_mut().flatten() {
            for candidate in &mut way.candidates {
                let device = candidate.device;
                let mut likeness = marks[device].1.clone();
                (&set.facts[device].draws, candidate.takes[0], set.spec(device).is_shared.then_some(device))
                    .hash(&mut likeness);
                candidate.likeness = likeness.finish();
            }
            way.candidates.sort_by_cached_key(|candidate| {
                let spec = set.spec(candidate.device);
                let size =
                    spec.capacities.values().map(|size| size.thousandths()).fold(0, i64::saturating_add);
                (spec.is_last_resort, candidate.takes[0], marks[candidate.device].0, size)
            });
        }
    }
}

impl<'a> Way<'a> {
    fn new(
        set: &'a DeviceSet,
        rules: &[DeviceRule],
        (name, request): (&'a Name, &'a DeviceRequest),
        is_plain: bool,
        rank: usize,
    ) -> Self {
        let covering: SmallVec<[usize; 2]> = (0..rules.len()).filter(|at| rules[*at].covers(name)).collect();
        let (mut candidates, mut selected) = (Vec::new(), 0);
        for (device, Device(spec)) in set.devices.iter().enumerate() {
            let Some(takes) = is_selected(spec, request, is_plain).then(|| takes(spec, request)).flatten()
            else {
                continue;
            };
            selected += 1;
            let values = covering.iter().map(|at| spec.attributes.get(rules[*at].attribute())).collect();
            if let (Some(values), None) = (values, spec.untolerated(&request.tolerations)) {
                candidates.push(Candidate { device, is_admin: request.is_admin, takes, values, likeness: 0 });
            }
        }
        let count = request.count.map_or(selected.max(1), |count| count as usize);
        Self { name, request, is_plain, rank, count, rules: covering, candidates }
    }
}

impl Candidate<'_> {
    /// The thousandths that its task would be charged for it.
    pub(super) fn charge(&self) -> i64 {
        if self.is_admin { 0 } else { self.takes[0] }
    }
}

/// Whether a device is of a request's resource, and large enough.
fn is_of_kind(spec: &DeviceSpec, request: &DeviceRequest, is_plain: bool) -> bool {
    request.resource.as_ref().is_none_or(|resource| *resource == spec.resource)
        && spec.amount >= request.least_amount()
        && !(is_plain && spec.is_on_request)
}

fn is_selected(spec: &DeviceSpec, request: &DeviceRequest, is_plain: bool) -> bool {
    is_of_kind(spec, request, is_plain)
        && request.selector.iter().all(|test| test.is_met_by(&spec.attributes))
}

impl Device {
    /// Whether a task with these needs could be given the device.
    pub(crate) fn may_serve(&self, needs: &Needs) -> bool {
        let mut options = needs.device_requests().iter().flat_map(DeviceRequest::options);
        options.any(|(_, option)| is_selected(&self.0, option, false))
            || (!self.0.is_on_request && needs.plain_requests().get(self.resource()) > Quantity::ZERO)
    }
}

/// How much of a capacity a device would give to a request that asks for so much. `None` if it cannot.
pub(super) fn portion(spec: &DeviceSpec, capacity: &Name, asked: Quantity) -> Option<i64> {
    let portions = spec.portions.get(capacity).filter(|_| spec.is_shared);
    let portion = portions.map_or(Some(asked.thousandths()), |portions| portions.round_up(asked))?;
    (portion <= spec.capacities.get(capacity)?.thousandths()).then_some(portion)
}

/// See [`Candidate::takes`]. `None` if the device lacks a capacity.
fn takes(spec: &DeviceSpec, request: &DeviceRequest) -> Option<SmallVec<[i64; 2]>> {
    if request.capacities.iter().any(|(name, asked)| portion(spec, name, *asked).is_none()) {
        return None;
    }
    let mut takes = smallvec::smallvec![spec.amount.thousandths()];
    if spec.is_shared {
        let share = request.least_amount().thousandths();
        let consumed = spec.capacities.iter().map(|(name, all)| {
            let asked = request.capacities.get(name).and_then(|asked| portion(spec, name, *asked));
            let default = spec.portions.get(name).and_then(|portions| portions.default);
            let in_proportion = (i128::from(all.thousandths()) * i128::from(share))
                .checked_div(spec.amount.thousandths().into())
                .filter(|_| share > 0);
            let unnamed = in_proportion.map_or(all.thousandths(), |part| part as i64);
            asked.or(default.map(Quantity::thousandths)).unwrap_or(unnamed)
        });
        SmallVec::extend(&mut takes, consumed);
        takes[0] = spec.amount_for(takes[1..].iter().copied()).max(share);
    }
    Some(takes)
}
