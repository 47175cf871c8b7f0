//! The queue tree: shares, limits and changes while running.

use posse::{Change, Config, Error, Gang, GangState, Limit, Node, Queue, QueueState, Role};

use crate::support::{Fixture, gang, gpu_node, workers};

fn many(queue: &str, count: usize) -> impl Iterator<Item = Gang> {
    (0..count).map(move |index| gang(&format!("{queue}-{index}"), 1, 1).queue(queue))
}

fn gpus(fixture: &Fixture, queue: &str) -> String {
    fixture.queue(queue).resources["gpu"].usage.to_string()
}

#[test]
fn priority_goes_before_share_but_only_among_siblings() {
    let config =
        "queues = { org = {}, first = { parent = 'org', priority = 1 }, second.parent = 'org', other = {} }";
    let fixture = Fixture::new(config, [gpu_node("n", 8)]);
    fixture.submit(["second", "first", "other"].into_iter().flat_map(|queue| many(queue, 8)));
    assert_eq!(["first", "second", "other"].map(|queue| gpus(&fixture, queue)), ["4", "0", "4"]);
}

#[test]
fn a_stated_share_is_lent_above_the_guarantee_even_to_pinned_work() {
    let fixture = Fixture::new("queues.owner = { guarantee.gpu = 2, deserved.gpu = 6 }", [gpu_node("n", 8)]);
    let pinned = |name, replicas| gang(name, replicas, 1).preemptible(false);
    fixture.submit([pinned("too-many", 7), pinned("fixed", 3), Gang::new("spot").role(workers(8, 1).min(1))]);
    assert_eq!((fixture.running(), fixture.nodes("spot").len()), (vec!["fixed".into(), "spot".into()], 3));
    fixture.apply([Change::cancel("fixed"), Change::cancel("too-many")]);
    fixture.submit(many("owner", 8));
    assert_eq!(
        ["owner", "default"].map(|queue| fixture.queue(queue).resources["gpu"].deserved.to_string()),
        ["6", "2"]
    );
}

#[test]
fn elastic_gangs_of_two_queues_grow_by_their_weights() {
    let fixture = Fixture::new("queues = { a.weight = 3, b = {} }", [gpu_node("n", 400)]);
    fixture.submit(["b", "a"].map(|queue| Gang::new(queue).queue(queue).role(workers(400, 1).min(1))));
    assert_eq!((fixture.nodes("a").len(), fixture.nodes("b").len()), (300, 100));
}

#[test]
fn min_tasks_is_made_up_of_the_roles_that_the_limits_allow() {
    let node = Node::new("n").resource("cpu", 1000).resource("gpu", 1000);
    let fixture = Fixture::new("queues.default.capability = { cpu = 70, gpu = 30 }", [node]);
    let role = |resource: &str| Role::new(resource).replicas(100).min(0).request(resource, 1);
    fixture.submit([Gang::new("mixed").min_tasks(100).role(role("gpu")).role(role("cpu"))]);
    assert_eq!(fixture.nodes("mixed").len(), 100);
}

#[test]
fn users_and_groups_have_limits_over_a_whole_subtree() {
    let org =
        Queue::new().user("*", Limit::new().capability("gpu", 2)).user("ci", Limit::new().max_running(3));
    let org = org.group("interns", Limit::new().capability("gpu", 1));
    let config = Config::default()
        .queue("org", org)
        .queue("a", Queue::new().parent("org"))
        .queue("b", Queue::new().parent("org"));
    let fixture = Fixture::new("", [gpu_node("n", 64)]);
    fixture.0.reload(config).wait().unwrap();
    let of = |user: &str, index: usize| {
        gang(&format!("{user}-{index}"), 1, 1).queue(["a", "b"][index % 2]).user(user)
    };
    fixture.submit((0..4).flat_map(|index| [of("u1", index), of("ci", index)]));
    fixture.submit(["u2", "u3"].map(|user| of(user, 0).group("interns")));
    assert_eq!(fixture.running(), ["u1-0", "ci-0", "u1-1", "ci-1", "ci-2", "u2-0"]);
    assert_eq!(fixture.reason("u1-2"), "needs 1 gpu, and the capability of user u1 in queue org leaves 0");
    assert_eq!(fixture.reason("ci-3"), "user ci in queue org runs as many gangs as max_running allows");
    assert_eq!(
        fixture.reason("u3-0"),
        "needs 1 gpu, and the capability of group interns in queue org leaves 0"
    );
    fixture.apply(["u1-1", "ci-0", "u2-0"].map(Change::cancel));
    assert_eq!(["ci-3", "u3-0"].map(|gang| fixture.state(gang)), [GangState::Running; 2]);
    assert_eq!(gpus(&fixture, "org"), "6");
}

#[test]
fn a_closed_queue_repairs_what_runs_and_starts_nothing_until_it_opens() {
    let fixture =
        Fixture::new("queues = { org = {}, team.parent = 'org' }", [gpu_node("a", 1), gpu_node("b", 1)]);
    fixture.submit([gang("old", 2, 1).queue("team")]);
    fixture.apply([
        Change::upsert_queue(
            "org",
            fixture.0.config().wait().unwrap().find_queue("org").unwrap().state(QueueState::Closed),
        ),
        Change::submit(gang("new", 1, 1).queue("team")),
        Change::remove_node("a"),
        Change::upsert_node(gpu_node("c", 8)),
    ]);
    assert_eq!((fixture.nodes("old").len(), fixture.reason("new")), (2, "queue org is closed".to_owned()));
    fixture.apply([Change::upsert_queue("org", Queue::new())]);
    assert_eq!(fixture.state("new"), GangState::Running);
}

#[test]
fn a_queue_moves_with_what_it_runs_and_goes_once_it_is_empty() {
    let fixture =
        Fixture::new("queues = { old.capability.gpu = 2, team.parent = 'old' }", [gpu_node("n", 8)]);
    fixture.submit(many("team", 4));
    let placement = fixture.placement("team-0");
    fixture.apply([
        Change::remove_queue("old"),
        Change::upsert_queue("team", Queue::new().parent("new")),
        Change::upsert_queue("new", Queue::new().capability("gpu", 3)),
    ]);
    assert_eq!((gpus(&fixture, "new"), fixture.placement("team-0")), ("3".to_owned(), placement));
    let cancels = (0..4).map(|index| Change::cancel(format!("team-{index}")));
    fixture.apply(
        cancels.chain([Change::remove_queue("team"), Change::submit(gang("late", 1, 1).queue("new"))]),
    );
    assert_eq!((fixture.running(), fixture.0.queues().wait().unwrap().len()), (vec!["late".to_owned()], 2));
}

#[test]
fn a_bad_change_to_the_tree_is_refused_with_its_whole_batch() {
    let fixture = Fixture::new(
        "queues = { org = { guarantee.gpu = 4, capability.gpu = 6 }, team.parent = 'org' }",
        [gpu_node("n", 8)],
    );
    fixture.submit(many("team", 1));
    let before = (fixture.0.config().wait().unwrap(), fixture.0.queues().wait().unwrap());
    let child = || Queue::new().parent("org");
    for (change, expected) in [
        (Change::remove_queue("team"), "cannot be removed while it has gangs, such as `team-0`"),
        (Change::remove_queue("org"), "queues.team.parent: unknown queue `org`"),
        (Change::upsert_queue("sub", Queue::new().parent("team")), "queues.team: it cannot become a parent"),
        (Change::upsert_queue("org", Queue::new().parent("team")), "a cycle: org -> team -> org"),
        (Change::upsert_queue("new", child().guarantee("gpu", 5)), "children's guarantees add up to 5"),
        (Change::upsert_queue("new", child().deserved("gpu", 7)), "above the capability 6 of `org`"),
        (
            Change::upsert_queue("new", child().guarantee("gpu", 2).deserved("gpu", 1)),
            "includes the guarantee",
        ),
        (Change::upsert_queue("new", child().weight(0)), "queues.new.weight: a weight is at least 1"),
        (
            Change::upsert_queue("new", child().capability("gpu", -1)),
            "queues.new.capability.gpu: the quantity -1 is negative",
        ),
        (Change::upsert_queue("new", child().order(["fifi"])), "did you mean `fifo`?"),
        (Change::upsert_queue("new", child().task_order(["drf"])), "`drf` does not order a gang's tasks"),
        (Change::upsert_queue("org", Queue::new().reclaimable(false)), "only a queue with no children"),
        (Change::submit(gang("lost", 1, 1).queue("org")), "gangs go only in queues that have no children"),
    ] {
        let batch =
            [Change::upsert_queue("extra", Queue::new()), Change::submit(gang("innocent", 1, 1)), change];
        let error = fixture.0.apply(batch).wait().unwrap_err();
        assert!(
            matches!(error, Error::Invalid { position: 2, .. }) && error.to_string().contains(expected),
            "{error:?}"
        );
        assert_eq!(before, (fixture.0.config().wait().unwrap(), fixture.0.queues().wait().unwrap()));
    }
}

#[test]
fn the_largest_quantities_and_weights_do_not_wrap() {
    let config =
        "queues = { a = { weight = 4294967295, guarantee.memory = '8Pi' }, b = { weight = 4294967295 } }";
    let fixture =
        Fixture::new(config, (0..2000).map(|at| Node::new(at.to_string()).resource("memory", "8Pi")));
    let role = Role::new("main").replicas(1_000_000).request("memory", "8Pi");
    fixture.submit(["a", "b"].map(|queue| Gang::new(queue).queue(queue).role(role.clone())));
    assert_eq!(
        ["a", "b"].map(|queue| fixture.queue(queue).resources["memory"].deserved.to_string()),
        ["8000Pi"; 2]
    );
}

#[test]
fn nodegroup_ties_a_queue_to_labelled_nodes() {
    let config = "queues = { prod = {}, dev = {} }\n[[tiers]]\nplugins = ['binpack', { name = 'nodegroup', queues = \
        { prod = { required = ['a', 'b'], preferred = ['b'] }, dev = { excluded = ['a'], avoided = ['b'] } } }]";
    let fixture =
        Fixture::new(config, ["a", "b", "c"].map(|group| gpu_node(group, 2).label("nodegroup", group)));
    fixture.submit([
        gang("p", 1, 1).queue("prod"),
        gang("d", 1, 1).queue("dev"),
        gang("wide", 4, 1).queue("prod"),
    ]);
    assert_eq!([fixture.nodes("p"), fixture.nodes("d")], [["b"], ["c"]]);
    assert!(fixture.reason("wide").contains("1 outside the queue's node groups (nodegroup)"));
    let child = fixture
        .0
        .apply([Change::upsert_queue("sub", Queue::new().parent("dev")), Change::cancel("d")])
        .wait();
    assert!(
        child
            .unwrap_err()
            .to_string()
            .contains("the plugin `nodegroup` needs it as a queue with no children")
    );
    let misspelt = Config::from_toml(&config.replace("{ prod = { req", "{ prd = { req")).unwrap();
    assert!(fixture.0.reload(misspelt).wait().unwrap_err().to_string().contains("did you mean `prod`?"));
}

#[test]
fn of_two_idle_queues_the_one_that_deserves_nothing_goes_second() {
    let fixture = Fixture::new("queues.owner = { guarantee.gpu = 8, lend = true }", [gpu_node("n", 8)]);
    fixture.submit([gang("borrower", 1, 8), gang("owner", 1, 8).queue("owner")]);
    assert_eq!(fixture.running(), ["owner"]);
}

#[test]
fn guarantees_that_cannot_be_met_draw_warnings() {
    let config = "[queues]\norg.capability.gpu = 8\na = { parent = 'org', guarantee.gpu = 6 }\nb = { parent = 'org', guarantee.gpu = 6 }";
    let fixture = Fixture::new(config, [gpu_node("n", 10)]);
    let warnings = ["org", "a"].map(|queue| fixture.queue(queue).warnings[0].to_string());
    assert_eq!(warnings[0], "the guarantees below it hold back more gpu than its capability lets them use");
    assert_eq!(warnings[1], "its guarantee of gpu cannot be met: there is 4 for it");
}

fn check_warnings(queues: &str) -> Vec<String> {
    let config = Config::from_toml(&format!("[queues]\n{queues}")).unwrap();
    posse::Posse::builder().config(config).warnings().unwrap()
}

#[test]
fn a_check_warns_of_guarantees_that_add_up_to_more_than_an_ancestors_capability() {
    let warning = |sum: u32, queues: &str| {
        vec![format!(
            "queue org: the guarantees of gpu below it add up to {sum}, which is more than its capability 8: {queues}"
        )]
    };
    for (case, team, a, b, expected) in [
        ("children", "", "'org', guarantee.gpu = 6", "'org', guarantee.gpu = 3", warning(9, "`a` 6, `b` 3")),
        ("an exact fit", "", "'org', guarantee.gpu = 5", "'org', guarantee.gpu = 3", vec![]),
        ("two resources", "", "'org', guarantee.gpu = 6", "'org', guarantee.cpu = 6", vec![]),
        ("another tree", "", "'org', guarantee.gpu = 6", "'', guarantee.gpu = 6", vec![]),
        (
            "lent",
            "",
            "'org', guarantee.gpu = 6, lend = true",
            "'org', guarantee.gpu = 3",
            warning(9, "`a` 6, `b` 3"),
        ),
        (
            "grandchildren",
            "",
            "'team', guarantee.gpu = 6",
            "'team', guarantee.gpu = 6",
            warning(12, "`a` 6, `b` 6"),
        ),
        (
            "two depths",
            "",
            "'team', guarantee.gpu = 6",
            "'org', guarantee.gpu = 6",
            warning(12, "`a` 6, `b` 6"),
        ),
        (
            "counted once",
            ", guarantee.gpu = 8",
            "'team', guarantee.gpu = 4",
            "'team', guarantee.gpu = 4",
            vec![],
        ),
        (
            "a parent's own",
            ", guarantee.gpu = 7",
            "'team', guarantee.gpu = 1",
            "'org', guarantee.gpu = 2",
            warning(9, "`b` 2, `team` 7"),
        ),
    ] {
        let queues = format!(
            "org.capability.gpu = 8\nteam = {{ parent = 'org'{team} }}\na = {{ parent = {a} }}\nb = {{ parent = {b} }}"
        );
        assert_eq!(check_warnings(&queues), expected, "{case}");
    }
    let many: String =
        (10..30).map(|at| format!("q{at} = {{ parent = 'org', guarantee.gpu = 1 }}\n")).collect();
    assert_eq!(
        check_warnings(&format!("org.capability.gpu = 8\n{many}")),
        warning(20, "`q10` 1, `q11` 1, `q12` 1, `q13` 1, `q14` 1, `q15` 1, `q16` 1, `q17` 1, and 12 more")
    );
}

#[test]
fn a_check_warns_of_a_capability_above_the_lowest_of_its_ancestors() {
    let warnings = check_warnings(
        "org.capability = { gpu = 8, memory = '1Ti' }
        team = { parent = 'org', capability.gpu = 12 }
        above = { parent = 'team', capability = { gpu = 16, memory = '2Ti' } }
        within = { parent = 'team', capability = { gpu = 8, cpu = 100 } }",
    );
    assert_eq!(
        warnings,
        [
            "queue above: its capability of gpu, 16, is above the capability 8 of `org`",
            "queue above: its capability of memory, 2Ti, is above the capability 1Ti of `org`",
            "queue team: its capability of gpu, 12, is above the capability 8 of `org`",
        ]
    );
}

#[test]
fn a_scenario_moves_a_queue_to_the_root_and_refuses_a_bad_change_before_it_runs() {
    let scenario = |event: &str| {
        let text = "config.queues = { org.capability.gpu = 1, team.parent = 'org' }\nnodes = [{ name = 'n', resources.gpu = 8 }]\n\
            gangs = [{ name = 'job', queue = 'team', roles = [{ name = 'main', requests.gpu = 2 }] }]\n[[events]]\nat = 5\naction = 'set-queue'\n";
        posse_sim::Simulator::new().scenario_from_toml(&format!("{text}{event}"))
    };
    let report = posse_sim::Simulator::new().run(&scenario("queue = 'team'\nparent = ''").unwrap()).unwrap();
    assert_eq!(report.gang("job").unwrap().started, Some(posse::Time::from_millis(5000)));
    for (event, expected) in [
        ("queue = 'tem'", "did you mean `team`?"),
        ("queue = 'team'\nguarantee.gpu = 2", "above the capability 1 of `org`"),
        ("queue = 'default'\nparent = 'team'", "gangs go only in queues that have no children"),
        ("queue = 'team'\nreplicas = 2", "unknown key `replicas`; the choices are `queue`"),
    ] {
        let error = scenario(event).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
