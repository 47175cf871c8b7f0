//! Good files with random damage. Each is read or refused with a message, and nothing panics.

use posse::{Config, Quantity, Seconds, Taint};
use posse_sim::Simulator;
use posse_sim::traces::{Itp, Openb, Swf};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tempfile::TempDir;

use crate::support::seeded;

const SCENARIO: &str = include_str!("../examples/eviction.toml");
const JSON: &str = r#"{"nodes": [{"name": "n", "count": 2, "resources": {"gpu": 8}}], "until": "1h",
    "gangs": [{"name": "g", "at": 1.5, "roles": [{"name": "w", "replicas": 4, "subgroup": {"size": 2}}]}],
    "events": [{"at": 9, "action": "resize", "gang": "g", "role": "w", "replicas": 2}]}"#;
const SWF: &str = "; MaxProcs: 8\n1 0 0 100 4 -1 -1 4 90 -1 1 1 1 -1 -1 -1 -1 -1\n2 5 0 10 8 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1\n";
const JOBS: &str = "job_id,submission_time,duration,num_gpu\nbig,10,100,16\nsmall,20,5,1\n";
const HOSTS: &str = "ip,DSW,PSW,ASW\nh1,G,P1,S1\nh2,G,P1,S2\n";
const PODS: &str =
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\np,1000,64,1,500,T4|V100\nq,0,0,2,1000,\n";
const NODES: &str = "sn,cpu_milli,memory_mib,gpu,model\nn,8000,512,2,T4\n";

/// What parsers trip over.
const PIECES: [&[u8]; 30] = [
    b"",
    b"0",
    b"-1",
    b".",
    b"e",
    b"1e400",
    b"4294967296",
    b"9223372036854775807",
    b"18446744073709551616",
    b"nan",
    b"inf",
    b"Ei",
    b"m",
    b"\"",
    b"'",
    b"\\",
    b"[",
    b"]",
    b"{",
    b"}",
    b",",
    b";",
    b"\t",
    b"=",
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\xf0\x9f\x92\xa5",
];

/// Each edit puts a piece in the place of up to three bytes.
fn damaged(text: &'static str) -> impl Strategy<Value = Vec<u8>> {
    vec((any::<Index>(), 0..4_usize, select(&PIECES[..])), 1..4).prop_map(move |edits| {
        edits.into_iter().fold(text.as_bytes().to_vec(), |mut bytes, (at, cut, piece)| {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + cut), piece.iter().copied());
            bytes
        })
    })
}

fn saved<const N: usize>(files: [(&str, &[u8]); N]) -> (TempDir, [std::path::PathBuf; N]) {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    let paths = files.map(|(name, _)| folder.path().join(name));
    (folder, paths)
}

/// A refusal is bad input, and is short and printable.
fn assert_read_or_refused<T>(result: Result<T, posse_sim::Error>) {
    if let Err(error) = result {
        let text = error.to_string();
        assert!(!matches!(error, posse_sim::Error::Runtime(_)), "{text}");
        assert!(text.len() < 4000 && text.chars().all(|c| c == '\n' || !c.is_control()), "{text:?}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_value_that_is_read_prints_as_one_that_reads_the_same(bytes in prop_oneof![damaged("1.5Gi"), damaged("12e-3"), damaged("1h30m"), damaged("a=b:NoSchedule")]) {
        let text = String::from_utf8_lossy(&bytes);
        if let Ok(quantity) = text.parse::<Quantity>() {
            assert_eq!(quantity.to_string().parse(), Ok(quantity));
        }
        if let Ok(time) = text.parse::<Seconds>() {
            assert_eq!(time.to_string().parse(), Ok(time));
        }
        if let Ok(taint) = Taint::try_from(&*text) {
            assert_eq!(Taint::try_from(&*taint.to_string()), Ok(taint));
        }
    }

    #[test]
    fn scenarios_and_configurations(toml in damaged(SCENARIO), json in damaged(JSON), config in damaged(include_str!("../config/teams.toml"))) {
        let (_folder, [toml, json, config]) = saved([("a.toml", &toml), ("a.json", &json), ("config.toml", &config)]);
        [toml, json].iter().for_each(|path| assert_read_or_refused(Simulator::new().scenario(path)));
        assert_read_or_refused(Config::load(config).map_err(Into::into));
    }

    #[test]
    fn traces(log in damaged(SWF), jobs in damaged(JOBS), hosts in damaged(HOSTS), pods in damaged(PODS), nodes in damaged(NODES)) {
        let (_bad, [log, jobs, hosts, pods, nodes]) = saved([("a", &log), ("b", &jobs), ("c", &hosts), ("d", &pods), ("e", &nodes)]);
        let good = [("b", JOBS), ("c", HOSTS), ("d", PODS), ("e", NODES)].map(|(name, text)| (name, text.as_bytes()));
        let ((_good, [good_jobs, good_hosts, good_pods, good_nodes]), simulator) = (saved(good), Simulator::new().threads(1));
        assert_read_or_refused(Swf::new(log).scenario(&simulator).and_then(|scenario| simulator.run(&scenario)));
        for (jobs, hosts) in [(jobs, good_hosts), (good_jobs, hosts)] {
            assert_read_or_refused(Itp::new(jobs, hosts).scenario(&simulator));
        }
        for (pods, nodes) in [(pods, good_nodes), (good_pods, nodes)] {
            assert_read_or_refused(Openb::new(pods, nodes).pack(&simulator, []));
        }
    }
}
