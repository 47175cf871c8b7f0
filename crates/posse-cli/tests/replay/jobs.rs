//! `posse replay jobs`.

use serde_json::json;

use crate::support::{Replay, assert_refused, gzip, posse, replay, utf16};

const NODES: &str = "name,gpus,memory_gb,rack\na1,8,1024,ra\nb1,8,1024,rb\nb2,8,1024,rb\n";
const JOBS: &str = "job_id,team,submitted,started,runtime,gpus,memory_gb
big,vision,2026-03-14 09:00:00,2026-03-14 09:10:00,01:30:00,12,1200
small,vision,2026-03-14 09:30:00,2026-03-14 09:30:00,00:10:00,8,64.5
whole,vision,2026-03-14 10:00:00,2026-03-14 12:00:00,01:00:00,24,96
";

fn run(jobs: impl AsRef<[u8]>, flags: &str) -> Result<Replay, String> {
    replay(
        &[("jobs.csv", jobs.as_ref()), ("nodes.csv", NODES.as_bytes())],
        &format!("jobs jobs.csv --nodes nodes.csv {flags}"),
    )
}

fn on_nodes(nodes: &str, flags: &str) -> Result<Replay, String> {
    replay(
        &[("jobs.csv", JOBS.as_bytes()), ("nodes.csv", nodes.as_bytes())],
        &format!("jobs jobs.csv --nodes nodes.csv {flags}"),
    )
}

#[test]
fn jobs_take_the_fewest_nodes_and_their_waits_are_compared() {
    let result = run(JOBS, "").unwrap();
    assert_eq!(result.starts(), ["big 0 b1+b2", "small 1800 a1", "whole 5400 a1+b1+b2"]);
    assert!((result.used("gpu") - (12.0 * 90.0 + 8.0 * 10.0 + 24.0 * 60.0) / (24.0 * 150.0)).abs() < 1e-9);
    let waits = &result.0["compared_waits"];
    assert_eq!([&waits["all"]["recorded"]["mean"], &waits["all"]["posse"]["mean"]], [2600, 600]);
    assert_eq!(
        [&waits["by_size"][1]["group"], &waits["by_size"][1]["recorded"]["max"]],
        [&json!("2-4 nodes"), &json!(7200)]
    );
    result.assert_notes(&[
        "`runtime` as duration",
        "`rack` as a topology level",
        "2026-03-14T09:00:00Z",
        "`vision`",
    ]);
}

#[test]
fn the_page_shows_what_the_examples_print() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let page = std::fs::read_to_string(root.join("docs/replay.md")).unwrap().replace("\r\n", "\n");
    let blocks: Vec<_> = page.split("```console\n$ posse ").skip(1).collect();
    for block in &blocks {
        let (arguments, shown) = block.split("```").next().unwrap().split_once('\n').unwrap();
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_posse"));
        let printed = command.current_dir(&root).args(arguments.split(' ')).output().unwrap().stdout;
        let printed = String::from_utf8(printed).unwrap();
        assert!(
            shown.split("...\n").all(|part| printed.contains(part)),
            "posse {arguments} prints:\n{printed}"
        );
    }
    assert_eq!(blocks.len(), 2);
}

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    let clean = run(JOBS, "").unwrap();
    let (header, rows) = JOBS.split_once('\n').unwrap();
    let serial = [
        ("09:00", "375"),
        ("09:10", "38194444"),
        ("09:30", "39583333"),
        ("10:00", "41666667"),
        ("12:00", "5"),
    ]
    .iter()
    .fold(JOBS.to_owned(), |text, (time, part)| {
        text.replace(&format!("2026-03-14 {time}:00"), &format!("46095.{part}"))
    });
    for (saved, flags) in [
        (format!("\u{feff}{}", JOBS.replace('\n', "\r\n")), ""),
        (JOBS.replace('\n', "\r"), ""),
        (JOBS.replace("small,vision", "small,ｖｉｓｉｏｎ"), ""),
        (JOBS.replace("team,", "team,submit_hour,").replace("vision,", "vision,9,"), ""),
        (
            format!(
                "sep=;\n{}",
                JOBS.replace(',', ";").replace("64.5", "64,5").replace("1200", "1\u{a0}200")
            ),
            "",
        ),
        (JOBS.replace(',', " \t "), ""),
        (format!("Jobs, March\nExported,2026-04-01\n\n{}", JOBS.replace('\n', ",\n,,,\n \n")), ""),
        (format!("Job ID,TEAM,Submit Time,Start-Time,Run time,# GPUs,Memory (GiB)\n{rows}"), ""),
        (JOBS.replace("small,vision", &format!("{header}\nsmall,Vision")), ""),
        (JOBS.replace("2026-03-14", "14/03/2026"), ""),
        (JOBS.replace("2026-03-14", "3/14/26"), ""),
        (JOBS.replace("2026-03-14", "14 Mar 2026"), ""),
        (JOBS.replace("2026-03-14", "02/03/2026"), "--dates day-first"),
        (serial, "--unit submit=days"),
        (JOBS.replace("01:30:00", "1h30m").replace("00:10:00", "600").replace(",96", ",98304 MB"), ""),
        (JOBS.replace("1200", "\"1,200\""), "--decimal point"),
        (JOBS.replace("memory_gb", "mem"), "--unit memory=GiB"),
        (
            JOBS.replace("submitted", "Eingang").replace("memory_gb", "used(GB)"),
            "--column submit=eingang --column memory=used(GB)",
        ),
        (rows.to_owned(), "--header name,queue,submit,start,duration,gpus,memory_gb"),
    ] {
        assert_eq!(run(&saved, flags).unwrap().outcome(), clean.outcome(), "{saved:?}");
    }
    assert_eq!(run(utf16(JOBS), "").unwrap().outcome(), clean.outcome());
    let packed = replay(&[("j.csv.gz", &gzip(JOBS)), ("n.GZ", &gzip(NODES))], "jobs j.csv.gz --nodes n.GZ");
    assert_eq!(packed.unwrap().outcome(), clean.outcome());
}

#[test]
fn what_is_wrong_or_could_mean_two_things_is_refused_with_its_line() {
    for (from, to, expected) in [
        (
            "2026-03-14",
            "02/03/2026",
            "jobs.csv:2:1: submitted = \"02/03/2026 09:00:00\": no date in the file tells",
        ),
        (
            "2026-03-14 10",
            "2026-02-30 10",
            "jobs.csv:4:1: submitted = \"2026-02-30 10:00:00\": expected a time",
        ),
        ("1200", "\"1,200\"", "give --decimal point or --decimal comma"),
        ("1200", "1,200", "jobs.csv:2:1: the row has 8 cells, and the header has 7"),
        ("memory_gb", "memory", "give --unit memory=GiB"),
        ("01:30:00", "1:30", "give --unit duration=h or --unit duration=min"),
        (",24,96\n", ",2", "jobs.csv:4:1: the row has 6 cells, and the header has 7"),
        (",12,", ",1.5,", "gpus = \"1.5\": expected whole GPUs"),
        (",12,", ",#REF!,", "gpus = \"#REF!\": expected a number"),
        (",12,", ",1e300,", "above the limit"),
        (",1200", ",\"1200", "jobs.csv:2:1: a quote opens in this row"),
        (",96\n", ",96\nTotal,,,,,44,\n", "jobs.csv:5:1: this looks like a row of totals"),
        (
            "submitted",
            "when",
            "jobs.csv:1:1: no column has a usual name for when a job was submitted; name one with --column submit=NAME",
        ),
        ("memory_gb", "GPUs", "the column `gpus` is repeated"),
        (JOBS, "", "jobs.csv: the file is empty"),
        (JOBS, "submit,duration,gpus\n0,5,99", "no job can be replayed"),
    ] {
        assert_refused(run(JOBS.replace(from, to), ""), expected);
    }
    for (flags, expected) in [
        ("--column sumbit=x", "unknown field `sumbit`; did you mean `submit`?"),
        ("--column submit=submited", "unknown column `submited`; did you mean `submitted`?"),
        ("--unit duration=weeks", "unknown unit `weeks`"),
        ("--within zone", "unknown topology level `zone`"),
        ("--time-zone Nowhere", "knows no zone `Nowhere`"),
        ("--node-group gpu=8", "as in 16:gpu=8"),
        ("--node-group 99999999:gpu=8", "from 1 to 1000000 nodes"),
        ("--node-group 2:gpuu=8", "unknown key `gpuu`; did you mean `gpu`?"),
        ("--node-group a1:gpu=8", "the node `a1` is repeated"),
    ] {
        assert_refused(run(JOBS, flags), expected);
    }
}

#[test]
fn every_row_that_is_left_out_or_changed_is_counted() {
    let jobs = "name,submit,start,end,gpus,cpus\nok,0,0,9,1,4\nok,1,1,9,1,4\nqueued,2,,,1,4\nqueued2,2,n/a,,1,4\nrunning,2,3,,1,4\n\
                huge,3,3,9,25,4\nno-gpu,4,4,9,,4\nundated,,5,9,1,4\n";
    let result = run(jobs, "").unwrap();
    assert_eq!(result.starts(), ["ok 0 a1", "ok#2 1 a1"]);
    result.assert_notes(&[
        "Left out, with no run time: 2 rows (the first is `queued`)",
        "Left out, with no end: 1 row (`running`)",
        "too large for these nodes even when they are idle: 1 row (`huge`)",
        "asking for nothing that the nodes have: 1 row (`no-gpu`)",
        "with no time of submission: 1 row (`undated`)",
        "No value for gpus, which is taken as 0: 1 job",
        "requests for cpu are not counted: 4 jobs",
        "Numbered, since an earlier job has the same name: 1 job (`ok#2`)",
    ]);
}

#[test]
fn a_job_keeps_its_count_of_nodes_and_its_gpus_exactly() {
    let one = |columns: &str, cells: &str, flags: &str| {
        let result = run(format!("name,submit,duration,{columns}\nj,0,60,{cells}"), flags).unwrap();
        (result.starts()[0].clone(), (result.used("gpu") * 240.0).round() / 10.0)
    };
    assert_eq!(one("gpus,nodes", "4,2", "--within rack"), ("j 0 b1+b2".into(), 4.0));
    assert_eq!(one("gpus_per_node,nodes", "4,3", "--within rack"), ("j 0 a1+b1+b2".into(), 12.0));
    assert_eq!(one("gpus", "13", ""), ("j 0 b1+b2".into(), 13.0));
    assert_eq!(one("gpus", "0.5", ""), ("j 0 a1".into(), 0.5));
    let whole = run("name,submit,duration,nodes\nj,0,60,2\nk,0,60,2", "").unwrap();
    assert_eq!(whole.starts(), ["j 0 b1+b2", "k 60 b1+b2"]);
}

#[test]
fn within_makes_a_job_wait_for_one_domain() {
    let jobs = "name,submit,duration,gpus,gpu_type\nfirst,0,100,8,H100\npair,10,50,16,\n";
    let nodes = "name,gpus,model,rack\na1,8,a100,ra\nb1,8,h100,rb\nb2,8,a100,RB\n";
    let starts = |flags: &str| {
        let files = [("j", jobs.as_bytes()), ("n", nodes.as_bytes())];
        replay(&files, &format!("jobs j --nodes n {flags}")).unwrap().starts()
    };
    assert_eq!(starts(""), ["first 0 b1", "pair 10 a1+b2"]);
    assert_eq!(starts("--within rack"), ["first 0 b1", "pair 100 b1+b2"]);
}

#[test]
fn nodes_come_from_rows_lists_counts_or_flags() {
    let clean = run(JOBS, "").unwrap();
    for (nodes, flags) in [
        ("Our nodes\nHostname;GPU count;RAM;Rack\na1;8;1 TB;ra\nb[1-2];8;1024G;rb\n", ""),
        ("Node name, GPU count, Memory GB, Rack\na1, 8, 1024, ra\nb[1-2], 8, 1024, rb\n", ""),
        ("name,gpus,memory_gb,rack\na1,8,1024,ra\n", "--node-group b[1-2]:gpu=8,memory=1Ti,rack=rb"),
    ] {
        assert_eq!(on_nodes(nodes, flags).unwrap().outcome(), clean.outcome(), "{nodes}");
    }
    assert_eq!(on_nodes("name,count,gpus\nn,3,8", "").unwrap().starts()[2], "whole 5400 n-0+n-1+n-2");
    let flag = replay(&[("j", JOBS.as_bytes())], "jobs j --node-group 3:gpu=8").unwrap();
    assert_eq!(flag.starts()[2], "whole 5400 group1-0+group1-1+group1-2");
    assert_refused(on_nodes("name,gpus\nn,8\nn,8", ""), "nodes.csv:3:1: the node `n` is repeated");
    assert_refused(on_nodes("name,count,gpus\nn,4000000000,8", ""), "at most 1000000 nodes");
}

#[test]
#[cfg(unix)]
fn a_time_zone_gets_the_night_right_on_which_the_clocks_change() {
    let jobs = "submit,start,duration,gpus\n2026-03-29 01:30,2026-03-29 03:30,60,1";
    let waited = |flags| run(jobs, flags).unwrap().0["compared_waits"]["all"]["recorded"]["max"].clone();
    assert_eq!([waited(""), waited("--time-zone Europe/Berlin")], [7200, 3600]);
}

#[test]
fn a_logs_text_stays_text() {
    let jobs =
        "name,team,submit,wait,duration,gpus,\u{1b}[2J\n\"</script>\u{1b}[2J\na\",\u{1b}[2J,0,5,60,1,x\n";
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("report.html");
    let arguments = format!("replay jobs j --node-group 1:gpu=8 --report {}", page.display());
    let printed = posse(&[("j", jobs.as_bytes())], &arguments).unwrap();
    assert!(printed.contains("</script> [2J a") && !printed.contains('\u{1b}'), "{printed}");
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains("Waits that the log recorded: mean 5s") && !page.contains("</script> [2J"));
}
