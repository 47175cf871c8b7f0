//! Maintenance windows, and the nodes that they keep from taking tasks now or later.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use posse_model::{Name, Node, NodeId, NodeSet, Serviced, Time, Window};

use super::{ClaimKind, Record, promises};
use crate::api::WindowStatus;
use crate::api::change::NEVER;

/// When a window begins, and when it ends.
type Span = (Time, Time);

#[derive(Default)]
pub(crate) struct Maintenance {
    /// Those that have not ended.
    windows: BTreeMap<Serviced, BTreeSet<Span>>,
    count: usize,
    nodes_by_span: BTreeMap<Span, NodeSet>,
    /// Each is hidden from searches.
    pub(crate) under_way: NodeSet,
    /// When a window next begins or ends. After a change it is at once.
    next_change: Option<Time>,
}

impl Maintenance {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.windows.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    pub(crate) fn next_change(&self) -> Option<Time> {
        self.next_change
    }

    /// Those that have not ended by this time.
    pub(crate) fn windows_after(&self, now: Time) -> impl Iterator<Item = Window> {
        let of = |(nodes, spans): (&Serviced, &BTreeSet<Span>)| {
            spans.iter().map(|(from, until)| Window::new(nodes.clone(), *from, *until)).collect::<Vec<_>>()
        };
        self.windows.iter().flat_map(of).filter(move |window| window.until > now)
    }

    /// The nodes with a window that a run over this time would meet.
    pub(crate) fn met_by(&self, start: Time, end: Time) -> NodeSet {
        let mut nodes = NodeSet::new();
        let begun = self.nodes_by_span.range(..(end, Time::ZERO));
        begun.filter(|((_, until), _)| *until > start).for_each(|(_, own)| nodes.union_with(own));
        nodes
    }

    /// When the first window on any of these nodes begins.
    pub(crate) fn first_start_on(&self, nodes: &NodeSet) -> Option<Time> {
        self.nodes_by_span.iter().find(|(_, own)| own.meets(nodes)).map(|((from, _), _)| *from)
    }

    /// The latest time before `end` at which a window begins.
    pub(crate) fn last_start_before(&self, end: Time) -> Option<Time> {
        self.nodes_by_span.range(..(end, Time::ZERO)).next_back().map(|((from, _), _)| *from)
    }

    /// `now`, and each later start from which a run of this length would meet other windows than just before.
    pub(crate) fn turning_points(&self, now: Time, length: Duration) -> BTreeSet<Time> {
        let too_late_for =
            |from: Time| Time::from_millis((from.as_millis() + 1).saturating_sub(length.as_millis() as u64));
        let points = self.nodes_by_span.keys().flat_map(|(from, until)| [too_late_for(*from), *until]);
        points.filter(|time| *time > now).chain([now]).collect()
    }

    /// Follows a node that has come, changed or gone.
    #[inline]
    pub(super) fn follow_node(&mut self, id: NodeId, node: Option<&Node>) {
        if self.is_empty() && self.nodes_by_span.is_empty() {
            return;
        }
        self.nodes_by_span.values_mut().for_each(|nodes| nodes.set(id, false));
        self.next_change = Some(Time::ZERO);
        let Some(node) = node else { return };
        let by_name = self.windows.get(&Serviced::node(node.name()));
        let by_labels =
            self.windows.range(Serviced::Labels(BTreeMap::new())..).filter(|(of, _)| of.includes(node));
        for span in by_name.into_iter().chain(by_labels.map(|(_, spans)| spans)).flatten() {
            self.nodes_by_span.entry(*span).or_default().set(id, true);
        }
    }

    /// Drops what has ended, and returns the nodes that are in a window now.
    fn advance(&mut self, now: Time) -> NodeSet {
        self.windows.values_mut().for_each(|spans| spans.retain(|(_, until)| *until > now));
        self.windows.retain(|_, spans| !spans.is_empty());
        self.count = self.windows.values().map(BTreeSet::len).sum();
        self.nodes_by_span.retain(|(_, until), nodes| *until > now && !nodes.is_empty());
        let times = self.windows.values().flatten().flat_map(|(from, until)| [*from, *until]);
        self.next_change = times.filter(|time| *time > now && *time < NEVER).min();
        self.met_by(now, now + Duration::from_millis(1))
    }
}

pub(super) fn status(record: &Record, window: Window) -> WindowStatus {
    let (store, now) = (&record.nodes.store, record.now);
    let of_span = record.nodes.maintenance.nodes_by_span.get(&(window.from, window.until));
    let nodes: Vec<NodeId> = match &window.nodes {
        Serviced::Node(name) => store.find(name).into_iter().collect(),
        labels => of_span
            .into_iter()
            .flat_map(NodeSet::iter)
            .filter(|node| labels.includes(store.node(*node)))
            .collect(),
    };
    let names: BTreeSet<&Name> = nodes
        .iter()
        .flat_map(|node| store.tasks_on(*node))
        .filter(|task| !task.is_foreign())
        .map(|task| task.gang().name())
        .collect();
    let runs_into_it = |name: &&Name| {
        let gang = record.gangs.find(name).map(|id| &record.gangs[id]).filter(|gang| gang.is_running());
        gang.is_some_and(|gang| gang.expected_end(now).is_none_or(|end| end <= now || end > window.from))
    };
    WindowStatus {
        nodes: nodes.len(),
        gangs: names.into_iter().filter(runs_into_it).cloned().collect(),
        window,
    }
}

pub(super) fn add(record: &mut Record, Window { nodes, from, until, .. }: Window) {
    let maintenance = &mut record.nodes.maintenance;
    if until > record.now && maintenance.windows.entry(nodes.clone()).or_default().insert((from, until)) {
        follow_windows(record, &nodes);
    }
}

pub(super) fn cancel(record: &mut Record, window: &Window) {
    let Some(spans) = record.nodes.maintenance.windows.get_mut(&window.nodes) else { return };
    if spans.extract_if(.., |(from, until)| *from < window.until && window.from < *until).count() > 0 {
        follow_windows(record, &window.nodes);
    }
}

/// Works out anew which windows these nodes have.
fn follow_windows(record: &mut Record, serviced: &Serviced) {
    let store = &record.nodes.store;
    let nodes: Vec<NodeId> = match serviced {
        Serviced::Node(name) => store.find(name).into_iter().collect(),
        Serviced::Labels(_) => store.nodes().iter().filter(|id| serviced.includes(store.node(*id))).collect(),
    };
    record.nodes.maintenance.next_change = Some(Time::ZERO);
    for node in nodes {
        let nodes = &mut record.nodes;
        nodes.maintenance.follow_node(node, Some(nodes.store.node(node)));
        note_change(record, node);
    }
}

/// Begins and ends the windows that are due. The nodes have to be counted after this.
#[inline]
pub(super) fn follow_clock(record: &mut Record) {
    if record.nodes.maintenance.next_change.is_none_or(|time| time > record.now) {
        return;
    }
    let under_way = record.nodes.maintenance.advance(record.now);
    let before = std::mem::replace(&mut record.nodes.maintenance.under_way, under_way.clone());
    for node in under_way.without(&before).iter().chain(before.without(&under_way).iter()) {
        record.nodes.hidden.set(node, under_way.contains(node));
        note_change(record, node);
    }
}

fn note_change(record: &mut Record, node: NodeId) {
    record.nodes.note_for_deciders(node);
    record
        .claims
        .owners_on(node, ClaimKind::Promise)
        .into_iter()
        .for_each(|gang| promises::unsettle(record, gang));
}
