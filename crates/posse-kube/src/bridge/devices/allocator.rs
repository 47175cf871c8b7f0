//! Brings a gang's claims in line with its seats: allocated and reserved before any pod is bound, and taken back from
//! pods that have no seat.
//!
//! Each step is taken from what the watch shows. So a new leader needs no record of what the last one had begun.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::HashMap;
use posse::{Grant, Name, Time};
use serde_json::json;

use super::Devices;
use super::claims::{Claims, Standing, TrackedClaim};
use super::users::{extended_claim, named_claims};
use crate::bridge::agenda::{Agenda, Alarm};
use crate::bridge::binding;
use crate::bridge::index::Index;
use crate::bridge::nodes::Nodes;
use crate::bridge::pods::Pods;
use crate::bridge::tracked::{RETRY_AFTER, Tracked};
use crate::dra::Catalog;
use crate::dra::allocation::{self, Readiness};
use crate::dra::extended::ExtendedPlan;
use crate::objects::{Kind, Reference};
use crate::world::World;
use crate::writes::{Outcome, Purpose, Write};

/// How long the watch may take to show a write.
const WATCH_LAG: Duration = Duration::from_secs(10);
/// As in kube-scheduler.
const BINDING_CONDITIONS_TIMEOUT: Duration = Duration::from_mins(10);
/// How long a pod looks for room where its claim is allocated, if no pod has reserved that claim.
const UNRESERVED_PATIENCE: Duration = Duration::from_secs(10);
/// A pod that has been bound for longer is not evicted when another scheduler allocates its device too.
const JUST_STARTED: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(in crate::bridge) struct Allocator {
    /// The gangs that have something to write, each once.
    line: VecDeque<Name>,
    in_line: BTreeSet<Name>,
    /// Since when each gang has had claims to allocate.
    ready_since: HashMap<Name, Time>,
    /// The gangs that wait for a device to come back, by device.
    blocked: Index<Name>,
    /// At most one write is under way for each claim, by its key.
    flights: HashMap<Name, Flight>,
    writes: VecDeque<Write>,
    pub(in crate::bridge) is_closed: bool,
}

struct Flight {
    /// The pod that it is for.
    pod: Name,
    /// What showed before it was sent.
    before: Shown,
    /// Set once it has its answer: when to stop waiting for the watch.
    until: Option<Time>,
}

/// Whether the claim exists and is allocated, its reservations, and whether the pod names a claim for extended resources.
type Shown = (Option<(bool, usize)>, bool);

fn shown(claim: Option<&TrackedClaim>, pod: Option<&Tracked>) -> Shown {
    let of_claim = claim.map(|claim| (claim.is_allocated(), claim.object.status.reserved_for.len()));
    (of_claim, pod.is_some_and(|pod| pod.object.extended_claim.is_some()))
}

/// What one of a pod's claims needs next.
enum Step {
    Done,
    /// A change will have the gang reviewed again, or else this time will.
    Wait(Option<Time>),
    /// Other claims have these devices, and are about to give them back.
    AwaitDevices(Vec<Grant>),
    Allocate(Vec<Grant>),
    Reserve,
    Send(Write),
    /// The pod has to give up its seat.
    Fail(String),
    /// The same, and it had better try other nodes.
    Shun(String),
}

/// The devices that a seated pod's claims are to have, each with its claim's key and under that claim's request.
pub(in crate::bridge) fn planned(pod: &Tracked, catalog: &Catalog) -> Vec<(Name, Grant)> {
    let grants = pod.seat.as_ref().map_or(&[][..], |seat| &seat.grants);
    let mut planned = Vec::new();
    for (name, key) in named_claims(pod) {
        let own = |grant: &Grant| {
            Some(allocation::renamed(grant, grant.request.strip_prefix(name.as_str())?.strip_prefix('/')?))
        };
        planned.extend(grants.iter().filter_map(own).map(|grant| (key.clone(), grant)));
    }
    if let Some((key, plan)) =
        extended_claim(pod, catalog).zip(ExtendedPlan::of(&pod.object, grants, catalog))
    {
        planned.extend(plan.grants.into_iter().map(|grant| (key.clone(), grant)));
    }
    planned
}

/// Follows claims that have changed: their gangs are reviewed, and so are those that want the same devices.
pub(super) fn follow_claims(
    devices: &mut Devices,
    changed: &BTreeSet<Name>,
    pods: &Pods,
    world: &World,
    agenda: &mut Agenda,
) {
    let Devices { claims, allocator, rivals, .. } = devices;
    let catalog = &world.devices;
    changed.iter().for_each(|key| allocator.land(key, claims, pods, agenda));
    let touched = std::mem::take(&mut claims.touched);
    let has_rival_news = |key: &Name| claims.all.get(key).is_none_or(|claim| claim.bearer.is_none());
    if !touched.is_empty() && changed.iter().any(has_rival_news) {
        rivals.note_activity(agenda.now);
    }
    let of_changed = changed.iter().filter_map(|key| claims.all.get(key)).flat_map(|claim| &claim.grants);
    for device in
        touched.iter().chain(of_changed.map(|grant| &grant.device)).flat_map(|of| catalog.overlapping(of))
    {
        agenda.to_review.extend(allocator.blocked.take(device));
    }
    let near = claims.near(touched.iter(), catalog);
    for key in changed.iter().chain(near.iter().copied()) {
        let waiting =
            claims.users.get(key).filter_map(|user| pods.get(user)).filter(|pod| awaits_claims(pod));
        agenda.to_review.extend(waiting.filter_map(|pod| pod.gang.clone()));
    }
    for (key, claim) in near.into_iter().filter_map(|key| Some((key, claims.all.get(key)?))) {
        let bearer = claim
            .bearer
            .as_ref()
            .and_then(|bearer| pods.get(bearer))
            .filter(|_| claim.standing == Standing::Borne);
        let Some(pod) = bearer.filter(|pod| pod.is_live()) else { continue };
        let others = claims.in_the_way(key, &claim.grants, catalog);
        if let Some(other) = others.into_iter().find(|other| other.standing == Standing::Held) {
            give_way(pod, other, agenda);
        }
    }
}

/// Whether its claims are posse's to write. One that posse has bound can have lost them to a rollback.
fn awaits_claims(pod: &Tracked) -> bool {
    let is_stranded = || {
        pod.bound_with().is_some()
            && pod.object.phase == "Pending"
            && pod.devices.as_ref().is_some_and(|of| of.grants.is_none())
    };
    pod.is_ours && pod.is_intact() && (pod.node().is_none() || is_stranded())
}

/// For a pod whose device another scheduler has allocated too.
fn give_way(pod: &Tracked, other: &TrackedClaim, agenda: &mut Agenda) {
    let has_just_started = pod.object.bound_at().is_none_or(|time| agenda.now < time + JUST_STARTED);
    let fate = if has_just_started { "so this pod is evicted" } else { "and this pod runs on" };
    let message = format!("another scheduler has allocated its device to {} too, {fate}", other.reference);
    agenda.warn(pod.reference(), "DeviceConflict", message);
    agenda.outbox.urgent.extend(has_just_started.then(|| Write::evict(pod.reference())));
}

impl Allocator {
    /// Ends a claim's flight, once the watch has shown it or has had its time.
    fn land(&mut self, key: &Name, claims: &mut Claims, pods: &Pods, agenda: &mut Agenda) {
        let Some((flight, until)) = self.flights.get(key).and_then(|flight| Some((flight, flight.until?)))
        else {
            return;
        };
        let (claim, pod) = (claims.all.get(key), pods.get(&flight.pod));
        if until <= agenda.now || shown(claim, pod) != flight.before {
            agenda.to_review.extend(pod.and_then(|pod| pod.gang.clone()));
            if claim.is_some_and(|claim| !claim.is_allocated()) {
                claims.set_grants(key, Vec::new());
            }
            self.flights.remove(key);
        }
    }

    pub(in crate::bridge) fn settle(
        &mut self,
        key: &Name,
        outcome: Outcome,
        pods: &mut Pods,
        agenda: &mut Agenda,
    ) {
        let Some(flight) = self.flights.get_mut(key) else { return };
        let until = agenda.now + if matches!(outcome, Outcome::Done) { WATCH_LAG } else { RETRY_AFTER };
        flight.until = Some(until);
        agenda.set_alarm(until, Alarm::Claim(key.clone()));
        agenda.dirty.claims.insert(key.clone());
        if let (Outcome::Refused(cause), Some(pod)) = (outcome, pods.all.get_mut(&flight.pod))
            && pod.is_pending()
        {
            pod.fail(&flight.pod, &format!("its ResourceClaim {key} could not be written: {cause}"), agenda);
        }
    }

    fn send(&mut self, key: &Name, (user, pod): (&Name, &Tracked), write: Write, claims: &Claims) {
        let flight = Flight { pod: user.clone(), before: shown(claims.all.get(key), Some(pod)), until: None };
        self.flights.insert(key.clone(), flight);
        self.writes.push_back(Write { purpose: Purpose::Devices(key.clone()), ..write });
    }
}

impl Devices {
    /// True if the claims of a gang's seated pods let them be bound. Otherwise what is to be written gets in line.
    pub(in crate::bridge) fn review(
        &mut self,
        gang: &Name,
        pods: &mut Pods,
        world: &World,
        agenda: &mut Agenda,
    ) -> bool {
        if self.claims.of_pod.is_empty() {
            return true;
        }
        let (mut is_ready, mut has_writes) = (true, false);
        for (user, _, step) in self.steps(gang, pods, world, agenda.now) {
            let Some(pod) = pods.all.get_mut(&user) else { continue };
            is_ready &= matches!(step, Step::Done) || pod.seat.is_none();
            match step {
                Step::Done | Step::Wait(None) => {}
                Step::Wait(Some(time)) => agenda.set_alarm(time, Alarm::Review(gang.clone())),
                Step::AwaitDevices(grants) => {
                    grants.iter().for_each(|of| self.allocator.blocked.add(&of.device, gang))
                }
                Step::Allocate(_) | Step::Reserve | Step::Send(_) => has_writes = true,
                Step::Fail(_) | Step::Shun(_) if !pod.is_pending() || pod.seat.is_none() => {}
                Step::Fail(cause) => _ = pod.fail(&user, &cause, agenda),
                Step::Shun(cause) => binding::shun_node(&user, pod, &cause, agenda),
            }
        }
        if !has_writes {
            self.allocator.ready_since.remove(gang);
        } else if self.allocator.in_line.insert(gang.clone()) {
            self.allocator.line.push_back(gang.clone());
        }
        is_ready
    }

    /// The next write for a claim. A gang's are worked out only when they can be sent, so that they are not stale.
    pub(in crate::bridge) fn next(
        &mut self,
        pods: &mut Pods,
        nodes: &Nodes,
        world: &World,
        agenda: &mut Agenda,
    ) -> Option<Write> {
        while self.allocator.writes.is_empty() && agenda.is_settled() && !self.allocator.is_closed {
            let gang = self.allocator.line.pop_front()?;
            self.allocator.in_line.remove(&gang);

            let keys: Vec<Name> = pods.by_gang.get(&gang).cloned().collect();
            if binding::unseat_unsound(&keys, pods, nodes) {
                agenda.dirty.gangs.insert(gang);
            } else {
                self.write_for(&gang, pods, world, agenda);
            }
        }
        self.allocator.writes.pop_front()
    }

    fn write_for(&mut self, gang: &Name, pods: &mut Pods, world: &World, agenda: &mut Agenda) {
        let steps = self.steps(gang, pods, world, agenda.now);
        let since = *self.allocator.ready_since.entry(gang.clone()).or_insert(agenda.now);
        let allocate_at = self.rivals.allocate_at(since);
        // No claim is allocated while another of the gang is known to be stuck.
        let is_stuck = steps
            .iter()
            .any(|(.., step)| matches!(step, Step::AwaitDevices(_) | Step::Fail(_) | Step::Shun(_)));
        let mut failures = Vec::new();
        for (user, key, step) in steps {
            let Some(pod) = pods.get(&user).filter(|_| !self.allocator.flights.contains_key(&key)) else {
                continue;
            };
            let claim = self.claims.all.get(&key);
            let seated = || {
                let users = self.claims.users.get(&key).filter_map(|user| pods.get(user));
                let seated = users
                    .filter(|other| other.gang == pod.gang && other.seat.is_some() && awaits_claims(other));
                seated.map(Tracked::reference).collect::<Vec<Reference>>()
            };
            let write = match (step, claim, &pod.seat) {
                (Step::Send(write), ..) => write,
                (Step::Reserve, Some(claim), _) => {
                    Write::reserve(&claim.reference, Some(claim.version()), &seated())
                }
                (Step::Allocate(_), ..) if is_stuck => continue,
                (Step::Allocate(_), ..) if agenda.now < allocate_at => {
                    agenda.set_alarm(allocate_at, Alarm::Review(gang.clone()));
                    continue;
                }
                (Step::Allocate(grants), Some(claim), Some(seat)) => {
                    match allocation::written(&claim.object, &grants, &seat.node, &world.devices, agenda.now)
                    {
                        Ok(written) => {
                            let write = Write::allocate(&claim.reference, written, &seated());
                            self.claims.set_grants(&key, grants);
                            write
                        }
                        Err(cause) => {
                            failures.push((
                                user,
                                format!("its ResourceClaim {key} cannot be allocated: {cause}"),
                            ));
                            continue;
                        }
                    }
                }
                _ => continue,
            };
            self.allocator.send(&key, (&user, pod), write, &self.claims);
        }
        for (user, cause) in failures {
            if let Some(pod) = pods.all.get_mut(&user).filter(|pod| pod.is_pending()) {
                binding::shun_node(&user, pod, &cause, agenda);
            }
        }
    }

    /// For each claim of each of a gang's pods: the keys of the two, and the step.
    fn steps(&self, gang: &Name, pods: &Pods, world: &World, now: Time) -> Vec<(Name, Name, Step)> {
        let mut steps = Vec::new();
        for (user, pod) in pods.of_gang(gang).filter(|(_, pod)| awaits_claims(pod)) {
            let Some(keys) = self.claims.of_pod.get(user) else { continue };
            let (planned, extended) = (planned(pod, &world.devices), extended_claim(pod, &world.devices));
            for key in keys {
                let wanted = planned
                    .iter()
                    .filter(|(claim, _)| claim == key)
                    .map(|(_, grant)| grant.clone())
                    .collect();
                let sight = Sight { devices: self, catalog: &world.devices, user, pod, key, now };
                let step = match self.claims.all.get(key) {
                    _ if self.allocator.flights.contains_key(key) => Step::Wait(None),
                    claim if extended.as_ref() == Some(key) => sight.for_extended(claim, wanted),
                    Some(claim) => sight.step(claim, wanted),
                    None => Step::Wait(None),
                };
                steps.push((user.clone(), key.clone(), step));
            }
        }
        steps
    }
}

/// One pod and one of its claims.
struct Sight<'a> {
    devices: &'a Devices,
    catalog: &'a Catalog,
    user: &'a Name,
    pod: &'a Tracked,
    key: &'a Name,
    now: Time,
}

impl Sight<'_> {
    /// `wanted` is what the pod's seat has for the claim.
    fn step(&self, claim: &TrackedClaim, wanted: Vec<Grant>) -> Step {
        let (is_seated, is_bearer) = (self.pod.seat.is_some(), claim.bearer.as_ref() == Some(self.user));
        let roll_back = || Step::Send(Write::deallocate(&claim.reference, claim.version()));
        match claim.standing {
            Standing::Open if is_bearer => {
                let is_right = is_seated && allocation::are_equal(&claim.grants, &wanted);
                match (claim.is_allocated(), is_right) {
                    (true, false) => roll_back(),
                    (true, true) => self.unless_taken(wanted, |_| self.reserved(claim)),
                    (false, _) if is_seated => self.unless_taken(wanted, Step::Allocate),
                    (false, _) => Step::Done,
                }
            }
            Standing::Open if is_seated && claim.is_reserved_for(&self.pod.object.metadata.uid) => {
                self.reserved(claim)
            }
            // Its bearer sees to it, or else has had it allocated before this pod got its seat.
            Standing::Open if is_seated && claim.is_allocated() => Step::Reserve,
            Standing::Open => Step::Wait(None),
            _ if is_seated => self.reserved(claim),
            // As kube-scheduler does, for a pod that fits nowhere that the claim's devices reach.
            Standing::Held
                if claim.object.status.reserved_for.is_empty() && self.pod.obstacle().is_none() =>
            {
                let since = claim.allocated_at.max(self.pod.object.metadata.created).unwrap_or(self.now);
                if self.now < since + UNRESERVED_PATIENCE {
                    Step::Wait(Some(since + UNRESERVED_PATIENCE))
                } else {
                    roll_back()
                }
            }
            _ => Step::Done,
        }
    }

    fn unless_taken(&self, wanted: Vec<Grant>, step: impl FnOnce(Vec<Grant>) -> Step) -> Step {
        let others = self.devices.claims.in_the_way(self.key, &wanted, self.catalog);
        match others.first() {
            None => step(wanted),
            Some(_) if others.iter().any(|other| other.standing == Standing::Open) => {
                Step::AwaitDevices(wanted)
            }
            Some(other) => {
                Step::Fail(format!("{} has taken a device that was chosen for it", other.reference))
            }
        }
    }

    /// For a claim that has the right devices.
    fn reserved(&self, claim: &TrackedClaim) -> Step {
        if !claim.is_reserved_for(&self.pod.object.metadata.uid) {
            return Step::Reserve;
        }
        let seen = claim.allocated_at.unwrap_or(self.now);
        let made =
            claim.object.status.allocation.as_ref().and_then(|allocation| allocation.made).unwrap_or(seen);
        let (bind_at, timeout) = (self.devices.rivals.bind_at(seen), made + BINDING_CONDITIONS_TIMEOUT);
        match allocation::readiness(&claim.object) {
            Readiness::Failed(condition) => {
                Step::Shun(format!("a device of its ResourceClaim {} reports {condition}", self.key))
            }
            Readiness::Waiting if self.now < timeout => Step::Wait(Some(timeout)),
            Readiness::Waiting => {
                Step::Shun(format!("the devices of its ResourceClaim {} were not ready in time", self.key))
            }
            Readiness::Ready if self.now < bind_at => Step::Wait(Some(bind_at)),
            Readiness::Ready => Step::Done,
        }
    }

    /// The claim for extended resources has to be made first, and named in the pod's status.
    fn for_extended(&self, claim: Option<&TrackedClaim>, wanted: Vec<Grant>) -> Step {
        let (object, purpose) = (&self.pod.object, Purpose::Devices(self.key.clone()));
        let name = Name::from(self.key.split_once('/').unwrap_or_default().1);
        let set_status = |status| {
            Step::Send(Write::status(
                self.pod.reference(),
                None,
                json!({ "extendedResourceClaimStatus": status }),
            ))
        };
        let Some(seat) = self.pod.seat.as_ref().filter(|_| self.pod.node().is_none()) else {
            return claim.map_or(Step::Done, |claim| self.step(claim, wanted));
        };
        let plan = ExtendedPlan::of(object, &seat.grants, self.catalog);
        let suits = |claim: &TrackedClaim| {
            let requests = claim.object.spec.devices.requests.iter().flat_map(|request| request.options());
            let asked =
                requests.flat_map(|(name, of)| std::iter::repeat_n(name, of.count.unwrap_or(1) as usize));
            plan.is_some() && asked.eq(wanted.iter().map(|grant| grant.request.clone()))
        };
        match (claim, &plan) {
            (Some(claim), _) if claim.object.metadata.deleted_by.is_some() => Step::Wait(None),
            (Some(claim), _) if !suits(claim) && claim.is_allocated() => {
                Step::Send(Write::deallocate(&claim.reference, claim.version()))
            }
            (Some(claim), _) if !suits(claim) => Step::Send(Write::delete(&claim.reference, purpose)),
            (Some(_), Some(plan)) if object.extended_claim.is_none() => set_status(plan.status(&name)),
            (Some(claim), _) => self.step(claim, wanted),
            (None, _) if object.extended_claim.is_some() => set_status(json!(null)),
            (None, Some(plan)) => {
                let claim =
                    Reference::new(Kind::DeviceClaim, &object.metadata.namespace, &name, &Name::default());
                Step::Send(Write::create(&claim, plan.claim(object, &name), purpose))
            }
            (None, None) => Step::Done,
        }
    }
}
