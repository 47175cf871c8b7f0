//! Which nodes could take one pod, and what would become of it.

use std::fmt;

use posse::{DomainRoom, Invalid, Name, Obstacle};
use serde::Serialize;

use super::replay::{section, some_of};
use super::{Session, line};
use crate::Error;
use crate::bridge::Wait;

/// What the scheduler makes of one pod of a dump. It displays as text, and serializes as in the docs.
#[derive(Clone, Debug, Serialize)]
pub struct PodExplanation {
    pod: Name,
    gang: Name,
    state: State,
    node: Option<Name>,
    reason: Option<String>,
    feasible: Vec<Name>,
    obstacles: Vec<Obstacle>,
    victims: Vec<Name>,
    level: Option<Name>,
    domains: Vec<DomainRoom>,
    warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    Bound,
    Placed,
    Waiting,
    Evicted,
    Ended,
}

impl PodExplanation {
    /// The sorted names of the nodes that could take the pod now, were it alone.
    pub fn feasible(&self) -> &[Name] {
        &self.feasible
    }

    pub(super) async fn of(mut session: Session, key: &Name) -> Result<Self, Error> {
        let pods = session.bridge.pods();
        let pod = pods.get(key).ok_or_else(|| {
            let mut keys: Vec<&Name> = pods.keys().collect();
            keys.sort_unstable();
            Invalid::unknown("pod", key, keys)
        })?;
        let (gang, posse) = (pod.gang.clone().unwrap_or_default(), session.bridge.posse()?);
        let (mut feasible, mut obstacles) = (Vec::new(), Vec::<Obstacle>::new());
        if let Some(alone) = session.bridge.alone(pod) {
            for role in posse.dry_run(alone).await?.domains.into_iter().flat_map(|domain| domain.roles) {
                feasible.extend(role.fitting);
                role.obstacles.into_iter().for_each(|obstacle| add(&mut obstacles, obstacle));
            }
        }
        feasible.sort_unstable();
        obstacles.sort_by_key(|obstacle| std::cmp::Reverse(obstacle.nodes));
        let (level, domains) =
            posse.explain_without_forecast(&gang).await.map(|of| (of.level, of.domains)).unwrap_or_default();

        session.play().await?;
        let waits = session.bridge.waits(std::slice::from_ref(&gang)).await?;
        let pod = session.bridge.pods().get(key);
        let (state, node) = match pod {
            None => {
                (State::Evicted, session.evicted.iter().find(|(pod, ..)| pod == key).map(|(_, node, _)| node))
            }
            Some(pod) if !pod.is_intact() => (State::Ended, pod.node()),
            Some(pod) if pod.node().is_some() => (State::Bound, pod.node()),
            Some(pod) => {
                pod.seat.as_ref().map_or((State::Waiting, None), |seat| (State::Placed, Some(&seat.node)))
            }
        };
        let reason = pod.and_then(|pod| Wait::of_pod(pod, waits.get(&gang))).map(|wait| wait.message);
        let victims = session.evicted.iter().filter(|(.., taker)| taker.as_ref() == Some(&gang));
        let (pod, node, victims) =
            (key.clone(), node.cloned(), victims.map(|(pod, ..)| pod.clone()).collect());
        let warnings = session.close().await?;
        Ok(Self { pod, gang, state, node, reason, feasible, obstacles, victims, level, domains, warnings })
    }
}

/// Nodes that have room for the pod and only lack it for more such pods are in nobody's way.
fn add(obstacles: &mut Vec<Obstacle>, new: Obstacle) {
    match obstacles.iter_mut().find(|known| (&known.plugin, &known.cause) == (&new.plugin, &new.cause)) {
        Some(known) => known.nodes += new.nodes,
        None => obstacles.extend(Some(new).filter(|new| new.cause.code() != "limited by")),
    }
}

impl fmt::Display for PodExplanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { pod, gang, feasible, .. }, node) = (self, self.node.as_deref().unwrap_or_default());
        match self.state {
            State::Bound => line(f, format_args!("{pod} is bound to {node}.")),
            State::Placed => line(f, format_args!("{pod} would be bound to {node}.")),
            State::Waiting => {
                line(f, format_args!("{pod} would wait: {}", self.reason.as_deref().unwrap_or_default()))
            }
            State::Evicted => line(f, format_args!("{pod} would be evicted from {node}.")),
            State::Ended => line(f, format_args!("{pod} has ended or is being deleted.")),
        }?;
        let which =
            if self.node.is_some() && self.state != State::Placed { "one more such pod" } else { "it alone" };
        match feasible.len() {
            0 => writeln!(f, "No node could take {which} now.")?,
            _ => line(f, format_args!("Nodes that could take {which} now: {}.", some_of(feasible)))?,
        }
        section(
            f,
            "What keeps it off the other nodes",
            self.obstacles.iter().map(ToString::to_string).collect(),
        )?;
        section(f, "Evicted for its gang", self.victims.iter().map(ToString::to_string).collect())?;
        let rows = self.domains.iter().flat_map(|domain| {
            let name =
                domain.name.as_deref().unwrap_or(if self.level.is_some() { "(none)" } else { "(all)" });
            domain.roles.iter().map(move |role| {
                let obstacles: Vec<String> = role.obstacles.iter().map(ToString::to_string).collect();
                let colon = if obstacles.is_empty() { "" } else { ": " };
                format!(
                    "{name} holds {} of {} {}{colon}{}",
                    role.room,
                    role.needed,
                    role.role,
                    some_of(&obstacles)
                )
            })
        });
        section(f, &posse_input::printable(&format!("Room for {gang}"), 400), rows.collect())?;
        section(f, "Warnings", self.warnings.clone())
    }
}
