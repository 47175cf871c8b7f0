//! Turns the tiers and the registry into the list of plugins to start.

use std::sync::Arc;

use posse_builtins::{PREDICATES, PREDICATES_ALIAS};
use posse_input::also_allowing;
use posse_model::config::{Config, PluginEntry, Settings};
use posse_model::{Invalid, Name};
use posse_plugin::Registry;
use posse_plugin::host::{self, Factory};

/// How to make one configured plugin.
#[derive(Clone)]
pub(crate) struct Recipe {
    pub(crate) entry: PluginEntry,
    pub(crate) factory: Arc<dyn Factory>,
    /// Its tier, and its place in that tier.
    pub(crate) place: (usize, usize),
    pub(crate) is_builtin: bool,
}

/// The plugins to start, sorted by name.
pub(crate) fn recipes(config: &Config, own: &Registry) -> Result<Vec<Recipe>, Invalid> {
    let builtins = posse_builtins::registry();
    let builtin_count = host::factories(&builtins).len();
    let registry = builtins.merge(own.clone());
    let known = host::factories(&registry);
    let position = |name: &str| known.iter().position(|(known, _)| known == name);
    if let Some((_, (name, _))) = known
        .iter()
        .enumerate()
        .find(|(at, (name, _))| position(name) != Some(*at) || name == PREDICATES_ALIAS)
    {
        return Err(Invalid::new(format!(
            "the plugin name `{name}` is registered twice, or is that of a built-in"
        )));
    }
    let recipe = |entry: PluginEntry, place| {
        let choices = known.iter().map(|(name, _)| name.as_str()).chain([PREDICATES_ALIAS]);
        let at = position(&entry.name).ok_or_else(|| Invalid::unknown("plugin", &entry.name, choices))?;
        let factory = known[at].1.clone();
        let checked = host::shield(|| Ok(factory.check(&entry.arguments))).map_err(Invalid::new)?;
        checked.map_err(|invalid| also_allowing(invalid, &PluginEntry::COMMON_KEYS))?;
        let is_ignorable = entry.ignorable && !PREDICATES.contains(&entry.name.as_str());
        Ok::<_, Invalid>(Recipe {
            entry: PluginEntry { ignorable: is_ignorable, ..entry },
            factory,
            place,
            is_builtin: at < builtin_count,
        })
    };

    let mut recipes: Vec<Recipe> = Vec::new();
    let tiers = &Settings::of(config).tiers;
    for (tier, listed) in tiers.iter().enumerate() {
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
                recipes.push(recipe(PluginEntry { name, ..entry.clone() }, (tier, at)).map_err(locate)?);
            }
        }
    }
    for name in PREDICATES {
        if recipes.iter().all(|recipe| recipe.entry.name != name) {
            recipes.push(recipe(PluginEntry::named(name.into()), (tiers.len(), 0))?);
        }
    }
    recipes.sort_by(|a, b| a.entry.name.cmp(&b.entry.name));
    Ok(recipes)
}
