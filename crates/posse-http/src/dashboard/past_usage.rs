//! What each leaf queue has held on the nodes, for a service that stores no usage.
//!
//! The older a time is, the more coarsely it is kept. So a queue takes a bounded amount of memory, and the sums stay exact.

use std::time::Duration;

use foldhash::HashMap;
use posse::{Event, EventKind, Name, PlacedTask, Snapshot, Time};

use super::usage_chart::{LONGEST_PERIOD, UsageChart};

/// Two stretches become one if together they last no longer than this, or than their age over `AGE_PER_LENGTH`.
const SHORTEST: Duration = Duration::from_secs(15);
const AGE_PER_LENGTH: u32 = 50;
const FEWEST_TO_THIN: usize = 64;

/// A length of time, with the resource-seconds that were used in it.
struct Stretch {
    from: Time,
    to: Time,
    used: f64,
}

impl Stretch {
    /// Takes in the stretch that follows, unless they would be too long together.
    fn absorb(&mut self, next: &Self, now: Time) -> bool {
        let fits = next.to - self.from <= SHORTEST.max((now - next.to) / AGE_PER_LENGTH);
        if fits {
            (self.to, self.used) = (next.to, self.used + next.used);
        }
        fits
    }
}

/// One queue's use of one resource.
#[derive(Default)]
struct Track {
    stretches: Vec<Stretch>,
    /// How many stretches the last thinning left.
    thinned: usize,
    /// What it holds, in thousandths, and since when.
    held: i128,
    since: Time,
}

impl Track {
    fn change(&mut self, now: Time, thousandths: i128) {
        if self.held > 0 && now > self.since {
            let used = self.held as f64 / 1000.0 * (now - self.since).as_secs_f64();
            let stretch = Stretch { from: self.since, to: now, used };
            if !self.stretches.last_mut().is_some_and(|last| last.absorb(&stretch, now)) {
                self.stretches.push(stretch);
            }
        }
        (self.held, self.since) = (self.held + thousandths, now);
        if self.stretches.len() >= 2 * self.thinned + FEWEST_TO_THIN {
            self.stretches.retain(|stretch| now - stretch.to < LONGEST_PERIOD);
            self.stretches.dedup_by(|next, earlier| earlier.absorb(next, now));
            self.thinned = self.stretches.len();
        }
    }
}

#[derive(Default)]
pub(super) struct PastUsage {
    /// By queue and resource.
    tracks: HashMap<(Name, Name), Track>,
    /// Nothing is known from before.
    began: Option<Time>,
}

impl PastUsage {
    /// Takes what is held now from a snapshot. What was used before stays.
    pub(super) fn start_from(&mut self, snapshot: &Snapshot) {
        self.began.get_or_insert(snapshot.time);
        self.tracks.values_mut().for_each(|track| track.change(snapshot.time, -track.held));
        let of_gangs = snapshot.gangs.iter().flat_map(|gang| [&gang.tasks, &gang.draining]);
        of_gangs.chain([&snapshot.forgotten]).for_each(|tasks| self.change(snapshot.time, tasks, 1));
    }

    pub(super) fn follow(&mut self, Event { time, kind, .. }: &Event) {
        match kind {
            EventKind::Placed { tasks, .. } => self.change(*time, tasks, 1),
            EventKind::Released { tasks, .. } => self.change(*time, tasks, -1),
            // Queues may have gone.
            EventKind::Reconfigured { .. } => {
                self.tracks.retain(|_, track| track.held > 0 || *time - track.since < LONGEST_PERIOD)
            }
            _ => {}
        }
    }

    pub(super) fn draw(&self, chart: &mut UsageChart) {
        let (resource, now) = (chart.resource().clone(), chart.period().1);
        chart.set_kept_from(self.began.unwrap_or(now));
        for ((queue, _), track) in self.tracks.iter().filter(|((_, of), _)| *of == resource) {
            for Stretch { from, to, used } in &track.stretches {
                chart.add(queue, *from, *to, used / (*to - *from).as_secs_f64());
            }
            chart.add(queue, track.since, now, track.held as f64 / 1000.0);
        }
    }

    fn change(&mut self, now: Time, tasks: &[PlacedTask], sign: i128) {
        for alike in tasks.chunk_by(|a, b| (a.uses(), a.gang().queue()) == (b.uses(), b.gang().queue())) {
            for (resource, amount) in alike[0].uses().iter() {
                let track =
                    self.tracks.entry((alike[0].gang().queue().clone(), resource.clone())).or_default();
                track.change(now, sign * alike.len() as i128 * i128::from(amount.thousandths()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_month_takes_few_stretches_and_loses_no_usage() {
        let (mut track, steps) = (Track::default(), 29 * 24 * 360);
        // Two units are held for the first of each two steps of ten seconds.
        for step in 0..steps {
            track.change(Time::from_millis(step * 10_000), if step % 2 == 0 { 2000 } else { -2000 });
        }
        assert_eq!(track.stretches.iter().map(|stretch| stretch.used).sum::<f64>(), steps as f64 * 10.0);
        assert!(track.stretches.len() < 2000, "{}", track.stretches.len());
        let is_fine = |stretch: &Stretch| {
            stretch.to - stretch.from <= SHORTEST.max((track.since - stretch.to) / AGE_PER_LENGTH)
        };
        assert!(track.stretches.iter().all(is_fine));
    }
}
