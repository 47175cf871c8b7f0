use std::path::PathBuf;

use posse::{Name, Seconds};
use reqwest::Url;
use serde::{Deserialize, Deserializer, de};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    #[serde(deserialize_with = "url")]
    pub(crate) url: Url,
    #[serde(default)]
    pub(crate) protocol: Protocol,
    /// How long an answer holds, unless its node changes.
    pub(crate) refresh: Option<Seconds>,
    /// Only tasks that ask for one of these are sent.
    #[serde(default)]
    pub(crate) resources: Vec<Name>,
    /// Whether only the nodes that passed the other filters are sent.
    pub(crate) second_stage: Option<bool>,
    pub(crate) max_reply_mib: Option<std::num::NonZeroU16>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) filter_verb: Option<String>,
    pub(crate) prioritize_verb: Option<String>,
    #[serde(default)]
    pub(crate) node_cache_capable: bool,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Protocol {
    #[default]
    Posse,
    Kube,
}

fn url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Url, D::Error> {
    posse_wire::client::parse_url(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}
