//! A filter that only takes time.

use std::hash::{DefaultHasher, Hash, Hasher};

use posse::plugin::{Ask, Context, Filter, PluginResult, Verdicts};

/// How often one filter hashes each node's name.
const HASHES: usize = 50;

/// Does the work of so many filters, one after another, and passes every node.
pub struct Costly {
    /// How many.
    pub filters: usize,
}

impl Filter for Costly {
    fn filter(&mut self, cx: &Context<'_>, ask: &Ask, _: &mut Verdicts) -> PluginResult {
        let mut hasher = DefaultHasher::new();
        for node in ask.nodes().iter() {
            let name = cx.cluster().node(node).name();
            (0..self.filters * HASHES).for_each(|_| name.hash(&mut hasher));
        }
        std::hint::black_box(hasher.finish());
        Ok(())
    }
}
