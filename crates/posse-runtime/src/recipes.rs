//! Turns a configuration and the registry into the list of plugins to start.

use std::sync::Arc;

use posse_builtins::{ALWAYS_ON, PREDICATES, PREDICATES_ALIAS, PREFERENCES, REFINEMENT};
use posse_engine::Catalog;
use posse_input::{also_allowing, printable};
use posse_model::config::{Action, Config, PluginEntry, Queues, Settings};
use posse_model::{Invalid, Name};
use posse_plugin::Registry;
use posse_plugin::host::{self, Factory, Makers};

use crate::quota_warnings;

/// How to make one configured plugin.
#[derive(Clone)]
pub(crate) struct Recipe {
    pub(crate) entry: PluginEntry,
    pub(crate) factory: Arc<dyn Factory>,
    /// Its tier, and its place in that tier.
    pub(crate) place: (usize, usize),
    pub(crate) is_builtin: bool,
}

/// The built-in plugins, and then the host's.
#[derive(Clone)]
pub(crate) struct Cookbook {
    registry: Registry,
    builtins: usize,
}

impl Cookbook {
    pub(crate) fn new(own: &Registry) -> Result<Self, Invalid> {
        let builtins = posse_builtins::registry();
        let cookbook =
            Self { builtins: host::factories(&builtins).len(), registry: builtins.merge(own.clone()) };
        let mut names = host::factories(&cookbook.registry).iter().map(|(name, _)| name).enumerate();
        match names.find(|(at, name)| cookbook.position(name) != Some(*at) || *name == PREDICATES_ALIAS) {
            Some((_, name)) => Err(Invalid::new(format!(
                "the plugin name `{name}` is registered twice, or is that of a built-in"
            ))),
            None => Ok(cookbook.clone()),
        }
    }

    /// The same plugins, made in another way.
    pub(crate) fn with_factories(&self, map: impl Fn(&Name, Arc<dyn Factory>) -> Arc<dyn Factory>) -> Self {
        Self { registry: host::map_factories(&self.registry, map), builtins: self.builtins }
    }

    /// Checks a configuration as far as that takes no plugin, and lists those to start, sorted by name.
    pub(crate) fn recipes(&self, config: &Config) -> Result<Vec<Recipe>, Invalid> {
        let settings = Settings::of(config);
        settings.check()?;
        let mut recipes: Vec<Recipe> = Vec::new();
        for (tier, listed) in settings.tiers.iter().enumerate() {
            for (at, entry) in listed.plugins.iter().enumerate() {
                let locate = |invalid: Invalid| invalid.under_item("plugins", at).under_item("tiers", tier);
                let names = if entry.name == PREDICATES_ALIAS {
                    PREDICATES.map(Name::from).to_vec()
                } else {
                    vec![entry.name.clone()]
                };
                for name in names {
                    if recipes.iter().any(|recipe| recipe.entry.name == name) {
                        return Err(locate(Invalid::new(format!("the plugin `{name}` is listed twice"))));
                    }
                    recipes.push(
                        self.recipe(PluginEntry { name, ..entry.clone() }, (tier, at)).map_err(locate)?,
                    );
                }
                for queue in posse_builtins::queues_named_by(entry) {
                    settings
                        .queues
                        .check_leaf(&queue)
                        .map_err(|invalid| locate(invalid.under(&queue).under("queues")))?;
                }
            }
        }
        for name in ALWAYS_ON {
            if recipes.iter().all(|recipe| recipe.entry.name != name) {
                let tier = if PREFERENCES.contains(&name) { 0 } else { settings.tiers.len() };
                recipes.push(self.recipe(PluginEntry::named(name.into()), (tier, 0))?);
            }
        }
        if let [Some(first), Some(second)] =
            REFINEMENT.map(|name| recipes.iter().position(|recipe| recipe.entry.name == name))
            && recipes[second].place < recipes[first].place
        {
            (recipes[first].place, recipes[second].place) = (recipes[second].place, recipes[first].place);
        }
        recipes.sort_by(|a, b| a.entry.name.cmp(&b.entry.name));
        Ok(recipes)
    }

    /// Makes the orders that queues list, on this thread, to see that they are orders.
    pub(crate) fn check_orders(&self, config: &Config, recipes: Vec<Recipe>) -> Result<(), Invalid> {
        let (cookbook, listed): (_, Vec<PluginEntry>) =
            (self.clone(), recipes.into_iter().map(|recipe| recipe.entry).collect());
        let create = move |entry: &PluginEntry| {
            cookbook.orders(listed.iter().find(|listed| entry.stands_for(listed)).unwrap_or(entry))
        };
        Catalog::new(Vec::new(), create)
            .check(&Settings::of(config).queues)
            .map_err(|invalid| invalid.under("queues"))
    }

    /// What is valid in a configuration, and may still not be meant. It makes the tiers' plugins if it has to.
    pub(crate) fn warnings(&self, config: &Config, recipes: Vec<Recipe>) -> Vec<String> {
        let queues = &Settings::of(config).queues;
        let mut warnings = quota_warnings::of(queues);
        warnings.extend(self.order_warnings(queues, recipes));
        warnings.sort_by(|a, b| a.0.cmp(&b.0));
        let of_queues =
            warnings.iter().map(|(queue, text)| format!("queue {}: {text}", printable(queue, 80)));
        let places_nothing = (!config.has_action(Action::Allocate))
            .then(|| "`actions` lacks `allocate`, so no gang is placed".to_owned());
        places_nothing.into_iter().chain(of_queues).collect()
    }

    fn order_warnings(&self, queues: &Queues, recipes: Vec<Recipe>) -> Vec<(Name, String)> {
        if queues.iter().all(|(_, queue)| queue.order.is_none()) {
            return Vec::new();
        }
        let with_orders =
            |recipe: Recipe| self.orders(&recipe.entry).ok().map(|orders| (recipe.entry, orders));
        let catalog =
            Catalog::new(recipes.into_iter().filter_map(with_orders).collect(), |_| Ok(Makers::default()));
        catalog.warnings(queues)
    }

    /// Makes a plugin for its gang and task orders alone.
    pub(crate) fn orders(&self, entry: &PluginEntry) -> Result<Makers, Invalid> {
        let factory = self.recipe(entry.clone(), (0, 0))?.factory;
        let plugin = host::shield(|| factory.create(&entry.arguments));
        let plugin = plugin.map_err(|failure| Invalid::new(format!("plugin {} {failure}", entry.name)))?;
        Ok(host::split(plugin).1.orders)
    }

    fn recipe(&self, entry: PluginEntry, place: (usize, usize)) -> Result<Recipe, Invalid> {
        let known = host::factories(&self.registry);
        let choices = known.iter().map(|(name, _)| name.as_str()).chain([PREDICATES_ALIAS]);
        let unknown = || Invalid::unknown("plugin", &entry.name, choices.filter(|name| entry.name != *name));
        let at = self.position(&entry.name).ok_or_else(unknown)?;
        let factory = known[at].1.clone();
        let checked = host::shield(|| Ok(factory.check(&entry.arguments))).map_err(Invalid::new)?;
        checked.map_err(|invalid| also_allowing(invalid, &PluginEntry::COMMON_KEYS))?;
        let ignorable = entry.ignorable && !PREDICATES.contains(&entry.name.as_str());
        Ok(Recipe {
            entry: PluginEntry { ignorable, ..entry },
            factory,
            place,
            is_builtin: at < self.builtins,
        })
    }

    fn position(&self, name: &str) -> Option<usize> {
        host::factories(&self.registry).iter().position(|(known, _)| known == name)
    }
}
