//! Gives each gang that new nodes would start one ProvisioningRequest, and follows that to its end.
//!
//! The requests are the only record, so a new leader carries on where the last one stopped.

use std::time::Duration;

use foldhash::HashMap;
use posse::{GangState, Name, NewNodes, Time};
use serde_json::{Value, json};

use super::scale_ups::{Verdict, describe};
use super::waits::{BEFORE_DETAIL, UNSCHEDULABLE};
use super::{View, Wait};
use crate::bridge::agenda::Agenda;
use crate::objects::provisioning::{FOR_GANG, MADE_BY, ProvisioningRequest};
use crate::objects::{Kind, Reference};
use crate::translate::digest;
use crate::translate::node::HOSTNAME;
use crate::world::World;
use crate::writes::{Purpose, Write, object_reference};

/// A write that has not shown is sent again after so long.
const REPEAT_AFTER: Duration = Duration::from_secs(30);
/// A request that has failed stays for so long, and only then is another made.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_mins(5);
/// A pod of a request takes this port of its node, so that each needs a node of its own. It never runs.
const OWN_NODE_PORT: u16 = 65_533;

#[derive(Default)]
pub(super) struct Provisioning {
    /// When each gang's request was last made (true) or deleted (false).
    sent: HashMap<(Name, bool), Time>,
    /// The stage of each request that has had its event, by its UID.
    announced: HashMap<Name, Name>,
}

impl Provisioning {
    pub(super) fn follow(
        &mut self,
        view: &View<'_>,
        verdicts: &HashMap<Name, Verdict>,
        waits: &mut HashMap<Name, Wait>,
        agenda: &mut Agenda,
    ) {
        let class = view.setup.settings().kubernetes.provisioning_class.as_ref();
        let requests = view
            .world
            .provisioning
            .values()
            .filter_map(|of| Some((of.gang(&view.world.scheduler_names)?, of)));
        let requests: HashMap<&Name, &ProvisioningRequest> = requests.collect();
        self.sent.retain(|(gang, is_made), time| {
            agenda.now < *time + REPEAT_AFTER && *is_made != requests.contains_key(gang)
        });
        self.announced.retain(|uid, _| requests.values().any(|request| request.metadata.uid == *uid));
        for (gang, request) in &requests {
            self.announce(view, gang, request, agenda);
            let is_over = class.is_none() || is_over(view, gang, request, verdicts.get(*gang), agenda.now);
            if is_over && self.is_due(gang, false, agenda.now) {
                let (meta, urgent) = (&request.metadata, &mut agenda.outbox.urgent);
                let templates = (0..request.spec.pod_sets.len()).map(|at| format!("{}-{at}", meta.name));
                urgent.extend(templates.map(|name| Write::delete_template(&meta.namespace, &name)));
                urgent.push_back(Write::delete(
                    &Reference::to(Kind::ProvisioningRequest, meta),
                    Purpose::CleanUp,
                ));
            }
        }
        let Some(class) = class else { return };
        for (gang, wait) in waits.iter_mut().filter(|(_, wait)| wait.is_for_minimum) {
            // An autoscaler's ordinary way serves a single pod well.
            let told = view
                .gangs
                .all
                .get(gang)
                .and_then(|group| group.told.as_ref())
                .filter(|told| told.minimum.pods > 1);
            let Some(home) = told.and_then(|told| told.home.as_deref()) else { continue };
            let request = requests.get(gang);
            let name = request
                .map_or_else(|| format!("posse-{:016x}", digest(gang)).into(), |of| of.metadata.name.clone());
            match (request, verdicts.get(gang)) {
                (Some(request), _) => {
                    let stage = request.stage().map_or("under way", |stage| stage.r#type.as_str());
                    wait.message += &format!("{BEFORE_DETAIL}ProvisioningRequest {name}: {stage}");
                }
                (None, Some(Verdict::Nodes(nodes)))
                    if !nodes.is_empty() && self.is_due(gang, true, agenda.now) =>
                {
                    let order = Order { gang, name: &name, home, class, world: view.world };
                    agenda.outbox.urgent.push_back(order.write(nodes));
                    let message =
                        format!("{gang} would start {}: ProvisioningRequest {name}", describe(nodes));
                    agenda.note(home.clone(), "Provisioning", message);
                }
                (None, _) => {}
            }
            // The autoscaler passes over the consumers of a request, so there has to be one.
            let is_requested = request.is_some() || matches!(verdicts.get(gang), Some(Verdict::Nodes(_)));
            wait.provisioning = (is_requested && wait.reason == UNSCHEDULABLE).then(|| (name, class.clone()));
        }
    }

    fn is_due(&mut self, gang: &Name, is_made: bool, now: Time) -> bool {
        let key = (gang.clone(), is_made);
        !self.sent.contains_key(&key) && self.sent.insert(key, now).is_none()
    }

    fn announce(&mut self, view: &View<'_>, gang: &Name, request: &ProvisioningRequest, agenda: &mut Agenda) {
        let told = view.gangs.all.get(gang).and_then(|group| group.told.as_ref());
        let Some((stage, home)) = request.stage().zip(told.and_then(|told| told.home.as_deref())) else {
            return;
        };
        if self.announced.insert(request.metadata.uid.clone(), stage.r#type.clone()).as_ref()
            != Some(&stage.r#type)
        {
            let message = format!(
                "ProvisioningRequest {} of {gang}: {} {}",
                request.metadata.name, stage.r#type, stage.message
            );
            match stage.r#type.as_str() {
                "Provisioned" => agenda.note(home.clone(), "Provisioned", message),
                _ => agenda.warn(home.clone(), "ProvisioningFailed", message),
            }
        }
    }
}

fn is_over(
    view: &View<'_>,
    gang: &Name,
    request: &ProvisioningRequest,
    verdict: Option<&Verdict>,
    now: Time,
) -> bool {
    let waits = view.posse.status(gang).is_ok_and(|status| {
        matches!(status.state, GangState::Pending | GangState::Admitted) || status.repair_by.is_some()
    });
    match request.stage() {
        _ if !waits => true,
        Some(stage) if stage.r#type == "Failed" => {
            stage.since.is_none_or(|since| since + PAUSE_AFTER_FAILURE <= now)
        }
        Some(stage) if stage.r#type != "Provisioned" => true,
        // Nodes that have come and are not ready yet can make it look hopeless.
        _ => verdict == Some(&Verdict::Unconcerned),
    }
}

/// A request that is to be made.
struct Order<'a> {
    gang: &'a Name,
    name: &'a Name,
    home: &'a Reference,
    class: &'a Name,
    world: &'a World,
}

impl Order<'_> {
    /// The PodTemplates, and then the request that names them.
    fn write(&self, nodes: &[NewNodes]) -> Write {
        let (namespace, purpose) = (&self.home.namespace, Purpose::Provision(self.home.clone()));
        let template_name = |at: usize| format!("{}-{at}", self.name);
        let sets = nodes
            .iter()
            .enumerate()
            .map(|(at, of)| json!({ "podTemplateRef": { "name": template_name(at) }, "count": of.count }));
        let body = json!({
            "apiVersion": "autoscaling.x-k8s.io/v1",
            "kind": "ProvisioningRequest",
            "metadata": self.metadata(self.name),
            "spec": { "provisioningClassName": self.class, "podSets": sets.collect::<Vec<_>>() },
        });
        let request = Reference::new(Kind::ProvisioningRequest, namespace, self.name, &Name::default());
        nodes.iter().enumerate().fold(Write::create(&request, body, purpose.clone()), |later, (at, nodes)| {
            let name = template_name(at);
            let body = json!({ "apiVersion": "v1", "kind": "PodTemplate", "metadata": self.metadata(&name), "template": { "spec": self.pod(nodes) } });
            Write::put_template(namespace, &name, body, purpose.clone()).then(later)
        })
    }

    /// With an owner, it goes with its gang even if posse has been removed.
    fn metadata(&self, name: &str) -> Value {
        let mut owner = object_reference(self.home);
        owner.as_object_mut().map(|owner| owner.remove("namespace"));
        let annotations = json!({ FOR_GANG: self.gang, MADE_BY: self.world.scheduler_names.first() });
        json!({ "name": name, "annotations": annotations, "ownerReferences": [owner] })
    }

    /// A pod that only a new node of the template can take. The room on the others is in the count already.
    fn pod(&self, nodes: &NewNodes) -> Value {
        let is_alike = |node: &&crate::objects::Node| {
            nodes.labels.iter().all(|(key, value)| node.metadata.labels.get(key) == Some(value))
        };
        let mut existing: Vec<&Name> = self
            .world
            .nodes
            .values()
            .filter(is_alike)
            .filter_map(|node| node.metadata.labels.get(HOSTNAME))
            .collect();
        existing.sort_unstable();
        let load = nodes.load.iter().filter(|(resource, _)| *resource != "pods");
        let load: serde_json::Map<_, _> = load
            .map(|(resource, amount)| (resource.to_string(), json!(format!("{}m", amount.thousandths()))))
            .collect();
        let port = json!({ "containerPort": OWN_NODE_PORT, "hostPort": OWN_NODE_PORT });
        let container = json!({ "name": "gang", "image": "none", "resources": { "requests": load, "limits": load }, "ports": [port] });
        let mut pod = json!({ "containers": [container], "nodeSelector": nodes.labels, "tolerations": [{ "operator": "Exists" }] });
        if !existing.is_empty() {
            let term =
                json!({ "matchExpressions": [{ "key": HOSTNAME, "operator": "NotIn", "values": existing }] });
            pod["affinity"] = json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term] } } });
        }
        pod
    }
}
