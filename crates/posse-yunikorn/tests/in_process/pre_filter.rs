//! Each answer of `PreFilterPredicates`, for an allocation and for a reservation.

use std::sync::Arc;
use std::time::Duration;

use posse_yunikorn::si::{self, TerminationType};
use posse_yunikorn::{CallbackResult, Fit, Predicates, async_trait};
use tokio::sync::watch;

use crate::support::{Fixture, ask, member};

#[derive(Clone, Copy, Debug)]
enum Answer {
    Failed,
    Nodes(&'static [&'static str]),
    /// Later than `patience`.
    Slow(&'static [&'static str]),
    /// Later than the deadline.
    Silent,
    Error,
    Panic,
}

/// Gives its answer for the ask `subject` in one mode, and allows all else.
struct Scripted {
    answer: Answer,
    allocate: bool,
    /// How often it has answered, or given up.
    calls: watch::Sender<u32>,
}

struct Counts<'a>(&'a watch::Sender<u32>);

impl Drop for Counts<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|calls| *calls += 1);
    }
}

#[async_trait]
impl Predicates for Scripted {
    async fn pre_filter_predicates(
        &self,
        args: si::PreFilterPredicatesArgs,
    ) -> CallbackResult<si::PreFilterPredicatesResponse> {
        let is_subject = args.allocation_key == "subject" && args.allocate == self.allocate;
        let _counts = is_subject.then(|| Counts(&self.calls));
        let (success, nodes) = match self.answer {
            _ if !is_subject => (true, &[][..]),
            // With a failure the nodes mean nothing.
            Answer::Failed => (false, &["b"][..]),
            Answer::Nodes(nodes) => (true, nodes),
            Answer::Slow(nodes) => {
                tokio::time::sleep(Duration::from_millis(300)).await;
                (true, nodes)
            }
            Answer::Silent => std::future::pending().await,
            Answer::Error => return Err("it is down".into()),
            Answer::Panic => panic!("the test asked for it"),
        };
        let feasible_nodes = nodes.iter().map(|node| (node.to_string(), si::Empty {})).collect();
        Ok(si::PreFilterPredicatesResponse { success, feasible_nodes })
    }
}

async fn scripted(answer: Answer, allocate: bool) -> (Fixture, watch::Receiver<u32>) {
    let config = "reserve_after = 0\ntiers = [{ plugins = ['priority', { name = 'resource-manager', deadline = '1s' }] }]";
    let (calls, counted) = watch::channel(0);
    (
        Fixture::new(config, &[("a", 2), ("b", 2)], Some(Arc::new(Scripted { answer, allocate, calls })))
            .await,
        counted,
    )
}

/// With no score, `a` is the first choice.
const CASES: [(Answer, Option<&str>); 9] = [
    (Answer::Failed, None),
    (Answer::Nodes(&[]), Some("a")),
    (Answer::Nodes(&["b"]), Some("b")),
    (Answer::Nodes(&["b", "unknown"]), Some("b")),
    (Answer::Nodes(&["unknown"]), None),
    (Answer::Slow(&["b"]), Some("b")),
    (Answer::Silent, None),
    (Answer::Error, None),
    (Answer::Panic, None),
];

#[tokio::test]
async fn an_allocation_goes_only_where_the_pre_filter_allows() {
    for (answer, expected) in CASES {
        let (mut fixture, mut calls) = scripted(answer, true).await;
        fixture.send([ask("app", "subject", 1)]).await;
        calls.changed().await.unwrap();
        fixture.until(|told| expected.is_none() || told.placed.contains_key("subject")).await;
        assert_eq!(fixture.settled().await.placed.get("subject").map(String::as_str), expected, "{answer:?}");
        assert!(expected.is_none() || *calls.borrow() == 1, "{answer:?} was asked for more than once");
    }
}

#[tokio::test]
async fn a_reservation_holds_only_a_node_that_the_pre_filter_allows() {
    for (answer, reserved) in CASES {
        let (mut fixture, mut calls) = scripted(answer, false).await;
        let running = ["a", "b"]
            .map(|node| si::Allocation { node_id: node.into(), ..ask("app", &format!("on-{node}"), 1) });
        fixture.send(running.into_iter().chain([ask("app", "subject", 2)])).await;
        calls.changed().await.unwrap();
        fixture.settled().await;

        fixture.send([ask("app", "small-0", 1), ask("app", "small-1", 1)]).await;
        let expected: Vec<&str> = ["a", "b"].into_iter().filter(|node| Some(*node) != reserved).collect();
        fixture
            .until(|told| told.placed.keys().filter(|key| key.starts_with("small")).count() >= expected.len())
            .await;
        let placed = fixture.settled().await.placed;
        let mut used: Vec<&String> =
            placed.iter().filter(|(key, _)| key.starts_with("small")).map(|(_, node)| node).collect();
        used.sort();
        assert_eq!(used, expected, "{answer:?}");
    }
}

/// Keeps the ask `real` off the node `a`.
struct Picky;

#[async_trait]
impl Predicates for Picky {
    async fn predicates(&self, args: si::PredicatesArgs) -> CallbackResult<Fit> {
        let is_refused = (args.allocation_key.as_str(), args.node_id.as_str()) == ("real", "a");
        Ok(if is_refused { Fit::Refused("port in use".into()) } else { Fit::Allowed })
    }
}

#[tokio::test]
async fn a_real_ask_that_may_not_have_its_placeholders_node_takes_another() {
    let mut fixture = Fixture::new("", &[("a", 1), ("b", 1)], Some(Arc::new(Picky))).await;
    fixture.add("gang", 1).await;
    fixture
        .send([
            si::Allocation { node_id: "a".into(), ..member("gang", "held", true) },
            member("gang", "real", false),
        ])
        .await;
    let release = fixture.until(|told| !told.released.is_empty()).await.released.remove(0);
    assert_eq!(
        (release.allocation_key.as_str(), release.termination_type()),
        ("held", TerminationType::PlaceholderReplaced)
    );
    assert_eq!(fixture.settled().await.placed.get("real"), None);
    fixture.release("gang", "held", TerminationType::PlaceholderReplaced).await;
    assert_eq!(fixture.until(|told| told.placed.contains_key("real")).await.placed["real"], "b");
}
