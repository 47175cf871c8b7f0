//! Finds the ordering plugins of each queue: the tiers', unless the queue or an ancestor lists its own.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use posse_model::config::{PluginEntry, QueueSettings, Queues};
use posse_model::{Invalid, Name};
use posse_plugin::host::{Maker, Makers};

#[derive(Clone, PartialEq)]
pub(super) struct OrderSetup {
    pub(super) name: Name,
    pub(super) is_ignorable: bool,
    pub(super) is_of_tasks: bool,
    pub(super) maker: Maker,
}

/// One queue's gang orders and task orders, strongest first.
#[derive(Default, PartialEq)]
pub(crate) struct Orders {
    pub(super) list: Vec<OrderSetup>,
    /// Whether one of them has to hear of every change.
    pub(crate) has_state: bool,
    /// Whether one of them orders tasks.
    pub(crate) ranks_tasks: bool,
    /// Whether one of them has to hear of every task.
    pub(crate) follows_tasks: bool,
}

type Create = dyn Fn(&PluginEntry) -> Result<Makers, Invalid> + Send + Sync;

/// The orders that queues can have.
pub struct Catalog {
    /// In the order in which the tiers list them.
    tiers: Vec<(PluginEntry, Makers)>,
    create: Box<Create>,
    /// The plugins that only queues name, by name.
    made: HashMap<Name, Vec<(PluginEntry, Makers)>>,
}

impl Catalog {
    /// `create` makes a plugin that the tiers do not list, or not with these arguments.
    pub fn new(
        tiers: Vec<(PluginEntry, Makers)>,
        create: impl Fn(&PluginEntry) -> Result<Makers, Invalid> + Send + Sync + 'static,
    ) -> Self {
        Self { tiers, create: Box::new(create), made: HashMap::default() }
    }

    /// Refuses a queue that lists a plugin which is unknown, has bad arguments, or is no such order.
    pub fn check(&mut self, queues: &Queues) -> Result<(), Invalid> {
        self.resolve(queues).map(drop)
    }

    /// Each queue whose own `order` leaves out a plugin of the tiers that can hold gangs back, with a warning.
    pub fn warnings(&self, queues: &Queues) -> Vec<(Name, String)> {
        let holds_back = |makers: &Makers| makers.gangs.as_ref().is_some_and(|maker| maker.holds_gangs_back);
        let mut warnings = Vec::new();
        for (plugin, _) in self.tiers.iter().filter(|(_, makers)| holds_back(makers)) {
            let plugin = &plugin.name;
            for (name, queue) in queues.iter() {
                if queue.order.as_ref().is_some_and(|order| order.iter().all(|own| own.name != *plugin)) {
                    let text = format!(
                        "its order leaves out `{plugin}`, so nothing that this plugin of the tiers would hold \
                         back is held here; add it to the order to keep it"
                    );
                    warnings.push((name.clone(), text));
                }
            }
        }
        warnings
    }

    /// Keeps the instances that an earlier catalog made, so that queues whose lists stay keep their orders.
    pub(crate) fn inherit(&mut self, earlier: &Self) {
        self.made = earlier.made.clone();
    }

    /// The orders of every queue. The field of a refusal starts with the queue.
    pub(crate) fn resolve(&mut self, queues: &Queues) -> Result<HashMap<Name, Arc<Orders>>, Invalid> {
        let mut own: HashMap<(&Name, bool), Vec<OrderSetup>> = HashMap::default();
        let list = |queue: &'_ QueueSettings, is_of_tasks| {
            if is_of_tasks { queue.task_order.clone() } else { queue.order.clone() }
        };
        for ((name, queue), is_of_tasks) in queues.iter().flat_map(|queue| [(queue, false), (queue, true)]) {
            let Some(entries) = list(queue, is_of_tasks) else { continue };
            let setups = entries.iter().enumerate().map(|(at, entry)| {
                let key = if is_of_tasks { "task_order" } else { "order" };
                self.find(entry, is_of_tasks).map_err(|invalid| invalid.under_item(key, at).under(name))
            });
            own.insert((name, is_of_tasks), setups.collect::<Result<_, _>>()?);
        }

        let mut shared = HashMap::default();
        let of_queue = |(name, _): (&Name, _)| {
            let nearest = |is_of_tasks| {
                queues.path(name).map(|(name, _)| name).find(|name| own.contains_key(&(name, is_of_tasks)))
            };
            let sources = [false, true].map(|is_of_tasks| (nearest(is_of_tasks), is_of_tasks));
            let orders = shared.entry(sources).or_insert_with(|| {
                let setups = |(source, is_of_tasks)| match source {
                    Some(name) => own[&(name, is_of_tasks)].clone(),
                    None => self
                        .tiers
                        .iter()
                        .filter_map(|(entry, makers)| setup(entry, makers, is_of_tasks))
                        .collect(),
                };
                Arc::new(Orders::new(sources.into_iter().flat_map(setups).collect()))
            });
            (name.clone(), orders.clone())
        };
        Ok(queues.iter().map(of_queue).collect())
    }

    /// Drops the instances that no queue has any more.
    pub(crate) fn prune<'a>(&mut self, in_use: impl Iterator<Item = &'a Arc<Orders>>) {
        let in_use: HashSet<usize> =
            in_use.flat_map(|orders| &orders.list).map(|setup| setup.maker.id()).collect();
        self.made.retain(|_, made| {
            made.retain(|(_, makers)| {
                makers.gangs.iter().chain(&makers.tasks).any(|maker| in_use.contains(&maker.id()))
            });
            !made.is_empty()
        });
    }

    fn find(&mut self, entry: &PluginEntry, is_of_tasks: bool) -> Result<OrderSetup, Invalid> {
        let listed = self.tiers.iter().find(|(listed, _)| entry.stands_for(listed));
        let made = self.made.get(&entry.name).into_iter().flatten().find(|(made, _)| made == entry);
        let found = match listed.or(made) {
            Some(found) => found.clone(),
            None => {
                let made = (entry.clone(), (self.create)(entry)?);
                self.made.entry(entry.name.clone()).or_default().push(made.clone());
                made
            }
        };
        setup(&found.0, &found.1, is_of_tasks).ok_or_else(|| {
            let what = if is_of_tasks { "a gang's tasks" } else { "gangs" };
            Invalid::new(format!("the plugin `{}` does not order {what}", entry.name))
        })
    }
}

fn setup(entry: &PluginEntry, makers: &Makers, is_of_tasks: bool) -> Option<OrderSetup> {
    let maker = if is_of_tasks { makers.tasks.clone() } else { makers.gangs.clone() }?;
    Some(OrderSetup { name: entry.name.clone(), is_ignorable: entry.ignorable, is_of_tasks, maker })
}

impl Orders {
    pub(crate) fn has(&self, plugin: &str) -> bool {
        self.list.iter().any(|order| order.name == plugin)
    }

    fn new(list: Vec<OrderSetup>) -> Self {
        let has = |test: fn(&OrderSetup) -> bool| list.iter().any(test);
        Self {
            has_state: has(|order| order.maker.has_state),
            ranks_tasks: has(|order| order.is_of_tasks),
            follows_tasks: has(|order| order.is_of_tasks && order.maker.has_state),
            list,
        }
    }
}
