//! Random devices, requests and histories, held against a search of every choice.

use std::time::Duration;

use posse::{Change, Device, DeviceRequest, DeviceRule, Gang, GangState, Node, PlacedTask, Role};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;

use crate::support::{Fixture, seeded};

const COUNTERS: usize = 2;
const COUNTER_SIZE: u32 = 3;

#[derive(Clone, Debug)]
struct Card {
    quarters: u32,
    model: u8,
    root: u8,
    /// A counter, and how much of it.
    draws: Option<(usize, u32)>,
}

/// A request, or one of its alternatives.
#[derive(Clone, Debug)]
struct Wish {
    count: usize,
    quarters: u32,
    model: Option<u8>,
}

#[derive(Clone, Debug)]
struct Job {
    replicas: u32,
    priority: i32,
    requests: Vec<Vec<Wish>>,
    /// Whether a task's roots have to be the same, or have to differ.
    same_root: Option<bool>,
}

fn node(at: usize, cards: &[Card]) -> Node {
    let device = |(at, card): (usize, &Card)| {
        let device = Device::new(at.to_string(), "gpu").amount(f64::from(card.quarters) / 4.0);
        let device =
            device.attribute("model", card.model.to_string()).attribute("root", card.root.to_string());
        card.draws.iter().fold(device, |device, (counter, drawn)| device.draws(counter.to_string(), *drawn))
    };
    let counters = (0..COUNTERS).map(|counter| (counter.to_string(), COUNTER_SIZE));
    Node::new(at.to_string()).counters(counters).devices(cards.iter().enumerate().map(device))
}

fn is_within_counters(cards: &[Card], taken: &[usize]) -> bool {
    let drawn =
        |counter| taken.iter().filter_map(move |at| cards[*at].draws.filter(|draw| draw.0 == counter));
    (0..COUNTERS).all(|counter| drawn(counter).map(|draw| draw.1).sum::<u32>() <= COUNTER_SIZE)
}

impl Wish {
    fn accepts(&self, card: &Card) -> bool {
        card.quarters >= self.quarters && self.model.is_none_or(|model| model == card.model)
    }
}

impl Job {
    fn gang(&self, name: usize) -> Gang {
        let mut role = Role::new("w").replicas(self.replicas);
        for (at, wishes) in self.requests.iter().enumerate() {
            let options = wishes.iter().enumerate().map(|(rank, wish)| {
                let request = DeviceRequest::new("gpu").named(format!("{at}{rank}")).count(wish.count as u32);
                let request = request.amount(f64::from(wish.quarters) / 4.0);
                wish.model.iter().fold(request, |request, model| request.select("model", model.to_string()))
            });
            role = role.device(options.reduce(DeviceRequest::or_else).unwrap());
        }
        let rule = |same| if same { DeviceRule::same("root") } else { DeviceRule::distinct("root") };
        let role = self.same_root.map(rule).into_iter().fold(role, Role::device_rule);
        Gang::new(name.to_string()).priority(self.priority).grace(Duration::ZERO).role(role)
    }

    fn keeps_rule(&self, cards: &[Card], own: &[usize]) -> bool {
        let agrees = |a: &usize, b: &usize, same| a == b || (cards[*a].root == cards[*b].root) == same;
        self.same_root.is_none_or(|same| own.iter().all(|a| own.iter().all(|b| agrees(a, b, same))))
    }

    /// Every set of free cards that would do for one task.
    fn choices(&self, cards: &[Card], taken: &[usize]) -> Vec<Vec<usize>> {
        let subsets =
            || (1..1 << cards.len()).map(|bits| (0..cards.len()).filter(move |at| bits >> at & 1 == 1));
        let mut choices = vec![Vec::new()];
        for wishes in &self.requests {
            let meets = |set: &Vec<usize>| {
                wishes
                    .iter()
                    .any(|wish| wish.count == set.len() && set.iter().all(|at| wish.accepts(&cards[*at])))
            };
            let sets: Vec<Vec<usize>> = subsets().map(Iterator::collect).filter(meets).collect();
            let pairs = choices.iter().flat_map(|own| sets.iter().map(move |set| (own, set)));
            let free =
                pairs.filter(|(own, set)| set.iter().all(|at| !own.contains(at) && !taken.contains(at)));
            choices = free.map(|(own, set)| [&own[..], set].concat()).collect();
        }
        choices
            .retain(|own| self.keeps_rule(cards, own) && is_within_counters(cards, &[taken, own].concat()));
        choices
    }

    fn most_tasks(&self, cards: &[Card], taken: &[usize], up_to: u32) -> u32 {
        let choices = if up_to == 0 { Vec::new() } else { self.choices(cards, taken) };
        let with = |own: &Vec<usize>| 1 + self.most_tasks(cards, &[taken, own].concat(), up_to - 1);
        choices.iter().map(with).max().unwrap_or(0)
    }

    /// Returns the task's cards.
    fn check(&self, task: &PlacedTask, cards: &[Card]) -> Vec<usize> {
        let own = |prefix: String| -> Vec<usize> {
            let grants = task.grants().iter().filter(|grant| grant.request.starts_with(&prefix));
            grants.map(|grant| grant.device.parse().unwrap()).collect()
        };
        for (at, wishes) in self.requests.iter().enumerate() {
            let is_met = |(rank, wish): (usize, &Wish)| {
                let got = own(format!("{at}{rank}"));
                got == own(at.to_string())
                    && got.len() == wish.count
                    && got.iter().all(|at| wish.accepts(&cards[*at]))
            };
            assert!(wishes.iter().enumerate().any(is_met), "{task:?} does not meet request {at}");
        }
        assert!(self.keeps_rule(cards, &own(String::new())), "{task:?} breaks its rule");
        own(String::new())
    }
}

/// Returns the names of the gangs that run.
fn check(cluster: &Fixture, nodes: &[Vec<Card>], jobs: &[Job], capability: Option<u32>) -> Vec<String> {
    let gangs = cluster.0.snapshot().wait().unwrap().gangs;
    let job_of = |gang: &posse::GangStatus| &jobs[gang.name.parse::<usize>().unwrap()];
    let (mut taken, mut quarters) = (vec![Vec::new(); nodes.len()], 0);
    for (gang, task) in gangs.iter().flat_map(|gang| gang.tasks.iter().map(move |task| (gang, task))) {
        let at: usize = task.node().parse().unwrap();
        for card in job_of(gang).check(task, &nodes[at]) {
            assert!(!taken[at].contains(&card), "card {card} of node {at} is held twice");
            taken[at].push(card);
            quarters += nodes[at][card].quarters;
        }
        assert!(is_within_counters(&nodes[at], &taken[at]), "node {at} is overdrawn");
    }
    let usage = cluster.queue("default").resources["gpu"].usage.thousandths();
    assert_eq!(usage as u32, quarters * 250);
    assert!(capability.is_none_or(|most| quarters <= most));
    for gang in gangs.iter().filter(|gang| matches!(gang.state, GangState::Pending | GangState::Admitted)) {
        let job = job_of(gang);
        if let Some(capability) = capability {
            let cost =
                |cards: &[Card], own: &Vec<usize>| own.iter().map(|at| cards[*at].quarters).sum::<u32>();
            let is_affordable = |(cards, taken): (&Vec<Card>, &Vec<usize>)| {
                job.choices(cards, taken).iter().any(|own| quarters + cost(cards, own) <= capability)
            };
            assert!(
                job.replicas > 1 || !nodes.iter().zip(&taken).any(is_affordable),
                "{} waits for quota",
                gang.name
            );
            continue;
        }
        let room = nodes.iter().zip(&taken).map(|(cards, taken)| job.most_tasks(cards, taken, job.replicas));
        assert!(room.sum::<u32>() < job.replicas, "{} waits: {}", gang.name, cluster.reason(&gang.name));
    }
    cluster.running()
}

fn card() -> impl Strategy<Value = Card> {
    let draws = weighted(0.5, (0..COUNTERS, 1..=COUNTER_SIZE));
    (prop::sample::select(vec![1, 2, 4, 4]), 0..2_u8, 0..3_u8, draws)
        .prop_map(|(quarters, model, root, draws)| Card { quarters, model, root, draws })
}

fn job() -> impl Strategy<Value = Job> {
    let counts = prop::sample::select(vec![1, 1, 2]);
    let wish = (counts, prop::sample::select(vec![0, 1, 2, 4]), weighted(0.4, 0..2_u8))
        .prop_map(|(count, quarters, model)| Wish { count, quarters, model });
    (1..4_u32, 0..3, vec(vec(wish, 1..3), 1..3), weighted(0.3, any::<bool>()))
        .prop_map(|(replicas, priority, requests, same_root)| Job { replicas, priority, requests, same_root })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn grants_are_right_nobody_waits_needlessly_and_victims_make_a_start(
        nodes in vec(vec(card(), 1..7), 1..4),
        steps in vec((job(), weighted(0.3, any::<usize>())), 1..8),
        capability in weighted(0.4, 1..12_u32),
    ) {
        let quota = capability.map(|quarters| format!("queues.default.capability.gpu = {}", f64::from(quarters) / 4.0));
        let config = format!("threads = 1\nactions = ['enqueue', 'allocate', 'preempt']\n{}", quota.unwrap_or_default());
        let cluster = Fixture::new(&config, nodes.iter().enumerate().map(|(at, cards)| node(at, cards)));
        let jobs: Vec<Job> = steps.iter().map(|(job, _)| job.clone()).collect();
        let mut running: Vec<String> = Vec::new();
        for (at, (job, ending)) in steps.iter().enumerate() {
            cluster.submit([job.gang(at)]);
            cluster.advance_to(at as u64 * 2000 + 1000);
            let before = std::mem::replace(&mut running, check(&cluster, &nodes, &jobs, capability));
            let has_lost = before.iter().any(|gang| !running.contains(gang));
            assert!(!has_lost || running.iter().any(|gang| !before.contains(gang)), "an eviction started nobody");
            if let Some(gang) = ending.and_then(|pick| running.get(pick % running.len().max(1))) {
                cluster.apply([Change::finish(gang, cluster.placement(gang))]);
            }
            cluster.advance_to(at as u64 * 2000 + 2000);
            running = check(&cluster, &nodes, &jobs, capability);
        }
    }
}
