//! The running plugins. At the start and at a reload, the new ones are all made before any is put to work.

use actix::Addr;
use actix_rt::Arbiter;
use posse_engine::{Catalog, PluginSetup, Policies};
use posse_model::config::PluginEntry;
use posse_model::{Invalid, limits};
use posse_plugin::host::{self, Handover, Jobs, Makers};

use super::node_cache::{NodeCache, Wake};
use super::plugin_host::PluginHost;
use crate::recipes::{Cookbook, Recipe};
use crate::worker::Worker;
use crate::{Error, Result};

/// A plugin of the next configuration.
pub(crate) struct Recruit {
    recipe: Recipe,
    jobs: Jobs,
    orders: Makers,
    /// `None` if the running instance stays.
    fresh: Option<(PluginHost, Handover)>,
}

pub(crate) struct Fleet {
    /// By name, as the allocator numbers them.
    pub(super) hosts: Vec<PluginHost>,
    /// For the built-in plugins.
    shared: Vec<Worker>,
    next_shared: usize,
    /// Whether the other plugins use those threads too.
    shares_all: bool,
    pub(super) cookbook: Cookbook,
    cache: Addr<NodeCache>,
}

impl Fleet {
    pub(crate) fn new(
        threads: usize,
        shares_all: bool,
        cookbook: Cookbook,
        cache: Addr<NodeCache>,
    ) -> Result<Self> {
        let shared =
            (0..if threads > 1 { threads } else { 0 }).map(|at| Worker::start(format!("posse-builtin-{at}")));
        Ok(Self {
            hosts: Vec::new(),
            shared: shared.collect::<Result<_, _>>()?,
            next_shared: 0,
            shares_all,
            cookbook,
            cache,
        })
    }

    /// Makes the plugins that do not run yet, or not with these arguments.
    pub(crate) fn recruit(
        &mut self,
        recipes: Vec<Recipe>,
    ) -> impl Future<Output = Result<Vec<Recruit>>> + use<> {
        let recruit = |recipe: Recipe| {
            let is_same = |host: &&PluginHost| {
                (&host.recipe.entry.name, &host.recipe.entry.arguments)
                    == (&recipe.entry.name, &recipe.entry.arguments)
            };
            let running = self.hosts.iter().find(is_same).map(|host| (host.jobs, host.orders.clone()));
            let host = running.is_none().then(|| self.host(recipe.clone()));
            async move {
                let Some(mut host) = host else {
                    let (jobs, orders) = running.unwrap_or_default();
                    return Ok(Recruit { recipe, jobs, orders, fresh: None });
                };
                let handover = host.start().await?;
                Ok(Recruit {
                    recipe,
                    jobs: handover.jobs,
                    orders: handover.orders.clone(),
                    fresh: Some((host, handover)),
                })
            }
        };
        let all = futures_util::future::join_all(recipes.into_iter().map(recruit));
        async move {
            let recruits = all.await.into_iter().collect::<Result<Vec<_>>>()?;
            if score_tiers(&recruits).len() > limits::SCORE_TIERS {
                let cause = format!("at most {} tiers may hold score plugins", limits::SCORE_TIERS);
                return Err(Error::Config(Invalid::new(cause).under("tiers")));
            }
            Ok(recruits)
        }
    }

    fn host(&mut self, recipe: Recipe) -> PluginHost {
        let (cache, plugin) = (self.cache.clone(), recipe.entry.name.clone());
        let waker = host::waker(move |time| cache.do_send(Wake { plugin: plugin.clone(), time }));
        let arbiter = (recipe.is_builtin || self.shares_all).then(|| {
            self.next_shared += 1;
            let shared = self.next_shared.checked_rem(self.shared.len());
            shared.map_or_else(Arbiter::current, |at| self.shared[at].handle().clone())
        });
        PluginHost::new(recipe, waker, arbiter)
    }

    /// What the record has to know of these plugins.
    pub(crate) fn policies(&self, recruits: &[Recruit]) -> Policies {
        let mut listed: Vec<&Recruit> = recruits.iter().collect();
        listed.sort_by_key(|recruit| recruit.recipe.place);
        let tiers =
            listed.iter().map(|recruit| (recruit.recipe.entry.clone(), recruit.orders.clone())).collect();
        let cookbook = self.cookbook.clone();
        let named_by = |entry: &PluginEntry| {
            let plugin = entry.name.clone();
            posse_builtins::queues_named_by(entry).into_iter().map(move |queue| (plugin.clone(), queue))
        };
        Policies {
            plugin_names: recruits.iter().map(|recruit| recruit.recipe.entry.name.clone()).collect(),
            named_queues: recruits.iter().map(|recruit| &recruit.recipe.entry).flat_map(named_by).collect(),
            catalog: Catalog::new(tiers, move |entry| cookbook.orders(entry)),
            orders_users: recruits
                .iter()
                .any(|recruit| recruit.jobs.queue_order.is_some_and(|turns| turns.orders_users)),
        }
    }

    /// Puts these plugins in the place of the running ones. Those that go and may be stuck are not waited for.
    pub(crate) fn enlist(
        &mut self,
        recruits: Vec<Recruit>,
        may_be_stuck: impl Fn(usize) -> bool,
    ) -> Vec<PluginSetup> {
        let score_tiers = score_tiers(&recruits);
        let mut before: Vec<Option<PluginHost>> = self.hosts.drain(..).map(Some).collect();
        let mut setups = Vec::new();
        for Recruit { recipe, jobs, orders, fresh } in recruits {
            let (host, scope, local) = match fresh {
                Some((host, handover)) => (Some(host), handover.scope, Some(handover.local)),
                None => {
                    let is_same = |host: &mut PluginHost| host.recipe.entry.name == recipe.entry.name;
                    (before.iter_mut().find_map(|host| host.take_if(is_same)), Default::default(), None)
                }
            };
            let Some(mut host) = host else { continue };
            let Recipe { entry, place, is_builtin, .. } = &recipe;
            setups.push(PluginSetup {
                name: entry.name.clone(),
                score_tier: score_tiers.binary_search(&place.0).unwrap_or(0),
                place: *place,
                weight: entry.weight,
                is_ignorable: entry.ignorable,
                deadline: (!is_builtin).then_some(entry.deadline),
                jobs,
                scope,
                local,
                waker: host.waker.clone(),
            });
            (host.recipe, host.jobs, host.orders) = (recipe, jobs, orders);
            self.hosts.push(host);
        }
        let leaving = before.iter_mut().enumerate().filter(|(at, _)| may_be_stuck(*at));
        leaving.filter_map(|(_, host)| host.as_mut()).for_each(PluginHost::abandon);
        setups
    }
}

fn score_tiers(recruits: &[Recruit]) -> Vec<usize> {
    let scorers = recruits.iter().filter(|recruit| recruit.jobs.node_score || recruit.jobs.group_score);
    let mut tiers: Vec<usize> = scorers.map(|recruit| recruit.recipe.place.0).collect();
    tiers.sort_unstable();
    tiers.dedup();
    tiers
}
