//! Turns that remember past usage.

use posse::{Change, Gang};
use posse_sim::Simulator;

use crate::support::{Fixture, gang, gpu_node, workers};

const CONFIG: &str =
    "tiers = [{ plugins = [{ name = 'fairshare', half_life = '1h' }] }]\nqueues = { a = {}, b = {} }";
const HOUR: u64 = 3_600_000;

fn busy_for_an_hour(config: &str, heavy: Gang) -> Fixture {
    let fixture = Fixture::new(config, [gpu_node("n", 8)]);
    fixture.submit([heavy.renamed("past")]);
    fixture.advance_to(HOUR);
    fixture.apply([Change::forget("past")]);
    fixture
}

/// Which of two gangs for the whole cluster starts, when `a` asks first.
fn winner(fixture: &Fixture) -> String {
    fixture.submit(["a", "b"].map(|queue| gang(queue, 1, 8).queue(queue)));
    let winner = fixture.running().remove(0);
    fixture.apply(["a", "b"].map(Change::forget));
    winner
}

#[test]
fn the_team_that_used_less_yesterday_gets_the_next_turn_and_the_effect_fades() {
    let simulator = Simulator::new();
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/fairshare.toml");
    let report = simulator.run(&simulator.scenario(&path).unwrap()).unwrap();
    let tasks = |gang: String| report.gang(&gang).unwrap().tasks.len();
    // Monday leaves an average of 16 GPUs, which halves each day, and is added to the turn of vision.
    let splits = ["tuesday", "wednesday", "friday", "next-week"]
        .map(|day| ["vision", "speech"].map(|team| tasks(format!("{team}-{day}"))));
    assert_eq!(splits, [[8, 24], [12, 20], [15, 17], [16, 16]]);
}

#[test]
fn it_is_asked_before_proportion_wherever_it_is_listed() {
    let fixture =
        busy_for_an_hour(&CONFIG.replace("[{ name", "['proportion', { name"), gang("", 1, 8).queue("a"));
    fixture.submit(["a", "b"].map(|queue| Gang::new(queue).queue(queue).role(workers(8, 1).min(1))));
    assert_eq!((fixture.nodes("a").len(), fixture.nodes("b").len()), (2, 6));
}

#[test]
fn usage_is_forgotten_after_ten_half_lives() {
    let fixture = busy_for_an_hour(CONFIG, gang("", 1, 8).queue("a"));
    fixture.advance_to(11 * HOUR - 1);
    assert_eq!(winner(&fixture), "b");
    fixture.advance_to(11 * HOUR);
    assert_eq!(winner(&fixture), "a");
}

#[test]
fn users_of_one_queue_take_turns_by_their_past_unless_that_is_switched_off() {
    for (config, expected) in [(CONFIG.to_owned(), 6), (CONFIG.replace("'1h'", "'1h', users = false"), 0)] {
        let fixture = busy_for_an_hour(&config, gang("", 1, 8).user("heavy"));
        fixture.submit(
            ["heavy", "light"]
                .into_iter()
                .flat_map(|user| (0..8).map(move |at| gang(&format!("{user}-{at}"), 1, 1).user(user))),
        );
        let light = fixture.running().iter().filter(|gang| gang.starts_with("light")).count();
        assert_eq!(light, expected, "{config}");
    }
}

#[test]
fn history_outlives_a_reload_and_a_restart() {
    let fixture = busy_for_an_hour(CONFIG, gang("", 1, 8).queue("a"));
    fixture.reload(&CONFIG.replace("1h", "2h"));
    assert_eq!(winner(&fixture), "b");
    let saved = fixture.0.save_history("fairshare").wait().unwrap();

    assert_eq!(fixture.0.save_histories().wait().unwrap(), [("fairshare".into(), saved.clone())]);

    let restarted = Fixture::new(CONFIG, [gpu_node("n", 8)]);
    restarted.advance_to(2 * HOUR);
    assert_eq!(winner(&restarted), "a");
    restarted.0.restore_history("fairshare", &saved).wait().unwrap();
    assert_eq!(winner(&restarted), "b");
    for (plugin, text, expected) in [
        ("fairshare", &saved[..saved.len() - 2], "EOF while parsing"),
        ("fairshare", "{\"format\": 2}", "it has format 2, and this version reads format 1"),
        ("fairshare", &saved.replace("4000", "-1"), "usage[0].average is negative"),
        ("fairshar", &saved, "did you mean `fairshare`?"),
        ("proportion", &saved, "keeps no history"),
    ] {
        let error = restarted.0.restore_history(plugin, text).wait().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(winner(&restarted), "b");
    }
}

/// The release f955ef6 wrote the file.
#[test]
fn a_history_of_format_1_opens_whole() {
    let saved = include_str!("fairshare-format-1.json");
    let fixture = Fixture::new("tiers = [{ plugins = ['fairshare'] }]\nqueues.team = {}", [gpu_node("n", 8)]);
    // The last digit of an average may differ once it has been read.
    let rows = |text: &str| {
        let mut history: serde_json::Value = serde_json::from_str(text).unwrap();
        for row in history["usage"].as_array_mut().unwrap() {
            row["average"] = format!("{:.12}", row["average"].as_f64().unwrap()).into();
        }
        history
    };
    fixture.advance_to(rows(saved)["usage"][0]["time"].as_u64().unwrap());
    fixture.0.restore_history("fairshare", saved).wait().unwrap();
    assert_eq!(rows(&fixture.0.save_history("fairshare").wait().unwrap()), rows(saved));
    fixture.submit([gang("heavy", 1, 8), gang("light", 1, 8).queue("team")]);
    assert_eq!(fixture.running(), ["light"]);
}
