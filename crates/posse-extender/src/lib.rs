//! The plugin `extender`: an HTTP webhook filters and scores the nodes, with one request for each task shape.
//!
//! ```
//! let tiers = r#"tiers = [{ plugins = [{ name = "extender", url = "http://127.0.0.1:8000/judge" }] }]"#;
//! posse::Posse::builder().registry(posse_extender::registry()).config(posse::Config::from_toml(tiers)?).check()?;
//! # Ok::<(), posse::Error>(())
//! ```

mod arguments;
mod judgement;
mod kube;
mod native;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use posse::plugin::{Ask, AsyncFilter, Context, Depends, Plugin, PluginResult, Registry, Verdicts};

use arguments::{Arguments, Protocol};
#[doc(hidden)]
pub use kube::Objects;
use webhook::Webhook;

/// The names under which tiers can list a webhook each.
pub const NAMES: &[&str] = &["extender", "extender-2", "extender-3", "extender-4"];

const DEFAULT_REFRESH: Duration = Duration::from_secs(30);

/// The plugin under each of its [`NAMES`].
pub fn registry() -> Registry {
    registry_with(None)
}

/// The same, for a host that has Kubernetes objects. This is not an API.
#[doc(hidden)]
pub fn registry_with(objects: Option<Arc<dyn Objects>>) -> Registry {
    NAMES.iter().fold(Registry::new(), |registry, &name| {
        let objects = objects.clone();
        registry.register(name, move |arguments: Arguments| plugin(arguments, objects.clone()))
    })
}

fn plugin(arguments: Arguments, objects: Option<Arc<dyn Objects>>) -> PluginResult<Plugin> {
    let (mut plugin, webhook) = (Plugin::new().scores_in_filter(), Webhook::new(&arguments)?);
    let kube = match arguments.protocol {
        Protocol::Posse => None,
        Protocol::Kube => {
            let objects = objects.ok_or("the protocol `kube` needs the pods that only `posse kube` has")?;
            plugin = kube::keyed(plugin, objects.clone());
            Some(kube::Caller::new(&arguments, objects))
        }
    };
    if arguments.second_stage.unwrap_or(kube.is_some()) {
        plugin = plugin.second_stage();
    }
    // What kube-scheduler's extenders say depends on the pods that they have seen.
    let usual = if kube.is_some() { Duration::ZERO } else { DEFAULT_REFRESH };
    let (refresh, resources) = (arguments.refresh.map_or(usual, |refresh| refresh.0), arguments.resources);
    Ok(plugin
        .depends_on(if refresh.is_zero() { Depends::Outside } else { Depends::Node })
        .only(move |task| {
            resources.is_empty() || task.needs().requests().iter().any(|(name, _)| resources.contains(name))
        })
        .async_filter(Extender { webhook, kube, refresh }))
}

struct Extender {
    webhook: Webhook,
    kube: Option<kube::Caller>,
    refresh: Duration,
}

impl AsyncFilter for Extender {
    async fn filter(&self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
        let judgement = match &self.kube {
            Some(kube) => kube.ask(&self.webhook, cx, ask).await?,
            None => native::ask(&self.webhook, cx, ask).await?,
        };
        judgement.give(cx.cluster(), verdicts);
        if !self.refresh.is_zero() {
            cx.waker().wake_at(cx.now() + self.refresh);
        }
        Ok(())
    }
}
