//! The queue that uses the least of what it deserves goes first, taking the highest of each queue's contended
//! resources.

use posse_plugin::{NoArguments, Plugin, PluginResult, Share};

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    Ok(Plugin::new().queue_key(|queue| {
        queue.shares().iter().filter(|share| share.is_contended()).map(Share::ratio).fold(0.0, f64::max)
    }))
}
