//! Reads a `topology.yaml`.

use posse::FileError;
use posse_input::{Source, printable};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::{MessageFormatter, Spanned, UserMessageFormatter};

use super::Expander;
use super::topology::Group;

const MAX_FILE_MIB: usize = 16;
const MAX_DEPTH: usize = 16;

#[derive(Deserialize)]
struct Entry {
    topology: String,
    #[serde(default)]
    cluster_default: bool,
    #[serde(alias = "block", alias = "ring")]
    tree: Option<Members>,
    flat: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Members {
    #[serde(alias = "blocks", alias = "rings")]
    switches: Vec<Spanned<Member>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Member {
    switch: Option<String>,
    block: Option<String>,
    ring: Option<String>,
    nodes: Option<String>,
    children: Option<String>,
}

/// The groups of the cluster's default topology, and its name if the file has several.
pub(super) fn read(source: &Source) -> Result<(Vec<Group>, Option<String>), FileError> {
    let text = source.text();
    if text.len() > MAX_FILE_MIB << 20 {
        return Err(source.error(format!("the file is above the limit of {MAX_FILE_MIB} MiB")));
    }
    let options = serde_saphyr::options! { budget: serde_saphyr::budget! { max_depth: MAX_DEPTH }, with_snippet: false };
    let entries: Vec<Entry> = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let chars = error.location().map_or(0, |location| location.span().offset() as usize);
        source.error_at(
            text.chars().take(chars).map(char::len_utf8).sum(),
            UserMessageFormatter.format_message(&error),
        )
    })?;
    let entry = entries.iter().find(|entry| entry.cluster_default).or(entries.first());
    let entry = entry.ok_or_else(|| source.error("the file has no topology"))?;
    if entry.tree.is_none() && entry.flat.is_none() {
        let name = printable(&entry.topology, 80);
        return Err(source.error(format!("the topology `{name}` is not a `tree`, `block`, `ring` or `flat`")));
    }
    let (mut groups, mut expander) = (Vec::new(), Expander::default());
    for Spanned { value: member, referenced, .. } in entry.tree.iter().flat_map(|members| &members.switches) {
        let at = referenced.span().byte_offset().unwrap_or(0) as usize;
        let names = [("switch", &member.switch), ("block", &member.block), ("ring", &member.ring)];
        let named = names.into_iter().find_map(|(kind, name)| Some((kind, name.clone()?)));
        let (kind, name) =
            named.ok_or_else(|| source.error_at(at, "this item lacks `switch`, `block` or `ring`"))?;
        let mut expand = |list: &Option<String>| {
            expander
                .expand(list.as_deref().unwrap_or_default())
                .map_err(|invalid| source.error_at(at, invalid))
        };
        groups.push(Group {
            at,
            kind,
            name,
            nodes: expand(&member.nodes)?,
            children: expand(&member.children)?,
        });
    }
    Ok((groups, (entries.len() > 1).then(|| entry.topology.clone())))
}
