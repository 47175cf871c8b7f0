//! Which gangs the node templates would start. That decides whose pods an autoscaler is told of.

use foldhash::{HashMap, HashSet};
use futures_util::FutureExt;
use posse::{Name, NewNodes, Posse, ScaleUp};
use tokio::task::JoinHandle;
use tokio::time::{Duration, Instant};

use super::Wait;
use super::waits::{BEFORE_DETAIL, UNSCHEDULABLE, WAITING};

/// The answers take at most one part in so many of the time.
const SPACING: u32 = 10;
const LEAST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub(super) enum Verdict {
    /// These would start it. With none, it fits in what the gangs before it leave of theirs.
    Nodes(Vec<NewNodes>),
    /// It lacks room, and no template's nodes would start it, for this reason.
    Hopeless(String),
    /// It waits for something else.
    Unconcerned,
    /// It is too far back in line.
    Unexamined,
}

struct Asking {
    gangs: HashSet<Name>,
    since: Instant,
    /// A report does not wait for it, since binds would wait with it.
    answer: JoinHandle<posse::Result<ScaleUp>>,
}

#[derive(Default)]
pub(super) struct ScaleUps {
    asking: Option<Asking>,
    next: Option<Instant>,
    pub(super) verdicts: HashMap<Name, Verdict>,
}

impl ScaleUps {
    /// Takes in an answer that has come, or else asks for one. True if a later report has more to do.
    pub(super) fn follow(&mut self, posse: &Posse, waits: &HashMap<Name, Wait>) -> bool {
        let waiting = || waits.iter().filter(|(_, wait)| wait.is_for_minimum).map(|(gang, _)| gang);
        self.verdicts.retain(|gang, _| waits.contains_key(gang));
        if let Some(Asking { gangs, since, answer }) =
            self.asking.take_if(|asking| asking.answer.is_finished())
        {
            self.next = Some(Instant::now() + LEAST_PAUSE.max(since.elapsed() * SPACING));
            match tokio::task::unconstrained(answer).now_or_never() {
                Some(Ok(Ok(answer))) => self.verdicts = verdicts(gangs, answer),
                failed => {
                    tracing::warn!("cannot work out which nodes to add: {failed:?}");
                    self.verdicts = gangs.into_iter().map(|gang| (gang, Verdict::Unexamined)).collect();
                }
            }
        } else if self.asking.is_none() && waiting().next().is_some() && self.next <= Some(Instant::now()) {
            let posse = posse.clone();
            let answer = tokio::spawn(async move { posse.scale_up().await });
            self.asking = Some(Asking { gangs: waiting().cloned().collect(), since: Instant::now(), answer });
        }
        self.asking.is_some() || waiting().any(|gang| !self.verdicts.contains_key(gang))
    }

    /// Has a gang's wait say what the templates would do for it.
    pub(super) fn apply(&self, gang: &Name, wait: &mut Wait) {
        match self.verdicts.get(gang) {
            _ if !wait.is_for_minimum => {}
            Some(Verdict::Nodes(nodes)) => {
                wait.reason = UNSCHEDULABLE;
                wait.message += &format!("{BEFORE_DETAIL}It would start {}", describe(nodes));
            }
            Some(Verdict::Hopeless(why)) => {
                wait.reason = WAITING;
                wait.message += &format!("{BEFORE_DETAIL}No node template would start it: {why}");
            }
            Some(Verdict::Unexamined) => {}
            Some(Verdict::Unconcerned) | None => wait.reason = WAITING,
        }
    }
}

fn verdicts(
    asked: HashSet<Name>,
    ScaleUp { gangs, hopeless, unexamined, .. }: ScaleUp,
) -> HashMap<Name, Verdict> {
    let unconcerned = asked.into_iter().map(|gang| (gang, Verdict::Unconcerned));
    let helped = gangs.into_iter().map(|of| (of.gang, Verdict::Nodes(of.nodes)));
    let hopeless = hopeless.into_iter().map(|of| (of.gang, Verdict::Hopeless(of.why)));
    let unexamined = unexamined.into_iter().map(|gang| (gang, Verdict::Unexamined));
    unconcerned.chain(helped).chain(hopeless).chain(unexamined).collect()
}

/// What follows "it would start".
pub(super) fn describe(nodes: &[NewNodes]) -> String {
    let one = |NewNodes { template, count, domain, new_domain, .. }: &NewNodes| {
        let place = domain.as_ref().map(|domain| format!(" in {domain}"));
        let place = place.or(new_domain.then(|| " in one new domain".to_owned())).unwrap_or_default();
        format!("{count} more {template} node{}{place}", if *count == 1 { "" } else { "s" })
    };
    match nodes {
        [] => "on the nodes that the gangs before it need".to_owned(),
        _ => format!("with {}", nodes.iter().map(one).collect::<Vec<_>>().join(" and ")),
    }
}
