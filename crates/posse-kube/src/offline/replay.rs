//! What would be bound, evicted and left waiting.

use std::fmt;

use posse::{Grant, Name};
use serde::Serialize;

use super::{Session, line};
use crate::bridge::Wait;

/// The text form lists so many gangs or pods under each heading.
const MAX_ROWS: usize = 50;
const MAX_NODES_LISTED: usize = 6;

/// What the scheduler would do with a dump. It displays as text, and serializes as in the docs.
#[derive(Clone, Debug, Serialize)]
pub struct Replay {
    bound: Vec<Bound>,
    evicted: Vec<Evicted>,
    waiting: Vec<Waiting>,
    warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
struct Bound {
    pod: Name,
    gang: Name,
    node: Name,
    devices: Vec<Allocated>,
}

/// A device for one of a pod's ResourceClaims.
#[derive(Clone, Debug, Serialize)]
struct Allocated {
    claim: Name,
    request: Name,
    driver: Name,
    pool: Name,
    device: Name,
}

impl Allocated {
    fn of((claim, grant): (Name, Grant)) -> Self {
        let [driver, pool, device] = crate::dra::allocation::address(&grant).map(Name::from);
        Self { claim, request: grant.request, driver, pool, device }
    }
}

#[derive(Clone, Debug, Serialize)]
struct Evicted {
    pod: Name,
    node: Name,
    r#for: Option<Name>,
}

#[derive(Clone, Debug, Serialize)]
struct Waiting {
    pod: Name,
    gang: Name,
    reason: String,
}

impl Replay {
    pub(super) async fn of(mut session: Session) -> posse::Result<Self> {
        session.play().await?;
        let pending = session.bridge.pods().iter().filter(|(_, pod)| pod.is_pending());
        let mut pending: Vec<(Name, Name)> =
            pending.filter_map(|(key, pod)| Some((pod.gang.clone()?, key.clone()))).collect();
        pending.sort_unstable();
        let mut gangs: Vec<Name> = pending.iter().map(|(gang, _)| gang.clone()).collect();
        gangs.dedup();
        let waits = session.bridge.waits(&gangs).await?;
        let (mut bound, mut waiting) = (Vec::new(), Vec::new());
        for (gang, pod) in pending {
            let tracked = &session.bridge.pods()[&pod];
            if let Some(seat) = &tracked.seat {
                let devices = session.bridge.devices_of(tracked).into_iter().map(Allocated::of).collect();
                bound.push(Bound { pod, gang, node: seat.node.clone(), devices });
            } else {
                let reason =
                    Wait::of_pod(tracked, waits.get(&gang)).map(|wait| wait.message).unwrap_or_default();
                waiting.push(Waiting { pod, gang, reason });
            }
        }
        let evicted = std::mem::take(&mut session.evicted).into_iter();
        let evicted = evicted.map(|(pod, node, taker)| Evicted { pod, node, r#for: taker }).collect();
        Ok(Self { bound, evicted, waiting, warnings: session.close().await? })
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bound, evicted, waiting, warnings } = self;
        writeln!(
            f,
            "Pods: {} would be bound, {} evicted and {} left waiting.",
            bound.len(),
            evicted.len(),
            waiting.len()
        )?;
        let placed = bound.chunk_by(|a, b| a.gang == b.gang).map(|pods| {
            let mut nodes: Vec<&str> = pods.iter().map(|pod| pod.node.as_str()).collect();
            nodes.sort_unstable();
            nodes.dedup();
            let devices: Vec<&Name> = pods.iter().flat_map(|pod| &pod.devices).map(|of| &of.device).collect();
            let with =
                if devices.is_empty() { String::new() } else { format!(", with {}", some_of(&devices)) };
            format!("{}: {} on {}{with}", pods[0].gang, count(pods.len()), some_of(&nodes))
        });
        section(f, "Bound", placed.collect())?;
        let victim = |of: &Evicted| {
            format!("{} on {}, for {}", of.pod, of.node, of.r#for.as_deref().unwrap_or("nobody"))
        };
        section(f, "Evicted", evicted.iter().map(victim).collect())?;
        let alike = waiting.chunk_by(|a, b| (&a.gang, &a.reason) == (&b.gang, &b.reason));
        section(
            f,
            "Waiting",
            alike
                .map(|pods| format!("{}, {}: {}", pods[0].gang, count(pods.len()), pods[0].reason))
                .collect(),
        )?;
        section(f, "Warnings", warnings.clone())
    }
}

fn count(pods: usize) -> String {
    format!("{pods} pod{}", if pods == 1 { "" } else { "s" })
}

pub(super) fn some_of(names: &[impl AsRef<str>]) -> String {
    let listed: Vec<&str> = names.iter().take(MAX_NODES_LISTED).map(AsRef::as_ref).collect();
    let more = (names.len() > listed.len()).then(|| format!(" and {} more", names.len() - listed.len()));
    listed.join(", ") + &more.unwrap_or_default()
}

pub(super) fn section(f: &mut fmt::Formatter<'_>, heading: &str, rows: Vec<String>) -> fmt::Result {
    if !rows.is_empty() {
        writeln!(f, "\n{heading}")?;
    }
    rows.iter().take(MAX_ROWS).try_for_each(|row| line(f, format_args!("  {row}")))?;
    if rows.len() > MAX_ROWS {
        writeln!(f, "  and {} more; --output json has them all", rows.len() - MAX_ROWS)?;
    }
    Ok(())
}
