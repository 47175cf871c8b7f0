//! Amounts of resources, and what a pod's containers ask for together.

use std::collections::BTreeMap;

use posse::{Name, Port, Quantity};
use serde::{Deserialize, Deserializer};

use super::nullable;

/// By resource name. Unlike in posse's requests, a 0 is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amounts(Vec<(Name, Quantity)>);

impl<'de> Deserialize<'de> for Amounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let amounts: BTreeMap<Name, Amount> = nullable(deserializer)?;
        Ok(Self(amounts.into_iter().map(|(name, amount)| (name, amount.0)).collect()))
    }
}

/// Network volumes state sizes such as `100Pi`, which count as posse's largest quantity.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Amount(pub(super) Quantity);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Quantity::deserialize(serde_json::Value::deserialize(deserializer)?) {
            Err(error) if error.to_string().contains("above the limit") => Ok(Self(Quantity::MAX)),
            read => read.map(Self).map_err(serde::de::Error::custom),
        }
    }
}

fn saturating(thousandths: i64) -> Quantity {
    Quantity::from_thousandths(thousandths).unwrap_or(Quantity::MAX)
}

impl Amounts {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Name, Quantity)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub(crate) fn get(&self, resource: &str) -> Quantity {
        self.iter().find(|(name, _)| *name == resource).map_or(Quantity::ZERO, |(_, amount)| amount)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.merge(other, |own, other| saturating(own.thousandths().saturating_add(other.thousandths())));
    }

    pub(crate) fn without(&self, resources: &[Name]) -> Self {
        Self(self.0.iter().filter(|(name, _)| !resources.contains(name)).cloned().collect())
    }

    pub(crate) fn raise_to(&mut self, other: &Self) {
        self.merge(other, Quantity::max);
    }

    /// kube-scheduler counts everything but CPU in whole units.
    pub(super) fn rounded(mut self) -> Self {
        for (_, amount) in self.0.iter_mut().filter(|(name, _)| name != "cpu") {
            *amount = saturating((amount.thousandths() + 999) / 1000 * 1000);
        }
        self.0.shrink_to_fit();
        self
    }

    fn merge(&mut self, other: &Self, combine: impl Fn(Quantity, Quantity) -> Quantity) {
        for (name, amount) in other.iter() {
            match self.0.binary_search_by(|(own, _)| own.cmp(name)) {
                Ok(at) => self.0[at].1 = combine(self.0[at].1, amount),
                Err(at) => self.0.insert(at, (name.clone(), amount)),
            }
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Requirements {
    requests: Amounts,
    limits: Amounts,
}

/// A container of a pod's spec or, with fewer fields, of its status.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    name: Name,
    resources: Requirements,
    allocated_resources: Amounts,
    restart_policy: Name,
    ports: Vec<ContainerPort>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    container_port: u16,
    host_port: u16,
    protocol: Option<Name>,
    #[serde(rename = "hostIP")]
    host_ip: Name,
}

/// What one container asks for of an extended resource, which is one with a `/` in its name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ContainerAsk {
    pub(crate) container: Name,
    pub(crate) resource: Name,
    pub(crate) count: usize,
    /// Whether it ends before the main containers start, so that it can use their devices.
    pub(crate) is_init: bool,
}

/// What decides a pod's requests and ports.
pub(super) struct Containers<'a> {
    pub(super) init: &'a [Container],
    pub(super) main: &'a [Container],
    pub(super) statuses: Vec<&'a Container>,
    /// Whether the kubelet has turned a resize down, so that only the statuses count.
    pub(super) is_resize_infeasible: bool,
}

impl Containers<'_> {
    /// The most that runs at any one time, with the overhead and one of `pods`.
    pub(super) fn requests(&self, of_pod: &Requirements, overhead: &Amounts) -> Amounts {
        let (mut running, mut peak) = (Amounts::default(), Amounts::default());
        for container in self.init {
            let mut meanwhile = running.clone();
            meanwhile.add(&self.requests_of(container));
            peak.raise_to(&meanwhile);
            if container.is_sidecar() {
                running = meanwhile;
            }
        }
        self.main.iter().for_each(|container| running.add(&self.requests_of(container)));
        peak.raise_to(&running);
        // As in the API server, a limit of the pod is its request where no container asks for that resource.
        peak.merge(&of_pod.limits, |asked, _| asked);
        peak.merge(&of_pod.requests, |_, stated| stated);
        peak.add(overhead);
        peak.merge(&Amounts(vec![("pods".into(), saturating(1000))]), |_, one| one);
        peak.0.retain(|(_, amount)| *amount > Quantity::ZERO);
        peak.rounded()
    }

    /// Those of the main containers come first.
    pub(super) fn extended(&self) -> Box<[ContainerAsk]> {
        let mut asks = Vec::new();
        let init = self.init.iter().map(|container| (container, !container.is_sidecar()));
        for (container, is_init) in self.main.iter().map(|container| (container, false)).chain(init) {
            let requests = self.requests_of(container).rounded();
            let extended =
                requests.iter().filter(|(name, amount)| name.contains('/') && *amount > Quantity::ZERO);
            asks.extend(extended.map(|(resource, amount)| ContainerAsk {
                container: container.name.clone(),
                resource: resource.clone(),
                count: (amount.thousandths() / 1000) as usize,
                is_init,
            }));
        }
        asks.into()
    }

    pub(super) fn ports(&self, has_host_network: bool) -> Vec<Port> {
        let lasting = self.init.iter().filter(|container| container.is_sidecar()).chain(self.main);
        let port = |port: &ContainerPort| {
            let number = if has_host_network { port.container_port } else { port.host_port };
            let taken = port.protocol.as_deref().into_iter().fold(Port::new(number), Port::protocol);
            (number > 0).then(|| port.host_ip.parse().into_iter().fold(taken, Port::address))
        };
        lasting.flat_map(|container| &container.ports).filter_map(port).collect()
    }

    /// During a resize a container holds the larger of what it has and what it is to have.
    fn requests_of(&self, container: &Container) -> Amounts {
        // The API server makes a limit the request where none is written.
        let mut requests = container.resources.limits.clone();
        requests.merge(&container.resources.requests, |_, written| written);
        if let Some(status) = self.statuses.iter().find(|status| status.name == container.name) {
            let mut held = status.resources.requests.clone();
            held.raise_to(&status.allocated_resources);
            requests
                .merge(&held, |asked, held| if self.is_resize_infeasible { held } else { asked.max(held) });
        }
        requests
    }
}

impl Container {
    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}
