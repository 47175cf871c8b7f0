//! `queues.yaml` as people write and save it.

use posse::{Config, Posse};
use posse_yunikorn::{Conversion, is_queues_file};

const FILE: &str = include_str!("../../../../examples/queues.yaml");

fn convert(bytes: impl AsRef<[u8]>) -> Result<Conversion, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    posse_yunikorn::convert(file.path(), None).map_err(|error| error.to_string())
}

/// The file as a string under a key.
fn held(key: &str) -> String {
    format!("{key}: |\n    {}\n", FILE.replace('\n', "\n    "))
}

#[test]
fn a_conversion_is_a_valid_configuration_with_the_same_quotas() {
    let conversion = convert(FILE).unwrap();
    let config = Config::from_toml(&conversion.toml).unwrap();
    Posse::builder().config(config.clone()).check().unwrap();
    let expected =
        posse::Queue::new().parent("root").guarantee("vcore", 64).guarantee("nvidia.com/gpu", 16).lend(true);
    assert_eq!(
        config.find_queue("root.research"),
        Some(expected.capability("nvidia.com/gpu", 64).max_running(20))
    );
    assert_eq!(conversion.warnings, [] as [String; 0]);
    assert!(
        conversion.left_out.iter().any(|line| line.starts_with("placementrules")),
        "{:?}",
        conversion.left_out
    );
}

#[test]
fn the_file_is_read_however_it_was_saved() {
    let config_map =
        format!("kind: ConfigMap\ndata:\n  queues.yaml: |\n    {}", FILE.replace('\n', "\n    "));
    let upper_case = FILE.replace("name: research", "name: Research");
    for text in [
        format!("\u{feff}---\r\n{}", FILE.replace('\n', "\r\n\r\n")),
        FILE.replace('\n', "\r"),
        format!("{config_map}\n---\nkind: Service\nspec: {{ports: [80]}}"),
        config_map,
        upper_case,
        held("queues.yaml"),
        held("configuration"),
        held("yunikorn:\n yunikornDefaults:\n  service.clusterId: one\n  queues.yaml"),
        held("yunikornDefaults:\n  service.policyGroup: mine\n  mine.yaml"),
        FILE.replace("maxapplications: 20", "maxapplications: \"20\""),
    ] {
        assert!(is_queues_file(&text));
        assert_eq!(convert(text), convert(FILE));
    }
}

#[test]
fn what_is_wrong_or_has_no_equivalent_is_named() {
    let queue = |keys: &str| format!("partitions:\n- queues:\n  - name: q\n    {keys}\n");
    for (text, expected) in [
        (
            queue("maxapplications: many"),
            "\"many\", expected a whole number from 0 to 4294967295 for `maxapplications`",
        ),
        (queue("parent: maybe"), ":4:13: expected true or false"),
        ("a: 1\nqueues.yaml: |\n  partitions:\n  - nme: x\n".to_owned(), ":4:5: unknown field `nme`"),
        ("queues.yaml:\n  partitions: []".to_owned(), "write `queues.yaml: |`"),
        (held("queues.yaml") + "data: {queues.yaml: 'partitions: []'}", "two configurations that differ"),
        (queue("maxapplication: 1"), ":4:5: unknown field `maxapplication`"),
        (queue("resources: {max: {memory: 4GB}}"), "queue root.q: resources.max.memory: unknown unit `GB`"),
        (
            queue("resources: {max: {vcore: 1}, guaranteed: {vcore: 2}}"),
            "queue root.q: resources.guaranteed: 2 vcore is above its max, which is 1",
        ),
        (queue("queues: [{name: a}, {name: A}]"), "the queue root.q.a is there twice"),
        (queue("queues: [{name: a.b}]"), "the queue name `a.b`"),
        (queue("submitacl: a, b c"), "submitacl: expected users, one space and groups"),
        (queue("limits: [{users: [u]}]"), "limits[0]: a limit needs"),
        (queue(&format!("{}{}", "queues: [{name: q, ".repeat(100), "}]".repeat(100))), "epth"),
        (
            queue("") + "  placementrules: [{name: tags}]",
            "placementrules[0].name: unknown rule `tags`; did you mean `tag`?",
        ),
        (queue("properties: {preemption.dealy: 1s}"), "did you mean `preemption.delay`?"),
        (
            queue("properties: {priority.offset: high}"),
            "queue root.q: property priority.offset cannot be `high`",
        ),
        (queue("properties: {quota.preemption.delay: 1s}"), "quota.preemption.delay has no equivalent"),
        (queue("") + "  usergroupresolver: {type: ldap}", "usergroupresolver ldap has no equivalent"),
        (queue("submitacl: u1,*"), "queue root.q: submitacl: the user `*` is not a letter"),
        (queue("properties: {preemption.delay: 0s}"), "preemption.delay cannot be `0s`, so it is `30s`"),
    ] {
        let said = convert(text).map_or_else(|error| error, |conversion| conversion.warnings.join("\n"));
        assert!(said.contains(expected), "{said}");
    }
}
