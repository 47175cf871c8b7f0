use std::fmt::{self, Write};

use posse_input::printable;
use posse_model::forms::in_seconds;
use posse_model::{Cause, Name, Time};
use serde::Serialize;

use super::{Excess, LimitKind};

const MAX_REASON_BYTES: usize = 512;
const MAX_NAME_BYTES: usize = 48;

/// Why a gang waits. Its text form is at most 512 bytes, on a cluster of any size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "code", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// The nodes cannot hold it.
    NoRoom(Box<Shortfall>),
    /// No node is in a domain of the level that it requires.
    #[non_exhaustive]
    NoDomain {
        /// The level.
        level: Name,
    },
    /// Its running tasks are not in one domain of the level that it requires, so no task can join them.
    #[non_exhaustive]
    Scattered {
        /// The level.
        level: Name,
    },
    /// Too few of its tasks have arrived, or some of a subgroup's are missing.
    #[non_exhaustive]
    TooFewTasks {
        /// The role that is short, unless it is the gang as a whole.
        role: Option<Name>,
        /// How many more it needs.
        missing: u32,
    },
    /// Its tasks fall into more shapes and subgroup patterns than one search takes.
    #[non_exhaustive]
    TooVaried {
        /// How many a gang may have.
        limit: u32,
    },
    /// A limit of its queue, or of one above it, does not allow it.
    QueueLimit(Box<Excess>),
    /// Its host holds it.
    OnHold,
    /// Gangs that it comes after have yet to finish.
    #[non_exhaustive]
    After {
        /// The first of them by name.
        gang: Name,
        /// How many they are.
        gangs: u32,
    },
    /// It has failed quickly, and waits before its retry.
    #[non_exhaustive]
    BackingOff {
        /// Its quick failures in a row.
        failures: u32,
        /// When the wait ends.
        #[serde(with = "in_seconds")]
        until: Time,
    },
    /// An ordering plugin holds it back.
    #[non_exhaustive]
    Held {
        /// The plugin.
        plugin: Name,
        /// Why.
        cause: Cause,
    },
    /// It needs a plugin that panicked, returned an error or missed its deadline.
    #[non_exhaustive]
    PluginFailed {
        /// The plugin.
        plugin: Name,
        /// What happened.
        failure: String,
    },
    /// It needs an answer that a plugin has not given yet.
    #[non_exhaustive]
    AwaitingPlugin {
        /// The plugin.
        plugin: Name,
    },
    /// It has evicted others, and the host has yet to release them.
    #[non_exhaustive]
    AwaitingVictims {
        /// How many tasks.
        tasks: u32,
        /// When it stops waiting for them.
        #[serde(with = "in_seconds")]
        until: Time,
    },
    /// It has been promised room that tasks which drain still hold. They did not go for its sake.
    #[non_exhaustive]
    AwaitingRoom {
        /// How many tasks drain on the nodes that it was promised.
        tasks: u32,
        /// When it stops waiting for them.
        #[serde(with = "in_seconds")]
        until: Time,
    },
    /// Some of its own tasks still drain.
    #[non_exhaustive]
    Draining {
        /// How many.
        tasks: u32,
    },
    /// It fits, but would delay a gang that has waited longer than `reserve_after`.
    #[non_exhaustive]
    Reserved {
        /// That gang.
        gang: Name,
        /// When that gang should start, if estimates say so.
        #[serde(with = "in_seconds")]
        start: Option<Time>,
    },
    /// It fits, but the runtime is paused or `actions` lacks `allocate`.
    Paused,
    /// It fits, and its turn is coming.
    Queued,
}

impl Reason {
    /// Whether more nodes could let the gang start, so that an autoscaler should hear of it.
    ///
    /// They could if it lacks room, if the room is reserved, or if what it needs is used by others or guaranteed to
    /// them. They could not if a capability, a cluster resource or a plugin holds it back, or if even an empty domain
    /// is too small for it. This takes any kind of node to be for sale, and no domain to grow past the largest.
    /// [`ScaleUp`](super::ScaleUp) goes by node templates instead.
    pub fn would_more_nodes_help(&self) -> bool {
        match self {
            Self::NoRoom(shortfall) => !shortfall.is_capped && !shortfall.outgrows_domains(),
            Self::NoDomain { .. } | Self::Reserved { .. } => true,
            Self::QueueLimit(excess) => {
                matches!(excess.limit, LimitKind::Total | LimitKind::Guarantees)
                    && excess.count.is_none()
                    && !excess.is_capped
            }
            _ => false,
        }
    }
}

impl Shortfall {
    /// Whether there are nodes that suit the gang, and no domain has enough of them.
    pub fn outgrows_domains(&self) -> bool {
        self.is_never && self.nearest.is_some() && self.holds > 0 && !self.is_beside_own_tasks
    }
}

/// How far the best group is from holding a gang.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Shortfall {
    /// The level that the gang requires, and its nearest domain.
    pub nearest: Option<(Name, Name)>,
    /// The pool that the role is in, or that comes nearest to holding it.
    pub pool: Option<Name>,
    /// How many tasks that domain, or else that pool or the cluster, can hold.
    pub holds: u64,
    /// How many the gang needs.
    pub needed: u64,
    /// The role that lacks the most room.
    pub role: Name,
    /// The level that the role's subgroups must each stay within.
    pub subgroup_level: Option<Name>,
    /// How many nodes there are.
    pub nodes: u32,
    /// How many of them have room for a task of the role.
    pub fitting_nodes: u32,
    /// What is in the way, commonest first. A node counts once for each obstacle that it meets.
    pub obstacles: Vec<Obstacle>,
    /// Whether the nodes are counted with as many of the gang's other tasks on them as fit: each role has room
    /// alone, but not together.
    pub is_beside_own_tasks: bool,
    /// Whether the search was cut short, so that an arrangement may exist after all.
    pub gave_up: bool,
    /// Whether the gang would not fit even with every task gone, so that no wait would help. The other fields are then
    /// about that empty cluster.
    pub is_never: bool,
    /// Whether a limit that more nodes would not raise stops the gang too, such as a capability.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_capped: bool,
    /// The nearest name, if it asks for a resource that no node has had.
    pub hint: Option<String>,
}

/// One cause, and how many nodes it applies to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Obstacle {
    /// The plugin that refused the nodes. `None` for resources and cordons.
    pub plugin: Option<Name>,
    /// The cause.
    pub cause: Cause,
    /// How many nodes.
    pub nodes: u32,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.nodes, self.cause)?;
        self.plugin.iter().try_for_each(|plugin| write!(f, " ({})", short(plugin)))
    }
}

pub(super) fn short(name: &str) -> String {
    printable(name, MAX_NAME_BYTES)
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRoom(shortfall) => shortfall.fmt(f),
            Self::NoDomain { level } => write!(
                f,
                "it would never fit these nodes: none is in a domain of the level {}, which takes its label and those of all wider levels",
                short(level)
            ),
            Self::Scattered { level } => {
                write!(f, "its running tasks are not in one {} domain", short(level))
            }
            Self::TooFewTasks { role, missing } => {
                let of_role = role.as_ref().map(|role| format!(" of {}", short(role))).unwrap_or_default();
                write!(
                    f,
                    "waiting for {missing} more task{}{of_role} to arrive",
                    if *missing == 1 { "" } else { "s" }
                )
            }
            Self::TooVaried { limit } => {
                write!(f, "the search gave up: its tasks are of more than {limit} kinds")
            }
            Self::QueueLimit(excess) => excess.fmt(f),
            Self::OnHold => f.write_str("it is on hold"),
            Self::After { gang, gangs: 1 } => write!(f, "waiting for {} to finish", short(gang)),
            Self::After { gang, gangs } => {
                write!(f, "waiting for {} and {} more to finish", short(gang), gangs - 1)
            }
            Self::BackingOff { failures: 1, .. } => f.write_str("backing off after a quick failure"),
            Self::BackingOff { failures, .. } => {
                write!(f, "backing off after {failures} quick failures in a row")
            }
            Self::Held { plugin, cause } => write!(f, "held by {}: {cause}", short(plugin)),
            Self::PluginFailed { plugin, failure } => write!(f, "plugin {} {failure}", short(plugin)),
            Self::AwaitingPlugin { plugin } => write!(f, "waiting for plugin {} to answer", short(plugin)),
            Self::AwaitingVictims { tasks, .. } => {
                write!(f, "waiting for the release of its victims ({tasks} left)")
            }
            Self::AwaitingRoom { tasks, .. } => {
                write!(
                    f,
                    "its room is promised; waiting for the release of tasks that drain there ({tasks} left)"
                )
            }
            Self::Draining { tasks } => {
                write!(f, "waiting for the release of its own evicted or stopped tasks ({tasks} left)")
            }
            Self::Reserved { gang, .. } => write!(f, "it fits, but the room is reserved for {}", short(gang)),
            Self::Paused => f.write_str("it fits, but scheduling is paused or the allocate action is off"),
            Self::Queued => f.write_str("it fits, and its turn is coming"),
        }
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ROOM_FOR_THE_TAIL: usize = 32;
        let Self { holds, needed, nodes, fitting_nodes, .. } = self;
        let mut text = String::from(if self.gave_up { "the search gave up; " } else { "" });
        if self.is_never {
            text += "it would never fit these nodes, even empty: ";
        }

        match &self.nearest {
            Some((level, domain)) => {
                write!(
                    text,
                    "nearest {} domain {} holds {holds} of {needed} tasks; ",
                    short(level),
                    short(domain)
                )?;
            }
            None if *holds > 0 || *fitting_nodes > 0 => {
                let whole = self
                    .pool
                    .as_ref()
                    .map_or("the cluster".to_owned(), |pool| format!("pool {}", short(pool)));
                write!(text, "{whole} holds {holds} of {needed} tasks; ")?
            }
            None => {}
        }
        write!(text, "{fitting_nodes}/{nodes} nodes fit {}", short(&self.role))?;
        if let Some(level) = &self.subgroup_level {
            write!(text, " (each subgroup in one {})", short(level))?;
        }
        if self.is_beside_own_tasks {
            text += " beside the gang's other tasks";
        }
        for (at, obstacle) in self.obstacles.iter().enumerate() {
            let item = format!("{} {obstacle}", if at == 0 { ':' } else { ',' });
            if text.len() + item.len() + ROOM_FOR_THE_TAIL > MAX_REASON_BYTES {
                write!(text, ", and {} more causes", self.obstacles.len() - at)?;
                break;
            }
            text += &item;
        }
        if let Some(hint) = self.hint.as_ref().filter(|hint| text.len() + hint.len() + 2 <= MAX_REASON_BYTES)
        {
            write!(text, "; {hint}")?;
        }
        f.write_str(&text)
    }
}
