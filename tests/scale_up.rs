//! The fewest new nodes that would start each gang.

use std::time::Duration;

use posse::{Change, Device, DeviceRequest, Error, Gang, Role, Subgroup};

use crate::support::{Fixture, gang, gpu_node, ib_cluster, workers};

const EIGHT_GPUS: &str = "topology.levels = ['ib']
node_templates.big = { resources.gpu = 8, domain_nodes.ib = 4 }\n";

/// A line for each gang that nodes would start, and then one for each that none would.
fn answer(cluster: &Fixture) -> Vec<String> {
    let answer = cluster.0.scale_up().wait().unwrap();
    let helped = answer.gangs.iter().map(|gang| {
        let batches = gang.nodes.iter().map(|nodes| {
            let place = nodes.domain.as_ref().map(|domain| format!(" in {domain}")).unwrap_or_default();
            format!(
                " {} {}{place}{}",
                nodes.count,
                nodes.template,
                if nodes.new_domain { " anew" } else { "" }
            )
        });
        format!("{}:{}", gang.gang, batches.collect::<String>())
    });
    helped.chain(answer.hopeless.iter().map(|of| format!("{}: hopeless", of.gang))).collect()
}

#[test]
fn the_domain_that_lacks_the_fewest_nodes_grows_and_those_nodes_start_the_gang() {
    let cluster = Fixture::new(EIGHT_GPUS, ib_cluster("a", 1).chain(ib_cluster("b", 3)));
    cluster.submit([gang("train", 4, 8).within("ib")]);
    assert_eq!(answer(&cluster), ["train: 1 big in b"]);
    assert_eq!(cluster.0.cluster().wait().unwrap().nodes().len(), 4);
    cluster.apply([Change::upsert_node(gpu_node("b-3", 8).label("ib", "b"))]);
    assert_eq!((cluster.running(), answer(&cluster)), (vec!["train".to_owned()], vec![]));
}

#[test]
fn a_full_domain_does_not_grow_and_no_domain_holds_more_than_its_size() {
    let cluster = Fixture::new(EIGHT_GPUS, ib_cluster("a", 4));
    cluster.submit([gang("runs", 3, 8), gang("two", 2, 8).within("ib"), gang("five", 5, 8).within("ib")]);
    assert_eq!(answer(&cluster), ["two: 2 big anew", "five: hopeless"]);
}

#[test]
fn no_room_is_counted_twice_and_what_one_gang_leaves_serves_the_next() {
    let cluster = Fixture::new(EIGHT_GPUS, ib_cluster("a", 1));
    cluster.submit([gang("first", 3, 4), gang("second", 2, 8), gang("third", 3, 4), gang("fourth", 3, 4)]);
    assert_eq!(answer(&cluster), ["first: 1 big", "second: 2 big", "third: 1 big", "fourth: 2 big"]);
}

#[test]
fn nothing_is_bought_for_a_gang_that_a_quota_a_hold_or_a_selector_stops() {
    let cluster = Fixture::new(&format!("{EIGHT_GPUS}queues.small.capability.gpu = 8"), ib_cluster("a", 1));
    let picky = Gang::new("picky").role(workers(2, 8).select("model", "b200"));
    cluster.submit([gang("capped", 2, 8).queue("small"), gang("held", 2, 8).held(true), picky]);
    assert_eq!(answer(&cluster), ["picky: hopeless"]);
    let reasons = cluster.0.reasons().wait().unwrap();
    assert!(reasons.iter().all(|(gang, reason)| gang == "picky" || !reason.would_more_nodes_help()));
}

#[test]
fn a_gang_behind_a_reservation_is_helped_by_nodes() {
    let config = format!("reserve_after = 0\n{EIGHT_GPUS}");
    let cluster = Fixture::new(&config, ib_cluster("a", 2));
    let lasting = |name: &str, nodes, seconds| gang(name, nodes, 8).estimate(Duration::from_secs(seconds));
    cluster.submit([lasting("runs", 1, 100), lasting("large", 2, 50), lasting("long", 1, 900)]);
    assert!(cluster.reason("long").contains("reserved"), "{}", cluster.reason("long"));
    assert!(cluster.0.reasons().wait().unwrap().iter().all(|(_, reason)| reason.would_more_nodes_help()));
    assert_eq!(answer(&cluster), ["large: 1 big", "long: 1 big"]);
}

#[test]
fn each_role_gets_the_template_that_suits_it() {
    let config = "[node_templates]
        cpu = { labels.kind = 'cpu', resources.cpu = 32 }
        gpu = { labels.kind = 'gpu', resources = { cpu = 64, gpu = 8 } }
        mig = { labels.kind = 'mig', devices = [{ name = 'part', count = 4, resource = 'mig' }] }";
    let cluster = Fixture::new(config, []);
    let launcher = Role::new("launcher").request("cpu", 1).select("kind", "cpu");
    cluster.submit([
        Gang::new("data").role(Role::new("w").replicas(2).request("cpu", 32)),
        Gang::new("mixed").role(launcher).role(workers(3, 8)),
        Gang::new("parts").role(Role::new("w").replicas(5).device(DeviceRequest::new("mig"))),
    ]);
    let mut lines = answer(&cluster);
    lines[1] = lines[1].replace("1 cpu 3 gpu", "3 gpu 1 cpu");
    assert_eq!(lines, ["data: 2 cpu", "mixed: 3 gpu 1 cpu", "parts: 2 mig"]);
}

#[test]
fn a_template_is_like_its_nodes_and_stops_at_its_most() {
    let config = "node_templates.h100 = { labels.model = 'h100', max_nodes = 4 }";
    let cluster = Fixture::new(config, [gpu_node("n", 4).label("model", "h100")]);
    cluster.submit([gang("fits", 3, 4), gang("over", 2, 4)]);
    assert_eq!(answer(&cluster), ["fits: 2 h100", "over: hopeless"]);
}

#[test]
fn a_template_is_not_like_a_node_that_has_lost_a_gpu_or_has_a_tainted_one() {
    let devices = |taint: Option<&str>| [taint.into_iter().fold(Device::new("0", "mig"), Device::taint)];
    let nodes = [gpu_node("a", 7), gpu_node("b", 8)]
        .map(|node| node.label("model", "h100").devices(devices(Some("xid:NoSchedule"))));
    let cluster = Fixture::new("node_templates.h100.labels.model = 'h100'", nodes);
    cluster.submit([Gang::new("g").role(workers(2, 8).device(DeviceRequest::new("mig")))]);
    assert_eq!(answer(&cluster), ["g: 2 h100"]);
}

#[test]
fn a_subgroup_or_a_selector_says_which_domain_has_to_grow() {
    let config =
        "topology.levels = ['zone', 'ib']\nnode_templates.big = { resources.gpu = 8, domain_nodes.ib = 4 }";
    for gang in [
        gang("g", 4, 8).within("ib"),
        Gang::new("g").role(workers(4, 8).subgroups(Subgroup::of(4).within("ib"))),
        Gang::new("g").role(workers(4, 8).select("ib", "a")),
    ] {
        let cluster = Fixture::new(config, ib_cluster("a", 3).map(|node| node.label("zone", "z")));
        cluster.submit([gang]);
        assert_eq!(answer(&cluster), ["g: 1 big in z/a"]);
    }
}

#[test]
fn a_hopeless_gang_is_told_what_stands_in_the_way() {
    for (template, expected) in [
        ("labels.model = 'typo'", "t: no node has its labels"),
        ("labels.ib = 'a', max_nodes = 3", "t: it has its `max_nodes`"),
        ("resources.gpu = 8", "t: the level that the gang requires is in neither"),
        ("labels.ib = 'a', domain_nodes.ib = 3", "t: its domains are full"),
        ("resources.gpu = 8, domain_nodes.ib = 4, taints = ['spot:NoSchedule']", "untolerated taint spot"),
    ] {
        let config = format!("topology.levels = ['zone', 'ib']\nnode_templates.t = {{ {template} }}");
        let cluster = Fixture::new(&config, ib_cluster("a", 3).map(|node| node.label("zone", "z")));
        cluster.submit([gang("g", 4, 8).within("ib")]);
        let answer = cluster.0.scale_up().wait().unwrap();
        assert!(
            answer.hopeless.first().is_some_and(|of| of.why.contains(expected)),
            "{template}: {answer:?}"
        );
    }
}

#[test]
fn without_templates_it_says_so() {
    let error = Fixture::new("", []).0.scale_up().wait().unwrap_err();
    assert!(matches!(error, Error::Config(_)) && error.to_string().contains("node_templates"), "{error}");
}
