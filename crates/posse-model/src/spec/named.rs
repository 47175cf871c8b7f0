use foldhash::{HashMap, HashSet};

use super::TaskSpec;
use crate::Name;

/// A role's named tasks. Each keeps its index for life, and a removed one's index is used again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamedTasks {
    slots: Vec<Option<TaskSpec>>,
    vacant: Vec<u32>,
    by_name: HashMap<Name, u32>,
}

impl NamedTasks {
    pub(crate) fn new(tasks: impl Iterator<Item = TaskSpec>) -> Self {
        let mut named = Self::default();
        tasks.for_each(|task| named.insert(task));
        named
    }

    /// The indices that removed tasks have left. The last is the next to be used.
    pub fn vacant(&self) -> &[u32] {
        &self.vacant
    }

    /// The same tasks in the same order, around these vacant indices. `None` if those cannot be.
    pub fn around(&self, vacant: &[u32]) -> Option<Self> {
        let gaps: HashSet<u32> = vacant.iter().copied().collect();
        let (mut tasks, mut named) = (self.iter(), Self { vacant: vacant.to_vec(), ..Self::default() });
        for index in 0..self.count().checked_add(vacant.len().try_into().ok()?)? {
            let task = if gaps.contains(&index) { None } else { Some(tasks.next()?.1.clone()) };
            named.by_name.extend(task.as_ref().map(|task| (task.name.clone(), index)));
            named.slots.push(task);
        }
        Some(named)
    }

    /// Every task with its index.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &TaskSpec)> {
        (0..).zip(&self.slots).filter_map(|(index, slot)| Some((index, slot.as_ref()?)))
    }

    pub(crate) fn tasks_mut(&mut self) -> impl Iterator<Item = &mut TaskSpec> {
        self.slots.iter_mut().flatten()
    }

    pub(crate) fn count(&self) -> u32 {
        (self.slots.len() - self.vacant.len()).try_into().unwrap_or(u32::MAX)
    }

    pub(crate) fn get(&self, index: u32) -> Option<&TaskSpec> {
        self.slots.get(index as usize)?.as_ref()
    }

    pub(crate) fn index_of(&self, name: &str) -> Option<u32> {
        self.by_name.get(name).copied()
    }

    /// Takes the index that was vacated last, so that a removal and an insertion make a swap.
    pub(crate) fn insert(&mut self, task: TaskSpec) {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.by_name.entry(task.name.clone()).or_insert(index);
        self.slots[index as usize] = Some(task);
    }

    pub(crate) fn remove(&mut self, name: &str) {
        if let Some(index) = self.by_name.remove(name) {
            self.slots[index as usize] = None;
            self.vacant.push(index);
        }
    }
}
