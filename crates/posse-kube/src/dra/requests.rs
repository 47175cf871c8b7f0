//! A claim's requests and constraints, as posse's requests and rules.

use std::collections::BTreeSet;

use posse::{DeviceRequest, DeviceRule, Grant, Name, Needs, Requirement};

use super::Catalog;
use super::pool::DeviceKind;
use super::selectors::{MAX_QUESTIONS, Question, class_key, selector_key};
use crate::objects::devices::{Constraint, DeviceClaim, RequestOption};

/// The API server takes no allocation of more.
pub(crate) const MAX_DEVICES_PER_CLAIM: usize = 32;

/// What a pod's claims add to its needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct DeviceWishes {
    pub(crate) requests: Vec<DeviceRequest>,
    pub(crate) rules: Vec<DeviceRule>,
    /// What a node has to meet, to reach the devices that its claims have already.
    pub(crate) confinement: Vec<Requirement>,
    /// Claims that its gang shares, each with a label that the nodes of all their pods have to agree on.
    pub(crate) shared: Vec<(Name, Name)>,
    /// The resources of its containers that are not to be asked for by amount.
    pub(crate) replaced: Vec<Name>,
}

/// All that a pod has to do with devices.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PodDevices {
    pub(crate) wishes: DeviceWishes,
    /// For a pod on a node: the devices that it holds for its claims.
    pub(crate) grants: Option<Vec<Grant>>,
    /// Why no node may be chosen for it yet.
    pub(crate) hold: Option<String>,
    /// Whether it is the bearer of a claim that other pods use too.
    pub(crate) bears_shared_claim: bool,
}

impl DeviceWishes {
    pub(crate) fn add_to(&self, mut needs: Needs) -> Needs {
        needs = self.requests.iter().cloned().fold(needs, Needs::device);
        needs = self.rules.iter().cloned().fold(needs, Needs::device_rule);
        needs = self.confinement.iter().cloned().fold(needs, Needs::require);
        self.shared.iter().fold(needs, |needs, (claim, label)| {
            let tag = format!("resourceclaim/{claim}");
            needs.tag(&tag).near(&tag, label)
        })
    }

    /// Adds a claim's requests, whose names then begin with `prefix/`. The error says why it cannot be allocated.
    pub(crate) fn add_claim(
        &mut self,
        prefix: &str,
        claim: &DeviceClaim,
        catalog: &Catalog,
    ) -> Result<(), String> {
        let (devices, mut fault) = (&claim.spec.devices, None);
        for request in &devices.requests {
            let options = request.options().map(|(name, option)| {
                fault = fault.take().or_else(|| catalog.fault_of(option));
                catalog.request(&format!("{prefix}/{name}"), option)
            });
            match options.reduce(DeviceRequest::or_else) {
                Some(request) => self.requests.push(request),
                None => {
                    fault = Some(format!(
                        "has a request {} with neither `exactly` nor `firstAvailable`",
                        request.name
                    ))
                }
            }
        }
        for constraint in &devices.constraints {
            let options = devices
                .requests
                .iter()
                .flat_map(|request| request.options().map(|(name, _)| (&request.name, name)));
            let covered = options.filter(|(request, option)| covers(constraint, request, option));
            let covered: Vec<String> = covered.map(|(_, option)| format!("{prefix}/{option}")).collect();
            let same = constraint.match_attribute.as_ref().map(DeviceRule::same);
            match same.or(constraint.distinct_attribute.as_ref().map(DeviceRule::distinct)) {
                Some(rule) => self.rules.extend((!covered.is_empty()).then(|| rule.among(covered))),
                None => fault = Some("has a constraint of a kind that posse does not know".to_owned()),
            }
        }
        let fewest = |request: &crate::objects::devices::ClaimRequest| {
            request.options().map(|(_, option)| option.count.unwrap_or(1) as usize).min().unwrap_or(0)
        };
        if devices.requests.iter().map(fewest).sum::<usize>() > MAX_DEVICES_PER_CLAIM {
            fault =
                Some(format!("asks for more than the {MAX_DEVICES_PER_CLAIM} devices that a claim can have"));
        }
        if !Question::all_of(claim).all(|question| catalog.questions.answered.contains_key(&question)) {
            fault = Some(format!(
                "waits, since other claims have {MAX_QUESTIONS} different selectors and constraints"
            ));
        }
        fault.map_or(Ok(()), Err)
    }
}

fn covers(constraint: &Constraint, request: &Name, option: &Name) -> bool {
    constraint.requests.is_empty() || constraint.requests.iter().any(|name| name == request || name == option)
}

/// The attributes that a device needs for an option, in the order in which they are tested.
fn keys(option: &RequestOption) -> Vec<Name> {
    let selectors = option.selectors.iter().map(|selector| selector_key(&selector.cel.expression));
    [class_key(&option.device_class_name)].into_iter().chain(selectors).collect()
}

impl Catalog {
    /// Nodes that agree on these labels agree on whether they reach any device that a claim could get.
    pub(crate) fn reach_labels(&self, claim: &DeviceClaim) -> BTreeSet<Name> {
        let options = claim.spec.devices.requests.iter().flat_map(|request| request.options());
        let kinds = options.flat_map(|(_, option)| self.kinds_for(&keys(option)));
        kinds.flat_map(|kind| kind.reach_labels.iter().cloned()).collect()
    }

    pub(super) fn kinds_for(&self, keys: &[Name]) -> Vec<&DeviceKind> {
        let kinds = self.kinds.keys().map(|kind| &**kind);
        kinds.filter(|kind| keys.iter().all(|key| kind.accepted.contains(key))).collect()
    }

    /// While its pod waits, it counts as the least that any device which it accepts does.
    pub(super) fn request(&self, name: &str, option: &RequestOption) -> DeviceRequest {
        let keys = keys(option);
        let kinds = self.kinds_for(&keys);
        let resource = kinds.first().map(|first| &first.resource);
        let mut request =
            match resource.filter(|resource| kinds.iter().all(|kind| kind.resource == **resource)) {
                Some(resource) => DeviceRequest::new(resource)
                    .named(name)
                    .amount(kinds.iter().map(|kind| kind.least).min().unwrap_or_default()),
                None => DeviceRequest::any(name),
            };
        request = match option.allocation_mode.as_str() {
            "All" => request.all(),
            _ => request.count(option.count.unwrap_or(1).max(1)),
        };
        request = keys.into_iter().map(Requirement::exists).fold(request, DeviceRequest::require);
        request = option
            .capacity
            .requests
            .iter()
            .fold(request, |request, (name, size)| request.capacity(name, size));
        // A toleration of every key is spelt out, so that it does not cover the taints of posse's own.
        let taint_keys: BTreeSet<&Name> = kinds.iter().flat_map(|kind| &kind.taint_keys).collect();
        for toleration in &option.tolerations {
            let tolerated =
                taint_keys.iter().filter(|key| toleration.key.is_empty() || toleration.key == ***key);
            let spelt = tolerated.filter_map(|key| toleration.spelt(key).ok());
            // One for an effect that posse does not know covers no taint that matters.
            let known = spelt.filter_map(|text| posse::Toleration::try_from(text.as_str()).ok());
            request = known.fold(request, DeviceRequest::tolerate);
        }
        request.admin_access(option.admin_access)
    }

    /// As in kube-scheduler, a selector that fails on a device which it gets to see stops its pod.
    fn fault_of(&self, option: &RequestOption) -> Option<String> {
        let class = &option.device_class_name;
        if !self.classes.contains_key(class) {
            return Some(format!("names the DeviceClass {class}, which does not exist"));
        }
        if !["", "All", "ExactCount"].contains(&option.allocation_mode.as_str()) {
            return Some(format!(
                "has the allocation mode {}, which posse does not know",
                option.allocation_mode
            ));
        }
        let keys = keys(option);
        let failures = self.kinds.keys().filter_map(|kind| {
            kind.failed.get_key_value(keys.iter().find(|key| !kind.accepted.contains(*key))?)
        });
        failures
            .min()
            .map(|(key, cause)| format!("has a selector that fails on some devices ({cause}): {key}"))
    }
}
