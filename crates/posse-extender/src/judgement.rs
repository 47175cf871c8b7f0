//! Turns a webhook's answer into verdicts, with a few short causes whatever it wrote.

use std::collections::BTreeMap;

use posse::Cause;
use posse::plugin::{Cluster, Verdict, Verdicts};

/// What a full node is worth to `binpack`.
const FULL_NODE: f64 = 1_000_000.0;
const MAX_TEXTS: usize = 4;

/// By the names of nodes. Those that the cluster lacks are passed over.
#[derive(Default)]
pub(crate) struct Judgement {
    pub(crate) never: BTreeMap<String, String>,
    pub(crate) not_now: BTreeMap<String, String>,
    /// 1 weighs as much as a full node does for `binpack`.
    pub(crate) scores: Vec<(String, f64)>,
}

impl Judgement {
    pub(crate) fn give(self, cluster: &Cluster, verdicts: &mut Verdicts) {
        let kinds = [(self.never, Verdict::Never as fn(Cause) -> Verdict), (self.not_now, Verdict::NotNow)];
        for (refused, verdict) in kinds {
            let refused: Vec<_> = refused
                .iter()
                .filter_map(|(node, text)| Some((cluster.find(node)?, cause(node, text))))
                .collect();
            let mut counts: BTreeMap<&Cause, usize> = BTreeMap::new();
            refused.iter().for_each(|(_, cause)| *counts.entry(cause).or_default() += 1);
            let mut kept: Vec<(&Cause, usize)> = counts.into_iter().collect();
            if kept.len() > MAX_TEXTS {
                kept.retain(|(_, nodes)| *nodes > 1);
                kept.sort_by_key(|(_, nodes)| std::cmp::Reverse(*nodes));
                kept.truncate(MAX_TEXTS - 1);
            }
            for (node, own) in &refused {
                let is_kept = kept.iter().any(|(cause, _)| *cause == own);
                verdicts.set(*node, verdict(if is_kept { own.clone() } else { Cause::new("refused") }));
            }
        }
        for (node, score) in self.scores {
            cluster.find(&node).inspect(|node| verdicts.set_score(*node, (score * FULL_NODE) as i32));
        }
    }
}

/// Without the node's own name, so that equal causes are counted together.
fn cause(node: &str, text: &str) -> Cause {
    let is_name = |word: &&str| word.trim_matches(|c: char| !c.is_alphanumeric()) == node;
    let words: Vec<&str> = text.split_whitespace().filter(|word| !is_name(word)).take(64).collect();
    if words.is_empty() { Cause::new("refused") } else { Cause::new("refused:").detail(&words.join(" ")) }
}
