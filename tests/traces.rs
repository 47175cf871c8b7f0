//! The trace readers, on made-up rows in the real formats.

use std::path::PathBuf;

use posse_sim::traces::{Itp, Openb, Swf};
use posse_sim::{Report, Simulator};
use tempfile::TempDir;

const HOSTS: &str = "ip,DSW,PSW,ASW\nh1,G,P1,S1\nh2,G,P1,S2\nh3,G,P2,S1\nh4,G,P2,S1\nh5,G,P2,S2\n";
const JOBS: &str = "job_id,submission_time,duration,num_gpu\nbig,10,100,16\nhuge,20,50,24\nsmall,20,5,1\n";

fn file(folder: &TempDir, name: &str, text: &str) -> PathBuf {
    let path = folder.path().join(name);
    std::fs::write(&path, text).unwrap();
    path
}

fn starts(report: &Report) -> Vec<String> {
    let line = |gang: &posse_sim::GangReport| {
        let nodes: Vec<_> = gang.tasks.iter().map(|task| task.node().as_str()).collect();
        format!("{} {:?} {}", gang.name, gang.started.map(|time| time.as_millis() / 1000), nodes.join("+"))
    };
    report.gangs.iter().map(line).collect()
}

fn itp(jobs: &str, hosts: usize) -> Result<Vec<String>, String> {
    let (folder, simulator) = (TempDir::new().unwrap(), Simulator::new());
    let trace = Itp::new(file(&folder, "jobs.csv", jobs), file(&folder, "topo.csv", HOSTS)).hosts(hosts);
    Ok(starts(&simulator.run(&trace.scenario(&simulator).map_err(|error| error.to_string())?).unwrap()))
}

#[test]
fn itp_jobs_stay_under_one_switch_in_the_fewest_racks() {
    assert_eq!(itp(JOBS, 5).unwrap(), ["big Some(10) h3+h4", "huge Some(110) h3+h4+h5", "small Some(20) h5"]);
    assert_eq!(itp(JOBS, 3).unwrap(), ["big Some(10) h3+h4", "huge None ", "small Some(20) h1"]);
}

#[test]
fn a_sheet_reads_the_same_however_it_was_saved() {
    let reordered = "Num GPU,note,Duration,Job ID,Submission Time,\n16,\"a, b\",100.0,big,10,\n24,,5.0E+01,huge,20,\n1,,5,small,20,\n";
    for saved in [
        format!("\u{feff}{}", JOBS.replace('\n', "\r\n")),
        JOBS.replace(',', ";"),
        JOBS.replace(',', " \t "),
        format!("Jobs, March to May\n\n,,,\n{}", JOBS.replace('\n', "\n,,,\n\n")),
        reordered.to_owned(),
    ] {
        assert_eq!(itp(&saved, 5), itp(JOBS, 5), "{saved:?}");
    }
}

#[test]
fn a_bad_sheet_names_the_line_the_column_and_the_value() {
    for (from, to, expected) in [
        ("huge,20,50", "huge,20,\"1,000\"", "jobs.csv:3:1: duration = \"1,000\": expected a whole number"),
        ("huge,20,50", "huge,20,1,000", "jobs.csv:3:1: the row has 5 cells, and the header has 4"),
        ("huge,20,50,24", "\r\n\r\nhuge,20,50", "num_gpu = \"\": expected a whole number"),
        ("huge", "Total", "job_id = \"Total\": this looks like a row of totals"),
        ("huge", "big", "jobs.csv:3:1: job_id = \"big\": this name is repeated"),
        (",24", ",0", "num_gpu = \"0\": expected a number above 0"),
        (",24", ",999999999999", "a gang has at most 1000000 tasks"),
        ("duration", "length", "jobs.csv:1:1: the header lacks the columns `duration`"),
        ("num_gpu", "num_gpu,Duration", "the column `duration` is repeated"),
        (JOBS, "", "jobs.csv: the file is empty"),
    ] {
        let error = itp(&JOBS.replace(from, to), 5).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn swf_jobs_take_their_size_and_capped_run_time_and_the_unusable_are_counted() {
    let (folder, simulator) = (TempDir::new().unwrap(), Simulator::new());
    let job = |number, submit, run, got, asked, estimate| {
        format!("{number} {submit} -1 {run} {got} -1 -1 {asked} {estimate} -1 1 1 1 -1 -1 -1 -1 -1\r\n")
    };
    let jobs =
        [job(1, 0, 500, 1, 4, 100), job(2, 1, 7, 3, -1, -1), job(3, 2, 0, 1, 1, 5), job(4, 2, 9, 5, 5, 9)]
            .concat();
    let read = |text: String| Swf::new(file(&folder, "log.swf", &text)).scenario(&simulator);

    let report = simulator.run(&read(format!("; MaxProcs: 4\r\n;\r\n\r\n{jobs}")).unwrap()).unwrap();
    assert_eq!(
        (starts(&report), report.end.as_millis()),
        (vec!["job-1 Some(0) pool".into(), "job-2 Some(100) pool".into()], 107_000)
    );
    assert!(report.to_string().contains("2 of the log's 4 jobs are left out"));
    for (text, expected) in [
        ("\u{1f}\u{8b}\u{8}\0".to_owned(), "decompress it first"),
        (jobs.clone(), "log.swf: the header has no `; MaxProcs:` line"),
        (format!("{jobs}5 6 7"), "log.swf:5:1: a job has 18 fields"),
        (jobs.replace("500", "5e-1"), "log.swf:1:1: field 4 = 5e-1: expected a whole number"),
    ] {
        let error = read(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn openb_pods_are_brought_to_130_percent_and_packed_by_device_and_model() {
    let folder = TempDir::new().unwrap();
    let nodes: String = (0..25)
        .map(|index| format!("n{index},64000,262144,4,{}\n", if index < 15 { "T4" } else { "V100" }))
        .collect();
    let nodes = file(&folder, "nodes.csv", &format!("sn,cpu_milli,memory_mib,gpu,model\n{nodes}"));
    let pack = |rows: usize, pod: &str| {
        let pods: String = (0..rows).map(|index| format!("p{index},1000,1024,{pod}\n")).collect();
        let pods = file(
            &folder,
            "pods.csv",
            &format!("name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n{pods}"),
        );
        let run =
            Openb::new(pods, &nodes).pack(&Simulator::new(), [1]).map_err(|error| error.to_string())?.runs[0];
        Ok::<_, String>((run.pods, run.placed, run.allocated_at_100.round(), run.allocated_at_130.round()))
    };
    assert_eq!(pack(1, "1,1000,"), Ok((130, 100, 100.0, 100.0)));
    assert_eq!(pack(500, "1,650,"), Ok((200, 100, 65.0, 65.0)));
    assert_eq!(pack(3, "2,1000,V100|P100"), Ok((65, 20, 40.0, 40.0)));
    assert!(pack(1, "2,500,").unwrap_err().contains("pods.csv:2:1: gpu_milli = \"500\""));
    assert!(pack(1, "0,0,").unwrap_err().contains("no row has a GPU"));
}

#[test]
fn nothing_is_reserved_for_an_openb_pod_that_was_dropped() {
    let folder = TempDir::new().unwrap();
    let nodes: String = (0..10).map(|index| format!("n{index},64000,262144,4,T4\n")).collect();
    let nodes = file(&folder, "nodes.csv", &format!("sn,cpu_milli,memory_mib,gpu,model\n{nodes}"));
    let pods =
        file(&folder, "pods.csv", "name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,1,1,3,1000\nb,1,1,1,300\n");
    let pack = |config: &str| {
        let simulator = Simulator::new().config(posse::Config::from_toml(config).unwrap());
        Openb::new(&pods, &nodes).pack(&simulator, 0..4).unwrap()
    };
    assert_eq!(pack("reserve_after = 0"), pack("actions = ['enqueue', 'allocate']"));
}
