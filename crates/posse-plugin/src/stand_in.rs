//! What takes a plugin's place in a forecast, where the plugin itself must not run.
//!
//! A forecast's placements never happen. So it must not call anything outside the process, and must not tell a ledger
//! whose count may be shared with the real one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::LocalBoxFuture;

use crate::order::Makers;
use crate::plugin::Judge;
use crate::scope::{Applies, Scope, WriteKey};
use crate::shield::Shielded;
use crate::{Ask, Context, Depends, Plugin, PluginResult, Verdicts};

type Shared<T> = Arc<Mutex<Shielded<T>>>;

/// Makes plugins that have another's keys and orders, and that pass every node which they are asked about.
#[derive(Clone)]
pub struct StandIn {
    applies: Option<Shared<Applies>>,
    key: Option<Shared<WriteKey>>,
    depends: Depends,
    is_second_stage: bool,
    orders: Makers,
    has_pre_filter: bool,
    has_filter: bool,
    scores_in_filter: bool,
}

impl StandIn {
    /// `None` if a forecast can make the plugin anew. Otherwise the two share the plugin's keys from now on.
    pub fn of(plugin: &mut Plugin) -> Option<Self> {
        let is_outside = plugin.scope.depends == Depends::Outside;
        if plugin.is_self_contained || !(plugin.may_wait || is_outside || plugin.local.ledger.is_some()) {
            return None;
        }
        let stand_in = Self {
            applies: plugin.scope.applies.take().map(share),
            key: plugin.scope.key.take().map(share),
            depends: if is_outside { Depends::Node } else { plugin.scope.depends.clone() },
            is_second_stage: plugin.scope.is_second_stage,
            orders: plugin.orders.clone(),
            has_pre_filter: plugin.remote.pre_filter.is_some(),
            has_filter: plugin.remote.filter.is_some(),
            scores_in_filter: plugin.scores_in_filter,
        };
        stand_in.lend_keys(&mut plugin.scope);
        Some(stand_in)
    }

    /// A new instance.
    pub fn plugin(&self) -> Plugin {
        let pass = || Shielded::new(Box::new(PassesAll) as Box<dyn Judge<Ask>>);
        let mut plugin = Plugin::new().depends_on(self.depends.clone());
        self.lend_keys(&mut plugin.scope);
        plugin.scope.is_second_stage = self.is_second_stage;
        plugin.orders = self.orders.clone();
        plugin.remote.pre_filter = self.has_pre_filter.then(pass);
        plugin.remote.filter = self.has_filter.then(pass);
        plugin.scores_in_filter = self.scores_in_filter;
        plugin
    }

    fn lend_keys(&self, scope: &mut Scope) {
        if let Some(applies) = self.applies.clone() {
            scope.applies = Some(Box::new(move |task| lock(&applies)(task)));
        }
        if let Some(write) = self.key.clone() {
            scope.key = Some(Box::new(move |task, key| lock(&write)(task, key)));
        }
    }
}

fn share<T>(function: T) -> Shared<T> {
    Arc::new(Mutex::new(Shielded::new(function)))
}

fn lock<T>(shared: &Shared<T>) -> MutexGuard<'_, Shielded<T>> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

struct PassesAll;

impl Judge<Ask> for PassesAll {
    fn judge<'a>(
        &'a self,
        _: &'a Context<'a>,
        _: &'a Ask,
        _: &'a mut Verdicts,
    ) -> LocalBoxFuture<'a, PluginResult> {
        Box::pin(std::future::ready(Ok(())))
    }
}
