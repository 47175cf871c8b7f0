//! No more tasks are evicted for other gangs than the host's disruption budgets allow.

use std::collections::BTreeMap;

use posse_model::cluster::PlacedTask;
use posse_model::{Cause, GangInfo, Name};
use posse_plugin::{Context, NoArguments, Plugin, PluginResult, Verdict, VictimGuard};

/// How many of each budget's tasks the search at hand has chosen.
#[derive(Default)]
struct Chosen(BTreeMap<Name, i64>);

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    Ok(Plugin::new().victim_guard(Chosen::default()))
}

impl Chosen {
    fn count(&mut self, victims: &[PlacedTask], sign: i64) {
        for budget in victims.iter().filter_map(|task| task.budget()) {
            let count = self.0.remove(budget).unwrap_or(0) + sign;
            self.0.extend((count != 0).then(|| (budget.clone(), count)));
        }
    }
}

impl VictimGuard for Chosen {
    fn check(&mut self, cx: &Context<'_>, _: &GangInfo, victims: &[PlacedTask]) -> PluginResult<Verdict> {
        let mut counts: BTreeMap<&Name, i64> = BTreeMap::new();
        for budget in victims.iter().filter_map(|task| task.budget()) {
            let count = counts.entry(budget).or_insert_with(|| self.0.get(budget).copied().unwrap_or(0));
            *count += 1;
            if cx.cluster().budget(budget).is_some_and(|left| *count > left.into()) {
                return Ok(Verdict::NotNow(Cause::new("too little left of the budget").detail(budget)));
            }
        }
        Ok(Verdict::Fits)
    }

    fn add(&mut self, victims: &[PlacedTask]) {
        self.count(victims, 1);
    }

    fn remove(&mut self, victims: &[PlacedTask]) {
        self.count(victims, -1);
    }
}
