//! What the parameter `search` finds.

use foldhash::HashSet;
use posse::plugin::{Cluster, NodeId};
use posse::{GangInfo, Invalid, Name, Node, Posse, QueueStatus};
use regex::{Regex, RegexBuilder};

use crate::params::{Params, refuse};
use crate::problem::Problem;

const MAX_BYTES: usize = 1024;

/// Text that is looked for in any letter case.
pub(crate) struct Search {
    part: Regex,
    /// For text such as `ib=a`: the whole key and the whole value of a label.
    label: Option<(Regex, Regex)>,
    /// The queues whose name has the text, and those below them.
    queues: HashSet<Name>,
}

impl Search {
    /// `None` if nothing is searched for.
    pub(crate) fn of(params: &Params) -> Result<Option<Self>, Problem> {
        let Some(text) = params.text("search").map(str::trim).filter(|text| !text.is_empty()) else {
            return Ok(None);
        };
        let too_long = || refuse("search", Invalid::new(format!("it has at most {MAX_BYTES} bytes")));
        if text.len() > MAX_BYTES {
            return Err(too_long());
        }
        let caseless =
            |pattern: &str| RegexBuilder::new(pattern).case_insensitive(true).build().map_err(|_| too_long());
        let whole = |text: &str| caseless(&format!("^{}$", regex::escape(text.trim())));
        let label = match text.split_once('=') {
            Some((key, value)) => Some((whole(key)?, whole(value)?)),
            None => None,
        };
        Ok(Some(Self { part: caseless(&regex::escape(text))?, label, queues: HashSet::default() }))
    }

    /// The same, for a search that finds queues and their gangs too. It blocks.
    pub(crate) fn with_queues(params: &Params, posse: &Posse) -> Result<Option<Self>, Problem> {
        Self::of(params)?.map(|search| Ok(search.among(&posse.queues().wait()?))).transpose()
    }

    /// Lets it find queues and their gangs. Each queue is followed by those below it.
    pub(crate) fn among(mut self, queues: &[QueueStatus]) -> Self {
        for queue in queues {
            let is_below_one = queue.parent.as_ref().is_some_and(|parent| self.queues.contains(parent));
            if is_below_one || self.part.is_match(&queue.name) {
                self.queues.insert(queue.name.clone());
            }
        }
        self
    }

    pub(crate) fn finds_queue(&self, queue: &Name) -> bool {
        self.queues.contains(queue)
    }

    /// By its name, its user or its queue.
    pub(crate) fn finds_gang(&self, gang: &GangInfo) -> bool {
        self.part.is_match(gang.name())
            || gang.user().is_some_and(|user| self.part.is_match(user))
            || self.finds_queue(gang.queue())
    }

    /// By its name, or by a label.
    pub(crate) fn finds_node(&self, node: &Node) -> bool {
        let has_label = |(key, value): &(Regex, Regex)| {
            node.labels().iter().any(|label| key.is_match(label.0) && value.is_match(label.1))
        };
        self.part.is_match(node.name()) || self.label.as_ref().is_some_and(has_label)
    }

    /// Also by the value of any label, such as its domain or its GPU model, or by a gang that is on it.
    pub(crate) fn finds_on_map(&self, cluster: &Cluster, id: NodeId) -> bool {
        let node = cluster.node(id);

        self.finds_node(node)
            || node.labels().iter().any(|(_, value)| self.part.is_match(value))
            || cluster.tasks_on(id).iter().any(|task| self.finds_gang(task.gang()))
    }

    /// The gangs on the nodes that it finds by name or label.
    pub(crate) fn gangs_on_nodes(&self, cluster: &Cluster) -> HashSet<Name> {
        let nodes = cluster.nodes().iter().filter(|id| self.finds_node(cluster.node(*id)));
        nodes.flat_map(|id| cluster.tasks_on(id)).map(|task| task.gang().name().clone()).collect()
    }

    pub(crate) fn is_for_a_label(&self) -> bool {
        self.label.is_some()
    }
}
