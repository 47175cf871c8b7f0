//! The public traces and scenarios, in the forms that they come in.

use crate::support::{assert_refused, gzip, posse, replay};

const SWF_JOB: &str = "1 0 -1 60 4 -1 -1 4 100 -1 1 1 1 -1 -1 -1 -1 -1\n";
const HOSTS: &str = "ip,DSW,PSW,ASW\nh1,G,P,S\nh2,G,P,S\n";
const ITP: &str = "job_id,submission_time,duration,num_gpu\nodd,0,100,12\nsmall,0,100,4\n";

#[test]
fn any_trace_may_be_gzipped() {
    let pods = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1,1,1,1000\n";
    let nodes = "sn,cpu_milli,memory_mib,gpu,model\nn,1000,1000,8,T4\n";
    let dump = r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}"#;
    for (arguments, first, second) in [
        ("swf a", format!("; MaxProcs: 4\n{SWF_JOB}").as_str(), ""),
        ("itp a --topology b", ITP, HOSTS),
        ("openb a --nodes b --runs 1", pods, nodes),
        ("kube a", dump, ""),
    ] {
        let plain =
            posse(&[("a", first.as_bytes()), ("b", second.as_bytes())], &format!("replay {arguments}"));
        let arguments = arguments.replace(" a", " a.gz").replace(" b", " b.gz");
        let packed =
            posse(&[("a.gz", &gzip(first)), ("b.gz", &gzip(second))], &format!("replay {arguments}"));
        assert_eq!(packed.unwrap(), plain.unwrap(), "{arguments}");
    }
}

#[test]
fn a_gzip_file_is_read_whole_or_refused() {
    let joined = [gzip("; MaxProcs: 4\n"), gzip(SWF_JOB)].concat();
    assert_eq!(replay(&[("a.gz", &joined)], "swf a.gz").unwrap().starts(), ["job-1 0 pool"]);
    for bytes in [&joined[..joined.len() - 9], SWF_JOB.as_bytes()] {
        assert_refused(replay(&[("a.gz", bytes)], "swf a.gz"), "a.gz: cannot read the file's gzip content");
    }
}

#[test]
fn an_swf_log_is_sized_by_its_processors_or_else_its_nodes() {
    let run = |header: &str| replay(&[("a", format!("{header}\n{SWF_JOB}").as_bytes())], "swf a").unwrap();
    for (header, used) in [
        ("; MaxNodes: 8", 0.5),
        ("; MaxProcs: 16\n; MaxNodes: 8", 0.25),
        ("; MaxProcs: -1\n; MaxNodes: 8 (6 2)", 0.5),
    ] {
        assert_eq!(run(header).used("cpu"), used, "{header}");
    }
    run("; MaxNodes: 8").assert_notes(&["each of its 8 MaxNodes is taken as one processor"]);
}

#[test]
fn itp_keeps_a_jobs_gpus_and_says_when_there_are_too_few_hosts() {
    let result =
        replay(&[("a", ITP.as_bytes()), ("b", HOSTS.as_bytes())], "itp a --topology b --hosts 5").unwrap();
    assert_eq!((result.used("gpu"), &result.0["summary"]["end"]), (1.0, &100.into()));
    result.assert_notes(&["only 2 hosts, and not the 5"]);
}

#[test]
fn the_resource_name_past_the_limit_has_its_line() {
    let node = |at: usize| format!("[[nodes]]\nname = 'n{at}'\nresources.r{at} = 1\n");
    let scenario = |count| (0..count).map(node).collect::<String>();
    let error = posse(&[("s.toml", scenario(4097).as_bytes())], "simulate s.toml").unwrap_err();
    assert!(
        error.contains("s.toml:12291:") && error.contains("r4096 = 1: a cluster has at most 4096"),
        "{error}"
    );
}
