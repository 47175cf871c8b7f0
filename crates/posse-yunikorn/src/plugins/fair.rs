//! The sort policy `fair`: the application that uses least goes first.
//!
//! Only each application's next ask has its share as a key, so that a placement ranks one ask again and not all.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;
use posse::Name;
use posse::plugin::{GangOrder, OrderContext, Plugin, PluginResult, QueuedGang, Rank};

/// The gang annotation that tells applications apart.
pub(crate) const APPLICATION: &str = "application";
/// The key of one that uses the whole cluster.
const WHOLE: f64 = 1e12;

pub(super) fn plugin() -> Plugin {
    Plugin::new().gang_order(Fair::default())
}

#[derive(Clone, Default)]
struct Fair(HashMap<Name, Application>);

#[derive(Clone, Default)]
struct Application {
    /// What each of its gangs uses, by number.
    shares: HashMap<u64, i64>,
    share: i64,
    waiting: BTreeSet<(Reverse<i32>, u64)>,
}

impl Fair {
    fn file(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang, is_live: bool) -> PluginResult {
        let Some(name) = gang.info().annotations().get(APPLICATION) else { return Ok(()) };
        let (own, place) =
            (self.0.entry(name.clone()).or_default(), (Reverse(gang.info().priority()), gang.number()));
        let before = own.waiting.first().copied();
        own.share -= own.shares.remove(&gang.number()).unwrap_or(0);
        own.waiting.remove(&place);
        if is_live {
            own.share += *own.shares.entry(gang.number()).or_insert((gang.dominant_share() * WHOLE) as i64);
            own.waiting.extend(gang.is_waiting().then_some(place));
        }
        before.iter().chain(own.waiting.first()).for_each(|(_, number)| cx.rerank(*number));
        if own.shares.is_empty() {
            self.0.remove(name);
        }
        Ok(())
    }
}

impl GangOrder for Fair {
    fn rank(&mut self, _: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Rank> {
        let own = gang.info().annotations().get(APPLICATION).and_then(|name| self.0.get(name));
        let own = own.filter(|own| own.waiting.first().is_some_and(|(_, number)| *number == gang.number()));
        Ok(Rank::new(own.map_or(i64::MAX, |own| own.share)))
    }

    fn add(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult {
        self.file(cx, gang, true)
    }

    fn update(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult {
        self.file(cx, gang, true)
    }

    fn remove(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult {
        self.file(cx, gang, false)
    }
}
