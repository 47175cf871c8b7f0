//! Whether anything waits that would fit, by trying every way to place it.

use crate::books::{Books, Room};
use crate::world::{NODES, Part, domain};

impl Books {
    /// Whether the idle room holds what a job lacks of its minimum or, if it has that, one more replica.
    pub fn could_place(&self, at: usize) -> bool {
        let job = &self.jobs[&at];
        let lacking = |most: fn(&Part) -> u32| {
            job.parts
                .iter()
                .enumerate()
                .flat_map(move |(index, part)| (self.present(at, index)..most(part)).map(move |_| part))
        };
        let lots: Vec<Vec<&Part>> = match self.has_minimum(at) {
            true => lacking(|part| part.replicas).map(|part| vec![part]).collect(),
            false => vec![lacking(|part| part.min).collect()],
        };
        let homes = match self.running(at).next() {
            _ if !job.is_within => vec![None],
            Some((_, seat)) => vec![Some(domain(seat.node))],
            None => vec![Some(0), Some(1)],
        };
        let is_allowed = |lot: &&Vec<&Part>| {
            self.policy.queues[job.queue].1.is_none_or(|most| {
                self.usage(job.queue) + lot.iter().map(|part| part.cpu).sum::<u32>() <= most
            })
        };
        lots.iter().filter(is_allowed).any(|lot| {
            homes.iter().any(|home| {
                let rooms: Vec<_> = (0..NODES)
                    .map(|node| self.room(node).filter(|_| home.is_none_or(|home| home == domain(node))))
                    .collect();
                self.holds(&rooms, lot)
            })
        })
    }

    fn holds(&self, rooms: &[Option<Room>], tasks: &[&Part]) -> bool {
        let Some((part, rest)) = tasks.split_first() else { return true };
        (0..NODES)
            .filter(|node| self.machines[*node].as_ref().is_some_and(|machine| machine.takes(part)))
            .any(|node| {
                let Some(Room(cpu, mut devices)) = rooms[node].clone() else { return false };
                // With halves, the tightest device is never a worse choice.
                devices.sort_unstable();
                let (each, count) = (i64::from(part.halves.min(2)), part.halves.div_ceil(2) as usize);
                let taken =
                    devices.iter_mut().filter(|left| **left >= each).take(count).fold(0, |taken, left| {
                        *left -= each;
                        taken + 1
                    });
                let mut rooms = rooms.to_vec();
                rooms[node] = Some(Room(cpu - i64::from(part.cpu), devices));
                taken == count && cpu >= i64::from(part.cpu) && self.holds(&rooms, rest)
            })
    }
}
