//! Folds Volcano's scores of fullness into one of `binpack` and `spread`.
//!
//! Listing both would not do: they also rank topology domains, and there they cancel.

use std::collections::{BTreeMap, BTreeSet};

use super::arguments::Arguments;
use super::catalog::TOPOLOGY;
use super::warnings::{Warnings, quoted};

const MAX_RESOURCE_NAME_BYTES: usize = 253;
const CPU_AND_MEMORY: [&str; 2] = ["cpu", "memory"];

/// One score: its weight times a weighted mean over resources.
pub(super) struct Pull {
    plugin: &'static str,
    weight: u32,
    /// Above 0 where full nodes are preferred, and below where empty ones are.
    resources: BTreeMap<String, i64>,
}

impl Pull {
    fn on_cpu_and_memory(arguments: &mut Arguments<'_>, key: &str, default: u32, sign: i64) -> Self {
        let resources = CPU_AND_MEMORY.map(|name| (name.to_owned(), sign)).into();
        Self { plugin: arguments.known.name, weight: arguments.take_weight(key, default), resources }
    }

    /// How much it prefers nodes that are full of these resources.
    fn toward_full(&self, counts: fn(&str) -> bool) -> f64 {
        let all: i64 = self.resources.values().map(|weight| weight.abs()).sum();
        let net: i64 = self.resources.iter().filter(|(name, _)| counts(name)).map(|(_, weight)| weight).sum();
        f64::from(self.weight) * (net as f64 / all.max(1) as f64)
    }
}

pub(super) fn nodeorder(arguments: &mut Arguments<'_>) -> Vec<Pull> {
    vec![
        Pull::on_cpu_and_memory(arguments, "leastrequested.weight", 1, -1),
        Pull::on_cpu_and_memory(arguments, "mostrequested.weight", 0, 1),
    ]
}

pub(super) fn topology(arguments: &mut Arguments<'_>) -> Vec<Pull> {
    vec![Pull::on_cpu_and_memory(arguments, "weight", 1, 1)]
}

pub(super) fn binpack(arguments: &mut Arguments<'_>) -> Vec<Pull> {
    let mut pull = Pull::on_cpu_and_memory(arguments, "binpack.weight", 1, 1);
    for (name, weight) in &mut pull.resources {
        *weight = arguments.take_weight(&format!("binpack.{name}"), 1).into();
    }
    let listed = arguments.left.remove("binpack.resources").unwrap_or_default();
    for name in listed.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        let weight = arguments.take_weight(&format!("binpack.resources.{name}"), 1);
        if check_resource(name, arguments) {
            pull.resources.entry(name.to_owned()).or_insert(weight.into());
        }
    }
    let unlisted: Vec<_> =
        arguments.left.extract_if(.., |key, _| key.starts_with("binpack.resources.")).collect();
    for (key, _) in unlisted {
        arguments.warn(&key, "is ignored: `binpack.resources` does not list that resource");
    }
    vec![pull]
}

pub(super) fn strategy_fit(arguments: &mut Arguments<'_>) -> Vec<Pull> {
    let mut pull = Pull::on_cpu_and_memory(arguments, "resourceStrategyFitWeight", 10, -1);
    let resource_of = |key: &String| Some(key.strip_prefix("resources.")?.rsplit_once('.')?.0.to_owned());
    let names: BTreeSet<String> = arguments.left.keys().filter_map(resource_of).collect();
    if !names.is_empty() {
        pull.resources.clear();
    }
    for name in names {
        let weight = i64::from(arguments.take_weight(&format!("resources.{name}.weight"), 1).max(1));
        let key = format!("resources.{name}.type");
        let strategy = arguments.left.remove(&key).unwrap_or_else(|| "LeastAllocated".to_owned());
        if !["MostAllocated", "LeastAllocated"].contains(&strategy.as_str()) {
            arguments.warn(&key, "is not `MostAllocated`, so it counts as `LeastAllocated`");
        }
        if check_resource(&name, arguments) {
            pull.resources.insert(name, if strategy == "MostAllocated" { weight } else { -weight });
        }
    }
    vec![pull]
}

/// A name that passes needs no escapes in TOML.
fn check_resource(name: &str, arguments: &mut Arguments<'_>) -> bool {
    let is_plain = (1..=MAX_RESOURCE_NAME_BYTES).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    if !is_plain {
        let (name, plugin) = (quoted(name), arguments.known.name);
        arguments
            .warnings
            .add(format!("resource {name} of `{plugin}` is ignored: give each by its exact name"));
    }
    is_plain
}

/// The TOML of the plugin. Other resources than cpu and memory decide first, being the scarce ones.
pub(super) fn choose(pulls: &[Pull], warnings: &mut Warnings) -> String {
    let pulls: Vec<&Pull> = pulls.iter().filter(|pull| pull.weight > 0).collect();
    let net = |counts| pulls.iter().map(|pull| pull.toward_full(counts)).sum::<f64>();
    let nets = [net(|name| !CPU_AND_MEMORY.contains(&name)), net(|_| true)];
    let spreads = nets.into_iter().find(|net| net.abs() > 1e-9).is_some_and(|net| net < 0.0);
    let (name, sign) = if spreads { ("spread", -1) } else { ("binpack", 1) };

    let is_plain = |pull: &Pull| {
        pull.resources.keys().eq(CPU_AND_MEMORY) && pull.resources["cpu"] == pull.resources["memory"]
    };
    let agrees = |pull: &Pull| pull.resources.values().any(|weight| weight * sign > 0);
    let with_weights = || pulls.iter().copied().filter(|pull| !is_plain(pull));
    let leader = with_weights().filter(|pull| agrees(pull)).max_by_key(|pull| pull.weight);
    for Pull { plugin, .. } in with_weights().filter(|pull| leader.is_none_or(|it| it.plugin != pull.plugin))
    {
        warnings
            .add(format!("the resource weights of `{plugin}` are ignored: all scores become one `{name}`"));
    }
    if spreads && pulls.iter().any(|pull| pull.plugin == TOPOLOGY) {
        warnings
            .add(format!("the scores become `spread`, which takes the emptiest domain, unlike `{TOPOLOGY}`"));
    }

    let Some(Pull { plugin, resources, .. }) = leader else { return format!("\"{name}\"") };
    let mut weights = Vec::new();
    let left_out =
        CPU_AND_MEMORY.into_iter().filter(|name| !resources.contains_key(*name)).map(|name| (name, 0));
    for (resource, weight) in left_out.chain(resources.iter().map(|(name, weight)| (&**name, weight * sign)))
    {
        if weight < 0 {
            let resource = quoted(resource);
            warnings.add(format!("resource {resource} of `{plugin}` counts 0: `{name}` goes the other way"));
        }
        let quote = if resource.contains(['.', '/']) { "\"" } else { "" };
        weights.extend((weight != 1).then(|| format!("{quote}{resource}{quote} = {}", weight.max(0))));
    }
    if weights.is_empty() {
        return format!("\"{name}\"");
    }
    format!("{{ name = \"{name}\", resources = {{ {} }} }}", weights.join(", "))
}
