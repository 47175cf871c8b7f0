//! Says which waiting gangs are admitted: those whose minimum fits what their queue's limits leave.
//!
//! That changes with every placement, so gangs that ask for the same share one flag, and a payer's flags are
//! worked out again only when its headroom crosses an amount that one of them asks for.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::{HashMap, HashSet};
use posse_model::config::PoolId;
use smallvec::SmallVec;

use super::lane::LaneId;
use super::lanes::Lanes;
use crate::ids::GangId;
use crate::quota::{Amounts, Dimension, Lot, Payer, least};
use crate::state::Record;
use crate::state::{ClaimKind, GangRecord, TaskPhase, charges};

/// Flags that no gang has are dropped once the work since the last time exceeds the cost of dropping them by this much.
const WORK_BETWEEN_SWEEPS: usize = 1024;

/// The least that a gang's minimum costs.
#[derive(PartialEq, Eq, Hash)]
struct Ask {
    whole: Amounts,
    /// If there are pools: for each role, its cost and the pools that it may go to.
    roles: Vec<(Amounts, Vec<PoolId>)>,
}

/// A figure that decides whether an ask fits.
#[derive(Clone, Copy, PartialEq)]
enum Gauge {
    Headroom(Dimension),
    /// What the nodes that are in no pool have.
    Unpooled(Dimension),
    /// 1 if another gang may start.
    Starts,
}

impl Gauge {
    #[inline]
    fn read(self, payer: &Payer, record: &Record) -> i128 {
        match self {
            Self::Headroom(dimension) => record.accounts.headroom(payer, dimension),
            Self::Unpooled(dimension) => {
                record.accounts.total_in(dimension, PoolId::NONE, &record.nodes.pools.config)
            }
            Self::Starts => record.accounts.start_breach(payer).is_none().into(),
        }
    }
}

/// Each gauge that was read, with its reading and the range in which no answer changes.
type Readings = SmallVec<[(Gauge, i128, Range<i128>); 4]>;

#[derive(Default)]
struct Applicants {
    flags: HashMap<Ask, Arc<AtomicBool>>,
    readings: Readings,
}

#[derive(Default)]
pub(crate) struct Admission {
    by_payer: HashMap<Payer, Applicants>,
    /// Gangs that began to wait or changed. Most are placed before they need a flag.
    pub(crate) newcomers: Vec<GangId>,
    /// The lanes whose minimum would fit with all that they may evict gone.
    pub(super) by_evicting: HashSet<LaneId>,
    accounts_version: u64,
    flags: usize,
    work: usize,
}

impl Admission {
    pub(super) fn run(
        &mut self,
        record: &mut Record,
        enqueues: bool,
        lane_of: impl Fn(GangId) -> Option<LaneId>,
    ) {
        if std::mem::replace(&mut self.accounts_version, record.accounts.version) != record.accounts.version {
            self.by_payer.iter_mut().for_each(|(payer, applicants)| applicants.renew(payer, record));
            self.work += self.by_payer.len();
        }
        for id in std::mem::take(&mut self.newcomers) {
            let Some(gang) = record.gangs.get(id).filter(|gang| gang.is_waiting() && !gang.is_running())
            else {
                continue;
            };
            let states = gang.spec.info.stated_resources().is_some();
            let flag = match record.accounts.payer(&gang.spec.info, true) {
                _ if !enqueues => states.then(|| Arc::new(AtomicBool::new(true))),
                // Its host waits for the event, which comes on its turn.
                _ if gang.awaits_admission() && gang.lacks_tasks() => None,
                _ if record.claims.has(id, ClaimKind::Takeover)
                    || lane_of(id).is_some_and(|lane| self.by_evicting.contains(&lane)) =>
                {
                    Some(Arc::new(true.into()))
                }
                payer => {
                    payer.map(|payer| self.flag(record.accounts.plainest(payer), ask(gang, record), record))
                }
            };
            let gang = &mut record.gangs[id];
            if gang.fits_limits.as_ref().map(Arc::as_ptr) != flag.as_ref().map(Arc::as_ptr) {
                gang.fits_limits = flag;
                record.outbox.statuses.add(id);
            }
        }
        if self.work > 4 * self.flags + WORK_BETWEEN_SWEEPS {
            self.by_payer.retain(|_, applicants| {
                applicants.flags.retain(|_, flag| Arc::strong_count(flag) > 1);
                !applicants.flags.is_empty()
            });
            (self.flags, self.work) =
                (self.by_payer.values().map(|applicants| applicants.flags.len()).sum(), 0);
        }
    }

    /// Notes whether victims would free enough quota for a lane's gangs.
    pub(super) fn set_by_evicting(&mut self, lanes: &Lanes, lane: LaneId, is_admitted: bool) {
        let has_changed =
            if is_admitted { self.by_evicting.insert(lane) } else { self.by_evicting.remove(&lane) };
        if has_changed {
            self.newcomers.extend(lanes.lanes.get(lane).into_iter().flat_map(|lane| lane.members.gangs()));
        }
    }

    fn flag(&mut self, payer: Payer, ask: Ask, record: &Record) -> Arc<AtomicBool> {
        self.work += 1;
        let Applicants { flags, readings } = self.by_payer.entry(payer.clone()).or_default();
        flags.entry(ask).or_insert_with_key(|ask| Arc::new(ask.fits(&payer, record, readings).into())).clone()
    }
}

impl Applicants {
    fn renew(&mut self, payer: &Payer, record: &Record) {
        let mut holds = true;
        for (gauge, reading, range) in &mut self.readings {
            *reading = gauge.read(payer, record);
            holds &= range.contains(reading);
        }
        if !holds {
            self.readings.iter_mut().for_each(|(.., range)| *range = i128::MIN..i128::MAX);
            for (ask, flag) in &self.flags {
                flag.store(ask.fits(payer, record, &mut self.readings), Ordering::Relaxed);
            }
        }
    }
}

impl Ask {
    fn fits(&self, payer: &Payer, record: &Record, readings: &mut Readings) -> bool {
        let mut allows = |gauge: Gauge, amount: i128| {
            let at = readings.iter().position(|(known, ..)| *known == gauge).unwrap_or_else(|| {
                readings.push((gauge, gauge.read(payer, record), i128::MIN..i128::MAX));
                readings.len() - 1
            });
            let (_, reading, range) = &mut readings[at];
            *range = if amount <= *reading {
                range.start.max(amount)..range.end
            } else {
                range.start..range.end.min(amount)
            };
            amount <= *reading
        };
        let gauge = |whole, pool| {
            record.accounts.dimensions.in_pool(whole, pool).map_or(Gauge::Unpooled(whole), Gauge::Headroom)
        };
        allows(Gauge::Starts, 1)
            && self.whole.iter().all(|(dimension, amount)| allows(Gauge::Headroom(dimension), amount))
            && self.roles.iter().all(|(cost, pools)| {
                pools
                    .iter()
                    .any(|pool| cost.iter().all(|(whole, amount)| allows(gauge(whole, *pool), amount)))
            })
    }
}

fn ask(gang: &GangRecord, record: &Record) -> Ask {
    let (pending, (role_short, total_short)) =
        (gang.lots(|phase| phase == TaskPhase::Pending), gang.shortfall());
    let price = |needs: &posse_model::Needs| record.accounts.dimensions.price(needs.requests(), PoolId::NONE);
    let lots: Vec<Lot> = pending
        .iter()
        .map(|(role, needs, tasks)| Lot { role: *role, tasks: *tasks, price: price(needs) })
        .collect();
    let mut whole = least(&lots, &role_short, total_short);
    if gang.lacks_tasks() {
        whole.raise_to(&charges::stated(gang, &record.accounts));
    }
    let pools = &record.nodes.pools.config;
    let by_role = lots.chunk_by(|a, b| a.role == b.role).zip(pending.chunk_by(|a, b| a.0 == b.0));
    if pools.is_empty() {
        return Ask { whole, roles: Vec::new() };
    }
    let roles =
        by_role.filter(|(lots, _)| role_short[usize::from(lots[0].role)] > 0).map(|(lots, pending)| {
            let allowed =
                pools.ids().filter(|pool| pending.iter().any(|(_, needs, _)| pools.allows(*pool, needs)));
            (least(lots, &role_short, 0), allowed.collect())
        });
    Ask { whole, roles: roles.collect() }
}
