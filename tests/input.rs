//! Quantities, times and configurations, good and bad.

use std::time::Duration;

use posse::plugin::{NoArguments, Plugin};
use posse::{Config, Posse, Quantity, Seconds, Total};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn quantities_are_exact_in_thousandths_and_round_up() {
    for (text, thousandths) in [
        ("8", 8000),
        ("+0.7", 700),
        ("700m", 700),
        (" 64 Gi ", (64 << 30) * 1000),
        ("1e3", 1_000_000),
        ("1E-3", 1),
        ("1.5Ki", 1_536_000),
        (".5k", 500_000),
        ("1n", 1),
        ("1.00000000000000000000000000000000000000000001", 1001),
        ("0.0009765625Ki", 1000),
        ("0e9999", 0),
        ("-0", 0),
        ("8Pi", (8 << 50) * 1000),
    ] {
        assert_eq!(text.parse::<Quantity>().map(Quantity::thousandths), Ok(thousandths), "{text}");
    }
    assert_eq!([0.1, 1.1, 1e-9].map(|real| Quantity::try_from(real).unwrap().thousandths()), [100, 1100, 1]);
    assert_eq!(
        [44_300, 25_000, 1_024_000, (60 << 50) * 1000]
            .map(|total| Total::from_thousandths(total).to_string()),
        ["44300m", "25", "1024", "60Pi"]
    );
}

#[test]
fn a_bad_quantity_says_what_is_wrong() {
    for (text, cause) in [
        ("-1m", "is negative"),
        ("-1n", "is negative"),
        ("8.000000000000000001Pi", "above the limit of 8Pi"),
        ("1E", "above the limit"),
        ("1e9999", "above the limit"),
        ("64gi", "did you mean `Gi`?"),
        ("1K", "did you mean `k`?"),
        ("1,5", "is not a quantity"),
        ("1.2.3", "is not a quantity"),
        ("", "is not a quantity"),
        ("NaN", "is not a quantity"),
    ] {
        let error = text.parse::<Quantity>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn times_are_seconds_or_text_with_units() {
    for (text, millis) in [
        ("90", 90_000),
        ("2.5", 2500),
        ("90s", 90_000),
        ("1h30m", 5_400_000),
        ("1h 30m", 5_400_000),
        ("1.5d", 129_600_000),
        ("250ms", 250),
    ] {
        assert_eq!(text.parse(), Ok(Seconds(Duration::from_millis(millis))), "{text}");
    }
    for (text, cause) in [
        ("1H", "did you mean `h`?"),
        ("1h30", "is not a time"),
        ("-1", "not between 0"),
        ("1h-5m", "is not a time"),
        ("inf", "not between 0"),
        ("", "is not a time"),
    ] {
        let error = text.parse::<Seconds>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn a_quantity_equals_integer_arithmetic(whole in 0..100_000_u128, fraction in 0..1_000_000_u128, unit in 0..4_usize) {
        let expected = ((whole * 1_000_000 + fraction) << (10 * unit)).div_ceil(1000);
        let quantity: Quantity = format!("{whole}.{fraction:06}{}", ["", "Ki", "Mi", "Gi"][unit]).parse().unwrap();
        prop_assert_eq!(quantity.thousandths() as u128, expected);
        prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
    }

    #[test]
    fn whatever_parses_reads_back_the_same(text in "[-+0-9.eEKMimshd é]{0,10}") {
        if let Ok(quantity) = text.parse::<Quantity>() {
            prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
        }
        if let Ok(time) = text.parse::<Seconds>() {
            prop_assert_eq!(time.to_string().parse(), Ok(time));
        }
    }
}

#[test]
fn a_bad_configuration_names_the_line_the_key_the_value_and_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("posse.toml");
    for (text, expected) in [
        (
            "\nactions = ['alocate']",
            ":2:12: actions[0] = 'alocate': unknown value `alocate`; did you mean `allocate`?",
        ),
        ("Patience = 1", ":1:1: Patience = 1: unknown key `Patience`; did you mean `patience`?"),
        (
            "[[tiers]]\nplugins = []\n[[tiers]]\nplugins = ['binpak']",
            ":4:12: tiers[1].plugins[0] = 'binpak': unknown plugin `binpak`; did you mean `binpack`?",
        ),
        (
            "[[tiers]]\nplugins = [{ name = 'binpack', wieght = 2 }]",
            ":2:32: tiers[0].plugins[0].wieght = 2: unknown key `wieght`; did you mean `weight`?",
        ),
        ("[[tiers]]\nplugins = [{ name = 'binpack', weight = 0 }]", "weight = 0: a weight is from 1 to 1000"),
        (
            "[[tiers]]\nplugins = [{ name = 'spread', resources.gpu = -1 }]",
            "resources.gpu = -1: expected a whole number from 0 to",
        ),
        ("[[tiers]]\nplugins = ['predicates', 'taints']", "the plugin `taints` is listed twice"),
        ("[[tiers]]\nplugins = [{ weight = 2 }]", ":2:12: tiers[0].plugins[0]: the key `name` is missing"),
        ("[topology]\nlevels = ['ib', 'ib']", ":2:17: topology.levels[1] = 'ib': this level is repeated"),
        ("topology = ['ib']", "topology: expected a table, found a list"),
        ("threads = 0", "threads = 0: expected from 1 to 1024 threads"),
        ("patience = nan", ":1:12: the number nan is out of range"),
        ("\n\nthreads = ", ":3:11: "),
    ] {
        std::fs::write(&path, text).unwrap();
        let error = Posse::builder().config_file(&path).check().unwrap_err().to_string();
        assert!(error.starts_with(path.to_str().unwrap()) && error.contains(expected), "{error}");
    }
}

#[test]
fn a_configuration_reads_the_same_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("posse.toml");
    let text = "\u{feff}# Größe\r\n\r\ntopology.levels = ['é']\r\n";
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(Config::load(&path).unwrap(), Config::default().topology(["é"]));
    }
    std::fs::write(&path, b"\ntopology.levels = ['\xe9']").unwrap();
    assert!(Config::load(&path).unwrap_err().to_string().contains(":2:21: this is not UTF-8 text"));
}

#[test]
fn a_plugin_cannot_take_a_built_ins_name() {
    for name in ["taints", "predicates"] {
        let error = Posse::builder().register(name, |_: NoArguments| Ok(Plugin::new())).check().unwrap_err();
        assert!(error.to_string().contains("that of a built-in"), "{error}");
    }
}
