//! Turns grants into a claim's `status.allocation`, and back.

use std::collections::BTreeMap;

use posse::{Grant, Name, Time};
use serde_json::{Map, Value, json};

use super::Catalog;
use super::pool::{Entry, Reach};
use super::requests::MAX_DEVICES_PER_CLAIM;
use crate::objects::devices::{AllocatedDevice, DeviceClaim, RequestOption};
use crate::objects::timestamp;

/// How far the drivers are with the devices that have binding conditions.
pub(crate) enum Readiness {
    Ready,
    Waiting,
    /// This failure condition is true.
    Failed(Name),
}

/// The driver, the pool and the device of a grant.
pub(crate) fn address(grant: &Grant) -> [&str; 3] {
    let (driver, rest) = grant.device.split_once('/').unwrap_or_default();
    let (pool, device) = rest.rsplit_once('/').unwrap_or_default();
    [driver, pool, device]
}

pub(crate) fn renamed(grant: &Grant, request: &str) -> Grant {
    let mut grant = grant.clone();
    grant.request = request.into();
    grant
}

/// What a claim has been allocated, under the names of its requests.
pub(crate) fn grants_of(claim: &DeviceClaim) -> Vec<Grant> {
    let grant = |result: &AllocatedDevice| {
        let mut grant =
            Grant::new(&result.request, format!("{}/{}/{}", result.driver, result.pool, result.device));
        grant.admin_access = result.admin_access;
        grant.capacities = result.consumed_capacity.iter().map(|(name, size)| (name.clone(), size)).collect();
        grant
    };
    claim.status.allocation.iter().flat_map(|allocation| &allocation.devices.results).map(grant).collect()
}

/// Whether two lists give the same devices to the same requests.
pub(crate) fn are_equal(one: &[Grant], other: &[Grant]) -> bool {
    let has = |list: &[Grant], grant: &Grant| {
        list.iter().any(|own| (&own.request, &own.device) == (&grant.request, &grant.device))
    };
    one.len() == other.len() && one.iter().all(|grant| has(other, grant))
}

pub(crate) fn readiness(claim: &DeviceClaim) -> Readiness {
    let mut readiness = Readiness::Ready;
    for result in claim.status.allocation.iter().flat_map(|allocation| &allocation.devices.results) {
        let statuses = claim.status.devices.iter().filter(|status| {
            (&status.driver, &status.pool, &status.device, &status.share)
                == (&result.driver, &result.pool, &result.device, &result.share)
        });
        let conditions = statuses.flat_map(|status| &status.conditions);
        let is_true = |name: &&Name| conditions.clone().any(|of| of.r#type == **name && of.status == "True");
        if let Some(failure) = result.binding_failure_conditions.iter().find(is_true) {
            return Readiness::Failed(failure.clone());
        }
        if !result.binding_conditions.iter().all(|name| is_true(&name)) {
            readiness = Readiness::Waiting;
        }
    }
    readiness
}

/// The allocation that gives a claim these grants on a node. The error says why they are no answer to it.
pub(crate) fn written(
    claim: &DeviceClaim,
    grants: &[Grant],
    node: &str,
    catalog: &Catalog,
    now: Time,
) -> Result<Value, String> {
    if grants.len() > MAX_DEVICES_PER_CLAIM {
        return Err(format!("a claim cannot have the {} devices that match on {node}", grants.len()));
    }
    let (mut results, mut entries, mut chosen) = (Vec::new(), Vec::new(), Vec::new());
    for request in &claim.spec.devices.requests {
        let is_chosen = |(name, _): &(Name, _)| grants.iter().any(|grant| grant.request == *name);
        let (name, option) = request
            .options()
            .find(is_chosen)
            .ok_or_else(|| format!("no device is left for {}", request.name))?;
        for grant in grants.iter().filter(|grant| grant.request == name) {
            let entry =
                catalog.find(&grant.device).ok_or_else(|| format!("the device {} has gone", grant.device))?;
            results.push(result(grant, option, entry));
            entries.push(entry);
        }
        chosen.push((&request.name, name, option));
    }
    let mut allocation =
        json!({ "devices": { "results": results, "config": config(claim, &chosen, catalog) } });
    if let Some(selector) = node_selector(&entries, node) {
        allocation["nodeSelector"] = json!({ "nodeSelectorTerms": [selector] });
    }
    if entries.iter().any(|entry| !entry.written().binding_conditions.is_empty()) {
        allocation["allocationTimestamp"] = json!(timestamp(now));
    }
    Ok(allocation)
}

fn result(grant: &Grant, option: &RequestOption, entry: &Entry) -> Value {
    let ([driver, pool, device], written) = (address(grant), entry.written());
    let mut result = json!({ "request": grant.request, "driver": driver, "pool": pool, "device": device });
    if grant.admin_access {
        result["adminAccess"] = json!(true);
    }
    if !option.tolerations.is_empty() {
        result["tolerations"] = json!(option.tolerations);
    }
    if written.allow_multiple_allocations {
        (result["shareID"], result["consumedCapacity"]) =
            (json!(uuid::Uuid::new_v4().to_string()), json!(grant.capacities));
    }
    if !written.binding_conditions.is_empty() {
        result["bindingConditions"] = json!(written.binding_conditions);
        result["bindingFailureConditions"] = json!(written.binding_failure_conditions);
    }
    result
}

/// That of each class that is used, and then the claim's own, less what is only for alternatives that were not chosen.
///
/// `chosen` has each request's name, that of its chosen option, and that option.
fn config(claim: &DeviceClaim, chosen: &[(&Name, Name, &RequestOption)], catalog: &Catalog) -> Vec<Value> {
    let mut by_class: BTreeMap<&Name, Vec<&Name>> = BTreeMap::new();
    chosen
        .iter()
        .for_each(|(_, name, option)| by_class.entry(&option.device_class_name).or_default().push(name));
    let of_classes = by_class.iter().flat_map(|(class, requests)| {
        let entries = catalog.classes.get(*class).into_iter().flat_map(|class| &class.spec.config);
        entries
            .map(move |entry| json!({ "source": "FromClass", "requests": requests, "opaque": entry.opaque }))
    });
    let is_used = |name: &Name| chosen.iter().any(|(request, option, _)| *request == name || option == name);
    let own = claim
        .spec
        .devices
        .config
        .iter()
        .filter(|of| of.requests.is_empty() || of.requests.iter().any(is_used));
    let own =
        own.map(|entry| json!({ "source": "FromClaim", "requests": entry.requests, "opaque": entry.opaque }));
    of_classes.chain(own).collect()
}

/// One term that only the nodes meet which reach all these devices. `None` if every node does.
fn node_selector(entries: &[&Entry], node: &str) -> Option<Value> {
    let mut term = Map::new();
    for entry in entries {
        match entry.reach() {
            Reach::Everywhere if !entry.written().binds_to_node => {}
            Reach::Nodes(nodes) if !entry.written().binds_to_node => {
                for field in ["matchExpressions", "matchFields"] {
                    for test in nodes.written["nodeSelectorTerms"][0][field].as_array().into_iter().flatten()
                    {
                        let tests = term.entry(field).or_insert(json!([])).as_array_mut()?;
                        tests.extend((!tests.contains(test)).then(|| test.clone()));
                    }
                }
            }
            _ => {
                return Some(
                    json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [node] }] }),
                );
            }
        }
    }
    (!term.is_empty()).then(|| term.into())
}
