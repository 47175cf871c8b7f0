//! The state of each of a role's tasks.

use std::sync::Arc;

use smallvec::SmallVec;

use super::TaskState;

const PAGE: usize = 256;

/// By index. Past the first page, copies share the pages that neither has changed. So a change to one task of a large
/// gang does not cost a copy of all its tasks, when its status is published.
#[derive(Clone, Default)]
pub(crate) struct TaskStates {
    first_page: SmallVec<[TaskState; 1]>,
    later_pages: Option<Box<LaterPages>>,
}

/// All but the last are full. It is boxed because few roles have any.
#[derive(Clone, Default)]
struct LaterPages(Vec<Arc<Vec<TaskState>>>);

impl TaskStates {
    /// Tasks from this index on are pending.
    pub(crate) fn len(&self) -> usize {
        match self.later_pages().last() {
            Some(last) => self.later_pages().len() * PAGE + last.len(),
            None => self.first_page.len(),
        }
    }

    #[inline]
    pub(super) fn has_shared_pages(&self) -> bool {
        self.later_pages.is_some()
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<&TaskState> {
        match index / PAGE {
            0 => self.first_page.get(index),
            page => self.later_pages().get(page - 1)?.get(index % PAGE),
        }
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &TaskState> {
        self.first_page.iter().chain(self.later_pages().iter().flat_map(|page| page.iter()))
    }

    /// Returns the state that the task had.
    #[inline]
    pub(super) fn replace(&mut self, index: usize, state: TaskState) -> TaskState {
        if self.len() <= index {
            self.grow_to(index + 1);
        }
        let own = match (index / PAGE, &mut self.later_pages) {
            (page @ 1.., Some(later)) => &mut Arc::make_mut(&mut later.0[page - 1])[index % PAGE],
            _ => &mut self.first_page[index],
        };
        std::mem::replace(own, state)
    }

    #[inline]
    fn later_pages(&self) -> &[Arc<Vec<TaskState>>] {
        self.later_pages.as_ref().map_or(&[], |later| &later.0)
    }

    fn grow_to(&mut self, len: usize) {
        self.first_page.resize(len.min(PAGE), TaskState::Pending);
        if len > PAGE {
            let pages = &mut self.later_pages.get_or_insert_default().0;
            let full = pages.len().saturating_sub(1);
            pages.resize_with(len.div_ceil(PAGE) - 1, Arc::default);
            for (at, page) in pages.iter_mut().enumerate().skip(full) {
                Arc::make_mut(page).resize((len - (at + 1) * PAGE).min(PAGE), TaskState::Pending);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use posse_model::cluster::PlacementId;

    use super::*;

    #[test]
    fn it_reads_as_one_list_and_a_copy_stays_as_it_was() {
        let finished = |states: &TaskStates| -> Vec<(usize, u64)> {
            let id = |state: &TaskState| if let TaskState::Finished(id) = state { Some(id.0) } else { None };
            states.iter().enumerate().filter_map(|(at, state)| Some((at, id(state)?))).collect()
        };
        let (mut states, mut expected) = (TaskStates::default(), Vec::new());
        for index in [3, PAGE - 1, PAGE, PAGE + 1, 5 * PAGE - 1, 2 * PAGE, 5 * PAGE, 0] {
            let copy = states.clone();
            states.replace(index, TaskState::Finished(PlacementId(index as u64)));
            assert_eq!(finished(&copy), expected);
            expected.push((index, index as u64));
            expected.sort_unstable();
            assert_eq!((finished(&states), states.len()), (expected.clone(), expected.last().unwrap().0 + 1));
            assert!(matches!(states.get(index), Some(TaskState::Finished(_))));
        }
    }
}
