use posse::{Config, Posse};

use super::*;

const HELM: &str = r#"actions: "enqueue, allocate, backfill"
tiers:
- plugins:
  - name: priority
  - name: gang
    enablePreemptable: false
  - name: conformance
- plugins:
  - name: overcommit
  - name: drf
    enablePreemptable: false
  - name: predicates
  - name: proportion
  - name: nodeorder
  - name: binpack
"#;

/// Converts, and checks what holds for every conversion.
fn converted(text: &str) -> Conversion {
    let conversion = convert(&Source::new("conf", text)).unwrap_or_else(|error| panic!("{error}\n{text}"));
    let Conversion { toml, warnings } = &conversion;
    let config = Config::from_toml(toml).unwrap();
    Posse::builder().config(config).check().unwrap_or_else(|error| panic!("{error}\n{toml}"));
    assert!(
        toml.starts_with("actions = [") && toml.contains("\"conformance\"") && !toml.contains("backfill")
    );
    for (at, warning) in warnings.iter().enumerate() {
        assert!(warning.len() <= 500 && !warning.contains(char::is_control), "{warning}");
        assert!(!warnings[..at].contains(warning), "{warning}");
    }
    conversion
}

fn check(text: &str, part_of_toml: &str, parts_of_warnings: &[&str]) {
    let Conversion { toml, warnings } = converted(text);
    assert!(toml.contains(part_of_toml), "{text}\n{toml}");
    assert_eq!(warnings.len(), parts_of_warnings.len(), "{text}\n{warnings:#?}");
    for (warning, part) in warnings.iter().zip(parts_of_warnings) {
        assert!(warning.contains(part), "{text}\n{warning}");
    }
}

fn with_plugins(plugins: &str) -> String {
    format!("actions: allocate\ntiers:\n- plugins: [{plugins}]\n")
}

fn config_map(conf: &str) -> String {
    let block: String = conf.lines().map(|line| format!("    {line}\n")).collect();
    format!(
        "apiVersion: v1\ndata:\n  volcano-scheduler.conf: |\n{block}kind: ConfigMap\nmetadata:\n  name: é\n"
    )
}

#[test]
fn stock_confs_warn_only_of_overcommit() {
    let toml = r#"actions = ["enqueue", "allocate"]

[[tiers]]
plugins = ["priority", "drf", "proportion", "conformance"]

[[tiers]]
plugins = ["binpack"]
"#;
    check(HELM, toml, &["`overcommit` has no equivalent"]);
    let built_in = HELM.replace("  - name: binpack\n", "").replace("    enablePreemptable: false\n", "");
    check(&built_in, &toml.replace("binpack", "spread"), &["`overcommit`"]);
}

#[test]
fn a_conf_is_read_however_it_was_saved() {
    let item = config_map(HELM).replace('\n', "\n  ");
    for text in [
        format!("\u{feff}{}", HELM.replace('\n', "\r\n")),
        format!("# é\n---\n{HELM}    arguments:\n---\n"),
        format!("{HELM}    arguments:\n      binpack.weight: \"1\" # one\nconfigurations:\n"),
        format!("actions: shuffle\n{HELM}"),
        config_map(HELM),
        config_map(HELM).replace('\n', "\r\n"),
        format!("kind: Namespace\n---\n{}", config_map(HELM)),
        format!("kind: List\nitems:\n- data: {{other: x}}\n- {item}"),
        format!("{{\"data\": {{\"volcano-scheduler.conf\": {HELM:?}}}}}"),
    ] {
        assert_eq!(converted(&text), converted(HELM), "{text}");
    }
}

#[test]
fn the_loss_of_gangs_protection_of_minimums_draws_a_warning() {
    let conf = |switches: &str| {
        format!("actions: allocate, preempt, reclaim\ntiers: [{{plugins: [{{name: gang{switches}}}]}}]")
    };
    check(&conf(""), "preempt", &["keeps `preempt` from", "keeps `reclaim` from"]);
    check(&conf(", enablePreemptable: false"), "preempt", &["keeps `reclaim` from"]);
}

#[test]
fn only_the_evicting_actions_turn_eviction_on() {
    for (text, actions, warnings) in [
        ("actions: allocate, backfill,", r#"["allocate"]"#, &[][..]),
        ("actions: gangreclaim,allocate", r#"["allocate", "reclaim"]"#, &[]),
        ("actions: allocate, preempt, gangpreempt", r#"["allocate", "preempt"]"#, &[]),
        ("actions: allocate, shuffle, shuffle", r#"["allocate"]"#, &["`shuffle` has no equivalent"]),
        ("actions: backfill", "[]", &["nothing is placed"]),
        ("tiers: []", r#"["enqueue", "allocate"]"#, &["names nothing"]),
    ] {
        check(text, &format!("actions = {actions}\n"), warnings);
    }
}

#[test]
fn plugins_keep_their_order_and_follow_their_switches() {
    for (plugins, listed, warnings) in [
        ("{name: drf}, {name: fairshare}, {name: priority}", r#""drf", "fairshare", "priority", "#, &[][..]),
        ("{name: capacity, enableHierarchy: true}, {name: proportion}", r#""proportion", "#, &[]),
        ("{name: drf, enableJobOrder: false}, {name: pdb}, {name: nodegroup}", "", &[]),
        ("{name: drf, enableHierarchy: true}", r#""drf", "#, &["`enableHierarchy` of `drf`"]),
        ("{name: priority, enableJobOrder: false}", r#""priority", "#, &["`enableJobOrder`"]),
        ("{name: priority}, {name: priority}", r#""priority", "#, &["repeated"]),
        ("{name: gang, enableJobReady: true, enableJobOrder: no}", "", &["`enableJobOrder`"]),
        ("{name: conformance, enablePreemptable: false}", "", &["`enablePreemptable`"]),
        (
            "{name: sla, arguments: {sla-waiting-time: 90m}}",
            r#"{ name = "sla", waiting_time = "1h30m" }, "#,
            &["`backfill`"],
        ),
        (
            "{name: sla, arguments: {sla-waiting-time: soon}}",
            r#""sla", "#,
            &["`backfill`", "`soon` is not a time"],
        ),
    ] {
        check(&with_plugins(plugins), &format!("plugins = [{listed}\"conformance\"]"), warnings);
    }
}

#[test]
fn scores_become_one_of_binpack_and_spread() {
    let binpack = |arguments| format!("{{name: nodeorder}}, {{name: binpack, arguments: {{{arguments}}}}}");
    let fit =
        |resources| format!("{{name: resource-strategy-fit, arguments: {{resources: {{{resources}}}}}}}");
    let nodeorder = |arguments| format!("{{name: nodeorder, arguments: {{{arguments}}}}}");
    let topology = ", {name: network-topology-aware}";
    for (plugins, score, warnings) in [
        (String::new(), r#"["binpack"]"#, &[][..]),
        (nodeorder("mostrequested.weight: 2"), r#"["binpack"]"#, &[]),
        (nodeorder("") + topology, r#"["binpack"]"#, &[]),
        (nodeorder("leastrequested.weight: 5") + topology, r#"["spread"]"#, &["emptiest domain"]),
        ("{name: nodeorder, enableNodeOrder: false}".to_owned(), r#"["binpack"]"#, &[]),
        (binpack("binpack.weight: 0, binpack.cpu: 5"), r#"["spread"]"#, &[]),
        (binpack("binpack.weight: 4294967295, binpack.cpu: 4294967295"), "{ cpu = 4294967295 }", &[]),
        (binpack("binpack.weight: -1"), r#"["binpack"]"#, &["`-1` is not a whole number"]),
        (
            binpack("binpack.resources: 'a.io/gpu, b', binpack.resources.a.io/gpu: '8'"),
            r#"{ "a.io/gpu" = 8 }"#,
            &[],
        ),
        (binpack("binpack.resources.gpu: 8"), r#"["binpack"]"#, &["does not list"]),
        (binpack(r#"binpack.resources: "a\"\e""#), r#"["binpack"]"#, &["exact name"]),
        (fit(""), r#"["spread"]"#, &[]),
        (fit("cpu: {weight: 3}"), r#""spread", resources = { memory = 0, cpu = 3 }"#, &[]),
        (fit("cpu: {type: Most}, memory: {weight: 1}"), r#"["spread"]"#, &["counts as `LeastAllocated`"]),
        (fit("a.io/*: {type: MostAllocated}"), r#"["binpack"]"#, &["`a.io/*`", "resource weights"]),
        (
            fit("gpu: {type: MostAllocated, weight: 2}, cpu: {type: LeastAllocated, weight: 9}"),
            r#""binpack", resources = { memory = 0, cpu = 0, gpu = 2 }"#,
            &["`cpu` of `resource-strategy-fit` counts 0"],
        ),
        (binpack("binpack.cpu: 5") + ", " + &fit(""), r#"["spread"]"#, &["weights of `binpack` are ignored"]),
    ] {
        check(&with_plugins(&plugins), score, warnings);
    }
}

#[test]
fn what_is_lost_or_misspelt_is_named() {
    let predicates = |arguments| with_plugins(&format!("{{name: predicates, arguments: {{{arguments}}}}}"));
    let top = |keys| format!("actions: allocate\n{keys}");
    for (text, warnings) in [
        (
            with_plugins("{name: binpak}, {name: binpak}"),
            &["`binpak` is ignored; did you mean `binpack`?"][..],
        ),
        (with_plugins("{name: gang, enabledJobReady: false}"), &["did you mean `enableJobReady`?"]),
        (with_plugins("{name: binpack, argument: {a: 1}}"), &["did you mean `arguments`?"]),
        (with_plugins("{name: usage, arguments: {thresholds: {cpu: 8}}}"), &["`usage`", "`thresholds.cpu`"]),
        (with_plugins(&format!("{{name: \"\\e{}\"}}", "é".repeat(900))), &["unknown plugin"]),
        (predicates("predicate.NodePortsEnable: true"), &[]),
        (predicates("predicate.NodePortsEnable: false"), &["except at `true`"]),
        (predicates("predicate.NodePortEnable: true"), &["did you mean `predicate.NodePortsEnable`?"]),
        (top("metrics: {type: prometheus}\ntier: []"), &["`metrics`", "did you mean `tiers`?"]),
        (top("tiers: [{plugin: []}]"), &["did you mean `plugins`?"]),
        (top("configurations: [{name: alocate}]"), &["did you mean `allocate`?"]),
        (top("configurations: [{name: gangpreempt, arguments: {maxDomains: 8}}]"), &["`maxDomains`"]),
    ] {
        check(&text, "", warnings);
    }
    let junk: String = (0..5000).map(|number| format!("{{name: p{number}}},")).collect();
    assert!(converted(&with_plugins(&junk)).warnings[200].contains("left out"));
}

#[test]
fn an_error_names_its_line_and_cause() {
    let misspelt = "# é\ntiers: []\nactions: alocate\n";
    let aliases = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    for (text, place, cause) in [
        (String::new(), "conf:1:1:", "expected `actions` or `tiers`"),
        ("# nothing\nmetrics: {}".to_owned(), "conf:2:", "expected `actions` or `tiers`"),
        ("data: {other.conf: x}".to_owned(), "conf:1:", "`volcano-scheduler.conf` in its `data`"),
        (misspelt.to_owned(), "conf:3:10:", "unknown action `alocate`; did you mean `allocate`?"),
        (config_map(misspelt), "conf:6:14:", "unknown action"),
        (config_map(&format!("\n{misspelt}")).replace('\n', "\r\n"), "conf:7:14:", "unknown action"),
        (format!("data:\n  volcano-scheduler.conf: {misspelt:?}"), "conf:2:", "in line 3 of"),
        ("actions: [allocate]".to_owned(), "conf:1:10:", "`actions` must be one string"),
        ("tiers:\n  plugins: []".to_owned(), "conf:2:", "`tiers` must be a list"),
        ("tiers:\n- plugins:\n  - gang".to_owned(), "conf:3:5:", "needs `name:`"),
        (with_plugins("{name: sla, arguments: 5}"), "conf:3:", "`arguments` must be"),
        ("actions: allocate\n---\nactions: enqueue".to_owned(), "conf:3:", "one document"),
        ("# é\nactions: allocate\ntiers: a: b".to_owned(), "conf:3:", "not allowed"),
        (format!("tiers: {}{}", "[".repeat(200), "]".repeat(200)), "conf:1:", "too large"),
        (format!("a0: &a0 x\n{}", aliases.collect::<String>()), "conf:", "too large"),
        (format!("{HELM}#{}", " ".repeat(1 << 20)), "conf: ", "limit of 1 MiB"),
    ] {
        let error = convert(&Source::new("conf", &text)).unwrap_err().to_string();
        assert!(error.starts_with(place) && error.contains(cause), "{place} {cause}\n{error}");
    }
}

#[test]
fn a_file_that_is_cut_anywhere_converts_or_is_refused() {
    let text = config_map(&format!("# é\n{HELM}"));
    for (end, _) in text.char_indices() {
        if let Ok(Conversion { toml, .. }) = convert(&Source::new("conf", &text[..end])) {
            assert!(Config::from_toml(&toml).is_ok(), "{toml}");
        }
    }
}

#[test]
fn every_action_and_plugin_of_volcano_converts_and_is_in_the_docs() {
    let actions = "enqueue allocate backfill preempt reclaim gangpreempt gangreclaim shuffle";
    let plugins = "priority gang conformance drf proportion capacity overcommit resourcequota sla predicates \
        nodeorder binpack resource-strategy-fit network-topology-aware task-topology nodegroup deviceshare \
        numa-aware usage rescheduling tdm pdb cdp extender fairshare";
    let entries: String = plugins.split(' ').map(|name| format!("{{name: {name}}},")).collect();
    let text = format!("actions: {}\ntiers: [plugins: [{entries}]]", actions.replace(' ', ","));
    assert!(converted(&text).warnings.iter().all(|warning| !warning.contains("unknown")));

    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/volcano.md")).unwrap();
    let first_cells: String =
        page.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next()).collect();
    for name in catalog::names(ACTIONS).chain(catalog::names(PLUGINS)) {
        assert!(first_cells.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn a_conf_is_found_in_helm_values_and_under_its_bare_key() {
    let block = |indent: &str| HELM.lines().map(|line| format!("{indent}{line}\n")).collect::<String>();
    let values = format!("basic: {{}}\ncustom:\n  scheduler_config_override: |\n{}", block("    "));
    for text in [
        values.clone(),
        format!("volcano:\n  custom:\n    scheduler_config_override: |-\n{}", block("      ")),
        format!("volcano-scheduler.conf: |\n{}", block("  ")),
    ] {
        assert_eq!(converted(&text), converted(HELM), "{text}");
    }
    let error = |text: &str| convert(&Source::new("values", text)).unwrap_err().to_string();
    assert!(error(&values.replace("enqueue", "enqeue")).starts_with("values:4:"));
    assert!(
        error("custom:\n  scheduler_config_override: ~")
            .contains("values that set `custom.scheduler_config_override`")
    );
}
