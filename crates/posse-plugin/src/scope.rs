use std::hash::{Hash, Hasher};

use posse_model::{Name, TaskInfo};

/// What a plugin's answer about a node depends on, besides the task's key. It tells posse when to ask again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Depends {
    /// The node as the host describes it. Scores may read its free resources too.
    #[default]
    Node,
    /// The node and the tasks on it.
    NodeTasks,
    /// The nodes and tasks in the node's domain of this level; the whole cluster if there is no such level.
    DomainTasks(Name),
    /// Something that posse cannot see. Each attempt asks anew, and refused gangs are retried with back-off.
    Outside,
}

/// The parts of a task that a plugin's answers depend on. Tasks with equal keys share answers.
#[derive(Debug, Default)]
pub struct Key(pub(crate) Vec<u8>);

impl Key {
    /// Adds a part. Its bytes are kept whole, not hashed, so two keys cannot collide.
    #[inline]
    pub fn add(&mut self, part: impl Hash) -> &mut Self {
        part.hash(&mut Collector(&mut self.0));
        self
    }
}

struct Collector<'a>(&'a mut Vec<u8>);

impl Hasher for Collector<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        0
    }
}

pub(crate) type Applies = Box<dyn Fn(&TaskInfo) -> bool + Send>;
pub(crate) type WriteKey = Box<dyn Fn(&TaskInfo, &mut Key) + Send>;

/// Which tasks a plugin is asked about, and when its answers can be reused.
#[derive(Default)]
pub struct Scope {
    pub(crate) applies: Option<Applies>,
    pub(crate) key: Option<WriteKey>,
    /// What the answers depend on.
    pub depends: Depends,
    /// See [`Plugin::second_stage`](crate::Plugin::second_stage).
    pub is_second_stage: bool,
    /// Set if a forecast must not make the plugin anew.
    pub stand_in: Option<crate::host::StandIn>,
}

impl Scope {
    /// Appends the task's key. False if the plugin has nothing to say about the task.
    #[inline]
    pub fn write_key(&self, task: &TaskInfo, key: &mut Key) -> bool {
        if self.applies.as_ref().is_some_and(|applies| !applies(task)) {
            return false;
        }
        match &self.key {
            Some(write) => write(task, key),
            None => drop(key.add((task.gang().queue(), task.gang().annotations(), task.needs()))),
        }
        true
    }
}
