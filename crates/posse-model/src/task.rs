use std::fmt;
use std::sync::Arc;

use posse_input::printable;
use serde::Serialize;

use crate::{GangInfo, Name, Needs};

const BUDGET: &str = "disruption-budget";

/// One task of a gang, as plugins and hosts read it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskInfo {
    pub(crate) gang: Arc<GangInfo>,
    pub(crate) needs: Arc<Needs>,
    pub(crate) role: Name,
    pub(crate) own_name: Option<Name>,
    pub(crate) index: u32,
    pub(crate) priority: i32,
    pub(crate) protected: bool,
    pub(crate) reluctance: u8,
}

impl TaskInfo {
    /// The gang that it belongs to.
    #[inline]
    pub fn gang(&self) -> &GangInfo {
        &self.gang
    }

    /// What it asks of its node.
    #[inline]
    pub fn needs(&self) -> &Needs {
        &self.needs
    }

    /// Its role.
    pub fn role(&self) -> &Name {
        &self.role
    }

    /// Its place in its role, from 0.
    #[inline]
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Its own name, or `role-index` for a replica.
    pub fn name(&self) -> Name {
        self.own_name.clone().unwrap_or_else(|| format!("{}-{}", self.role, self.index).into())
    }

    /// The task as a gang would state it, unless it is a replica.
    #[doc(hidden)]
    pub fn named(&self) -> Option<crate::Task> {
        Some(crate::Task(crate::spec::TaskSpec {
            name: self.own_name.clone()?,
            needs: Some(self.needs.clone()),
            subgroup: None,
            priority: Some(self.priority),
            protected: self.protected,
            reluctance: self.reluctance,
        }))
    }

    /// Its priority inside its gang.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// Whether it is marked as not to be evicted.
    pub fn is_protected(&self) -> bool {
        self.protected
    }

    /// The number given to [`Task::reluctance`](crate::Task::reluctance).
    #[inline]
    pub fn reluctance(&self) -> u8 {
        self.reluctance
    }

    /// The disruption budget that its eviction comes out of: its annotation `disruption-budget`, or else its gang's.
    #[inline]
    pub fn budget(&self) -> Option<&Name> {
        self.needs.annotations().get(BUDGET).or_else(|| self.gang.annotations().get(BUDGET))
    }
}

/// Why a node or a domain is refused: a fixed code, and a short detail such as a resource or a label key.
///
/// Equal causes are counted together, so keep node names out of the detail.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Cause {
    code: &'static str,
    detail: Name,
}

impl Cause {
    const MAX_PART_BYTES: usize = 64;

    /// A cause with no detail. Write the code to read well after a count, as in "3 unhealthy".
    pub fn new(code: &'static str) -> Self {
        Self { code, detail: Name::default() }
    }

    /// Adds the detail, cut to 64 bytes.
    #[must_use]
    pub fn detail(self, detail: &str) -> Self {
        Self { detail: printable(detail, Self::MAX_PART_BYTES).into(), ..self }
    }

    /// A selector is of no use unless most of it is shown.
    pub(crate) fn long_detail(self, detail: &str) -> Self {
        Self { detail: printable(detail, 3 * Self::MAX_PART_BYTES).into(), ..self }
    }

    /// The code.
    pub fn code(&self) -> &'static str {
        self.code
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let space = if self.detail.is_empty() { "" } else { " " };
        write!(f, "{}{space}{}", printable(self.code, Self::MAX_PART_BYTES), self.detail)
    }
}
