//! Says which selector, taint, counter or rule keeps a task off a node's devices.

use super::device::DeviceSpec;
use super::solver::{Board, Solver, Style, free_count};
use super::ways::{Way, Ways, portion};
use super::{DeviceRule, NamedRoom};
use crate::Cause;

/// `None` if one task fits.
pub(super) fn find(room: &NamedRoom, ways: &Ways<'_>) -> Option<Cause> {
    let mut solver = Solver::new(room, ways, Style::Thrifty);
    if solver.one_by_one(1) == 1 {
        return None;
    }
    let board = Board::of(room);
    let is_short = |way: &Way<'_>| free_count(&board, way) < way.count;
    if let Some(request) = ways.requests.iter().find(|request| request.iter().all(is_short)) {
        // An alternative that only has to wait says more than one that the node could never meet.
        let waiting = request.iter().find(|way| way.candidates.len() >= way.count);
        return Some(match waiting {
            Some(way) => in_use(room, &board, way),
            None => unsuitable(room, request.first()?, ways.rules),
        });
    }
    if solver.has_given_up() {
        return Some(Cause::new("whose devices have too many arrangements to search"));
    }
    if !ways.rules.is_empty() && fits_with_rules(room, ways, |_| false) {
        let alone = (0..ways.rules.len()).find(|rule| !fits_with_rules(room, ways, |at| at == *rule));
        return Some(broken(&ways.rules[alone.unwrap_or(0)]));
    }
    Some(match scarcest_counter(room, &board, ways) {
        Some(counter) => short_of(room, counter),
        None => Cause::new("with too few free devices for all its requests together"),
    })
}

/// For a way that too few devices suit, in use or not: the first test that leaves too few.
fn unsuitable(room: &NamedRoom, way: &Way<'_>, rules: &[DeviceRule]) -> Cause {
    let request = way.request;
    let mut left: Vec<&DeviceSpec> = room.set.devices.iter().map(|device| &*device.0).collect();
    let mut leaves_too_few = |passes: &dyn Fn(&DeviceSpec) -> bool| {
        left.retain(|spec| passes(spec));
        left.len() < way.count
    };
    if room.set.devices.is_empty() {
        return Cause::new("without named devices");
    }
    if leaves_too_few(&|spec| request.resource.as_ref().is_none_or(|resource| *resource == spec.resource)) {
        return Cause::new("with too few devices for").detail(way.name);
    }
    if way.is_plain && leaves_too_few(&|spec| !spec.is_on_request) {
        return Cause::new("where only a device request or a claim gets").detail(way.name);
    }
    if let Some(test) =
        request.selector.iter().find(|test| leaves_too_few(&|spec| test.is_met_by(&spec.attributes)))
    {
        return Cause::new("with too few devices that match").long_detail(&test.describe());
    }
    if leaves_too_few(&|spec| spec.amount >= request.least_amount()) {
        let amount = format!("{:#}", request.least_amount());
        return Cause::new("whose devices that match count as less than its amount,").detail(&amount);
    }
    for (name, asked) in &request.capacities {
        if leaves_too_few(&|spec| portion(spec, name, *asked).is_some()) {
            return Cause::new("with too few devices that have").detail(&format!("{asked} {name}"));
        }
    }
    let mut covering = way.rules.iter().map(|at| rules[*at].attribute());
    if let Some(attribute) = covering.find(|name| leaves_too_few(&|spec| spec.attributes.get(name).is_some()))
    {
        return Cause::new("with too few devices that have").detail(attribute);
    }
    let taint = left.iter().find_map(|spec| spec.untolerated(&request.tolerations));
    Cause::new("with devices tainted").detail(taint.map_or("", |taint| taint.key()))
}

/// For a way that enough devices suit, of which too few are free.
fn in_use(room: &NamedRoom, board: &Board<'_>, way: &Way<'_>) -> Cause {
    let unheld = || way.candidates.iter().filter(|candidate| board.has_room(candidate));
    match unheld().find_map(|candidate| board.lacking_counter(candidate.device)) {
        Some(counter) if unheld().count() >= way.count => short_of(room, counter),
        _ if way.is_plain => Cause::new("insufficient").detail(way.name),
        _ => Cause::new("with too few free devices for").detail(way.name),
    }
}

/// Whether one task would fit if only some of its rules counted.
fn fits_with_rules(room: &NamedRoom, ways: &Ways<'_>, counts: impl Fn(usize) -> bool) -> bool {
    let mut ways = ways.clone();
    for way in ways.requests.iter_mut().flatten() {
        for candidate in &mut way.candidates {
            let values = way.rules.iter().zip(&candidate.values).filter(|(rule, _)| counts(**rule));
            candidate.values = values.map(|(_, value)| *value).collect();
        }
        way.rules.retain(|rule| counts(*rule));
    }
    Solver::new(room, &ways, Style::Thrifty).one_by_one(1) == 1
}

fn broken(rule: &DeviceRule) -> Cause {
    let code = match rule.wants_same() {
        true => "with too few free devices that agree on",
        false => "with too few free devices that differ in",
    };
    Cause::new(code).detail(rule.attribute())
}

/// Where each request fits alone: a counter that runs out when each takes its first free devices.
fn scarcest_counter(room: &NamedRoom, board: &Board<'_>, ways: &Ways<'_>) -> Option<usize> {
    let (mut board, mut lacking) = (board.clone(), None);
    let open = |way: &&Way<'_>| free_count(&Board::of(room), way) >= way.count;
    for way in ways.requests.iter().filter_map(|request| request.iter().find(open)) {
        for _ in 0..way.count {
            match way.candidates.iter().find(|candidate| board.is_free(candidate)) {
                Some(candidate) => board.hold(candidate, 1),
                None => {
                    let mut unheld = way.candidates.iter().filter(|candidate| board.has_room(candidate));
                    lacking = lacking
                        .or_else(|| unheld.find_map(|candidate| board.lacking_counter(candidate.device)));
                }
            }
        }
    }
    lacking
}

/// Equal causes are counted together, so the part of the name that says whose counter it is stays out.
fn short_of(room: &NamedRoom, counter: usize) -> Cause {
    let name = room.set.counters.keys().nth(counter).and_then(|name| name.rsplit('/').next());
    Cause::new("short of the counter").detail(name.unwrap_or_default())
}
