//! Turns a `volcano-scheduler.conf` into posse's TOML, and says what was lost on the way.

mod arguments;
mod catalog;
mod scores;
#[cfg(test)]
mod tests;
mod warnings;
mod yaml;

use posse::{FileError, Invalid, Seconds};
use posse_input::Source;

use arguments::Arguments;
use catalog::{ACTIONS, Becomes, Known, PLUGINS, POSSE_ACTIONS, SWITCHES};
use warnings::{Warnings, quoted};
use yaml::{Conf, Entry};

/// A Volcano configuration in posse's terms.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Conversion {
    /// A configuration that uses built-in plugins only.
    pub toml: String,
    /// One line for each thing that is unknown or has no equivalent.
    pub warnings: Vec<String>,
}

/// Converts a conf, or the ConfigMap that holds one.
pub(crate) fn convert(source: &Source) -> Result<Conversion, FileError> {
    yaml::read(source, |conf| {
        let mut warnings = Warnings::default();
        let actions = actions(conf, &mut warnings)?;
        let (plugins, score) = plugins(&conf.plugins, &mut warnings);
        warn_of_whole_gangs(conf, &mut warnings);
        for entry in &conf.configurations {
            match catalog::find(ACTIONS, &entry.name) {
                Some(known) => Arguments::new(entry, known, &mut warnings).warn_of_the_rest(),
                None => warnings.unknown("`configurations` entry", &entry.name, "", catalog::names(ACTIONS)),
            }
            let place = format!(" in `configurations` entry {}", quoted(&entry.name));
            entry.switches.keys().for_each(|key| warnings.unknown("key", key, &place, ["arguments", "name"]));
        }
        for key in &conf.other_keys {
            match key.as_str() {
                "metrics" => warnings.add("key `metrics` has no equivalent: posse reads no measured load"),
                _ => warnings.unknown("key", key, "", yaml::TOP_KEYS),
            }
        }
        conf.other_tier_keys.iter().for_each(|key| warnings.unknown("key", key, " in a tier", ["plugins"]));

        let (actions, plugins) = (actions.join(", "), plugins.join(", "));
        let toml = format!(
            "actions = [{actions}]\n\n[[tiers]]\nplugins = [{plugins}]\n\n[[tiers]]\nplugins = [{score}]\n"
        );
        Ok(Conversion { toml, warnings: warnings.into_lines() })
    })
}

/// With `gang`, Volcano's `preempt` and `reclaim` take only the pods above a gang's minimum.
fn warn_of_whole_gangs(conf: &Conf, warnings: &mut Warnings) {
    let Some(gang) = conf.plugins.iter().rfind(|entry| entry.name == "gang") else { return };
    for (action, switch) in [("preempt", "enablePreemptable"), ("reclaim", "enableReclaimable")] {
        let is_off = gang.switches.get(switch).is_some_and(|value| value.eq_ignore_ascii_case("false"));
        if !is_off && conf.actions.iter().any(|(name, _)| name == action) {
            warnings.add(format!(
                "plugin `gang` keeps `{action}` from taking a gang below its minimum, and posse may evict a whole gang; \
                 leave the action out, or mark such gangs `volcano.sh/preemptable: \"false\"`"
            ));
        }
    }
}

/// The TOML of each action.
fn actions(conf: &Conf, warnings: &mut Warnings) -> Result<Vec<String>, yaml::Fault> {
    let mut wanted = Vec::new();
    for (name, offset) in &conf.actions {
        let known = catalog::find(ACTIONS, name).ok_or_else(|| {
            yaml::Fault::at(*offset, Invalid::unknown("action", name, catalog::names(ACTIONS)))
        })?;
        match known.becomes {
            Becomes::Named(action) => wanted.push(action),
            Becomes::Lost(hint) => warnings.add(format!("action `{name}` has no equivalent: {hint}")),
            Becomes::Implied | Becomes::Score(_) => {}
        }
    }
    if conf.actions.is_empty() {
        warnings.add("`actions` names nothing, so `enqueue` and `allocate` are used");
        wanted = vec!["enqueue", "allocate"];
    } else if !wanted.contains(&"allocate") {
        warnings.add("`actions` lacks `allocate`, so nothing is placed");
    }
    Ok(POSSE_ACTIONS
        .iter()
        .filter(|action| wanted.contains(action))
        .map(|name| format!("\"{name}\""))
        .collect())
}

/// The TOML of the orders and guards, and that of the one score plugin.
///
/// Volcano's tier borders are dropped: they matter neither to its orders nor to its scores.
fn plugins(entries: &[Entry], warnings: &mut Warnings) -> (Vec<String>, String) {
    let (mut listed, mut pulls) = (Vec::new(), Vec::new());
    for (known, entry) in once_each(entries, warnings) {
        if let Becomes::Lost(hint) = known.becomes {
            warnings.add(format!("plugin `{}` has no equivalent: {hint}", known.name));
        }
        let is_on = check_switches(known, entry, warnings);
        let mut arguments = Arguments::new(entry, known, warnings);
        match known.becomes {
            Becomes::Named("sla") => listed.extend(Some(sla(&mut arguments)).filter(|_| is_on)),
            Becomes::Named(name) => {
                listed.extend(Some(format!("\"{name}\"")).filter(|toml| is_on && !listed.contains(toml)));
            }
            Becomes::Score(read) => pulls.extend(read(&mut arguments).into_iter().filter(|_| is_on)),
            Becomes::Implied | Becomes::Lost(_) => {}
        }
        arguments.warn_of_the_rest();
    }
    // Volcano honours `volcano.sh/preemptable: false` with any plugins, and posse only with this one.
    listed.push("\"conformance\"".to_owned());
    (listed, scores::choose(&pulls, warnings))
}

fn once_each<'a>(entries: &'a [Entry], warnings: &mut Warnings) -> Vec<(&'static Known, &'a Entry)> {
    let mut found: Vec<(&Known, &Entry)> = Vec::new();
    for entry in entries {
        let Some(known) = catalog::find(PLUGINS, &entry.name) else {
            warnings.unknown("plugin", &entry.name, "", catalog::names(PLUGINS));
            continue;
        };
        if let Some((_, earlier)) = found.iter_mut().find(|(other, _)| other.name == known.name) {
            warnings.add(format!("plugin `{}` is repeated; only its last settings are read", known.name));
            *earlier = entry;
        } else {
            found.push((known, entry));
        }
    }
    found
}

/// Warns of the switches that posse cannot follow, and returns whether they leave the plugin on.
fn check_switches(known: &Known, entry: &Entry, warnings: &mut Warnings) -> bool {
    let stated = |switch: &str| entry.switches.get(switch).map(|value| value.to_lowercase());
    let is_off = |switch: &&str| stated(switch).is_some_and(|value| value == "false");
    let is_on = known.needs.is_empty() || !known.needs.iter().all(is_off);
    for (switch, value) in &entry.switches {
        let Some(&(name, default)) = SWITCHES.iter().find(|(name, _)| name == switch) else {
            let choices = SWITCHES.iter().map(|(name, _)| *name).chain(["arguments"]);
            warnings.unknown("switch", switch, &format!(" of `{}`", known.name), choices);
            continue;
        };
        let posse =
            if known.needs.contains(&name) { is_on } else { default != known.inverts.contains(&name) };
        if !value.eq_ignore_ascii_case(&posse.to_string()) {
            let (value, plugin) = (quoted(value), known.name);
            warnings.add(format!("switch `{name}` of `{plugin}` has no equivalent at {value}"));
        }
    }
    is_on
}

fn sla(arguments: &mut Arguments<'_>) -> String {
    arguments.warnings.add(
        "plugin `sla` only orders gangs; to hold room for one that has waited, add posse's action `backfill`",
    );
    match arguments.take_parsed::<Seconds>("sla-waiting-time", "a time such as 1h30m") {
        Some(time) if !time.0.is_zero() => format!("{{ name = \"sla\", waiting_time = \"{time}\" }}"),
        _ => "\"sla\"".to_owned(),
    }
}
