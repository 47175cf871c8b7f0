//! The configuration: posse's TOML, or Volcano's conf.

use std::collections::BTreeMap;
use std::path::Path;

use posse::{Action, Builder, Config, Posse};
use posse_input::{Document, Source};
use posse_model::config::Settings;
use serde::de::IgnoredAny;

use crate::{Conversion, Error, volcano_conf};

/// A Job's controller may back off for six minutes before it replaces a pod.
const REPAIR_TIMEOUT: std::time::Duration = std::time::Duration::from_mins(10);

/// Reads a `volcano-scheduler.conf`, or a ConfigMap or Helm values that hold one, and gives posse's TOML for it.
///
/// # Errors
/// [`Error::File`], which names the line.
pub fn convert(path: impl AsRef<Path>) -> Result<Conversion, Error> {
    Ok(volcano_conf::convert(&Source::read(path.as_ref())?)?)
}

/// Checks a configuration in either form, and returns what a conversion would lose.
///
/// # Errors
/// [`Error::File`], which names the line.
pub fn check(path: impl AsRef<Path>) -> Result<Vec<String>, Error> {
    let (config, mut warnings) = parse(Source::read(path.as_ref())?, &Posse::builder())?;
    warnings.extend(Posse::builder().registry(posse_extender::registry()).config(config).warnings()?);
    Ok(warnings)
}

/// Logs what a conversion loses.
pub(crate) fn load(source: Option<Source>, builder: &Builder) -> Result<Config, Error> {
    let (config, warnings) =
        parse(source.unwrap_or_else(|| Source::new("the default configuration", "")), builder)?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(config)
}

fn parse(source: Source, builder: &Builder) -> Result<(Config, Vec<String>), Error> {
    let (source, warnings) = match is_volcano(source.text()) {
        true => volcano_conf::convert(&source)
            .map(|of| (Source::new("the converted configuration", &of.toml), of.warnings))?,
        false => (source, Vec::new()),
    };
    let document = Document::toml(source);
    let mut config: Config = document.decode()?;
    let keys: BTreeMap<String, IgnoredAny> = document.decode()?;
    if !keys.contains_key("repair_timeout") {
        Settings::of_mut(&mut config).repair_timeout.0 = REPAIR_TIMEOUT;
    }
    if !keys.contains_key("actions") {
        // As with Volcano, no pod is evicted for another unless that is asked for.
        config = config.actions([Action::Enqueue, Action::Allocate, Action::Backfill]);
    }
    match builder.clone().registry(posse_extender::registry()).config(config.clone()).check() {
        Err(posse::Error::Config(invalid)) => Err(document.locate(&invalid).into()),
        checked => Ok(checked.map(|()| (config, warnings))?),
    }
}

/// The first line that says anything tells: only in YAML does a colon come before any `=` or `[`.
fn is_volcano(text: &str) -> bool {
    let line = text
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with('#'))
        .unwrap_or_default();
    line.starts_with(['-', '{']) || line.chars().find(|c| [':', '=', '['].contains(c)) == Some(':')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_form_of_configuration_evicts_unless_it_says_so() {
        for (text, preempts) in [
            ("", false),
            ("# preempt: no\n[topology]\nlevels = ['a:b']", false),
            ("actions = ['allocate', 'preempt']", true),
            ("actions: allocate, backfill", false),
            ("\u{feff}# = [\r\n---\r\nactions: \"allocate, preempt\"\r\n", true),
        ] {
            let config = load(Some(Source::new("file", text)), &Posse::builder()).unwrap();
            assert_eq!(
                (config.has_action(Action::Preempt), config.has_action(Action::Reclaim)),
                (preempts, false),
                "{text}"
            );
        }
    }
}
