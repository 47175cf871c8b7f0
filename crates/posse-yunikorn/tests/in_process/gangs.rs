//! Placeholders, and an application's states.

use posse_yunikorn::si::TerminationType;

use crate::support::{Fixture, member};

#[tokio::test]
async fn two_gangs_that_each_need_the_whole_cluster_never_hold_half_each() {
    // Each bit says whose ask comes next, so these are all the ways to interleave three and three.
    for order in (0..64_u32).filter(|order| order.count_ones() == 3) {
        let mut fixture = Fixture::new("", &[("a", 1), ("b", 1), ("c", 1)], None).await;
        fixture.add("x", 3).await;
        fixture.add("y", 3).await;
        let gang = |at: u32| if order >> at & 1 == 1 { "x" } else { "y" };
        for at in 0..6 {
            fixture.send([member(gang(at), &format!("{}{at}", gang(at)), true)]).await;
            fixture.settled().await;
        }
        let (first, second) = (if gang(5) == "x" { "y" } else { "x" }, gang(5));
        fixture.release(first, "", TerminationType::StoppedByRm).await;
        let told = fixture.until(|told| told.placed.keys().any(|key| key.starts_with(second))).await;

        let holders = |keys: &Vec<String>| {
            keys.iter().filter_map(|key| key.get(..1).filter(|gang| *gang != "s")).collect()
        };
        let mut holders: Vec<String> = told.history.iter().map(holders).collect();
        holders.dedup();
        holders.retain(|holders| !holders.is_empty());
        assert_eq!(holders, [first.repeat(3), second.repeat(3)], "{order:06b}");
    }
}

#[tokio::test]
async fn an_application_completes_once_its_unused_placeholders_are_confirmed_gone() {
    let mut fixture = Fixture::new("", &[("a", 2)], None).await;
    fixture.add("job", 2).await;
    fixture
        .send([member("job", "held-0", true), member("job", "held-1", true), member("job", "real", false)])
        .await;
    fixture.until(|told| told.released.len() == 1).await;
    fixture.release("job", "held-0", TerminationType::PlaceholderReplaced).await;
    fixture.release("job", "real", TerminationType::StoppedByRm).await;

    let release = fixture.until(|told| told.released.len() == 3).await.released.remove(2);
    assert_eq!(
        (release.allocation_key.as_str(), release.termination_type()),
        ("held-1", TerminationType::Timeout)
    );
    assert_eq!(fixture.settled().await.states["job"], ["Accepted", "Running", "Completing"]);
    fixture.release("job", "held-1", TerminationType::Timeout).await;
    assert_eq!(fixture.settled().await.states["job"].last().unwrap(), "Completed");

    fixture.add("job", 0).await;
    fixture.send([member("job", "again", false)]).await;
    fixture.until(|told| told.placed.contains_key("again")).await;
}
