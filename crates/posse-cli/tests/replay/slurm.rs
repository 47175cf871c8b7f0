//! `posse replay slurm`.

use crate::support::{Replay, assert_refused, replay, utf16};

const SACCT: &str = "JobID|JobName|Partition|Submit|Eligible|Start|End|Elapsed|Timelimit|State|AllocTRES
1|train|gpu|2026-03-14T09:00:00|2026-03-14T09:00:00|2026-03-14T09:10:00|2026-03-15T10:10:00|1-01:00:00|UNLIMITED|COMPLETED|cpu=16,gres/gpu:h100=12,gres/gpu=12,mem=64G,node=2
2_0|prép|cpu|2026-03-14T09:00:00|2026-03-14T09:01:00|2026-03-14T09:03:00|2026-03-14T09:33:00|00:30:00|01:00:00|CANCELLED by 7|cpu=32,mem=1.50G,node=1
3|eval|gpu|2026-03-14T09:05:00|2026-03-14T09:05:00|2026-03-14T09:05:00|2026-03-14T09:15:00|00:10:00|Partition_Limit|FAILED|cpu=4,gres/gpu=8,mem=8000M,node=1
";
const SCONTROL: &str = "NodeName=c1 Arch=x86_64
   CPUAlloc=0 CPUEfctv=32 CPUTot=34
   Gres=(null)
   OS=Linux 6.8.0 #1 SMP
   RealMemory=66000 MemSpecLimit=2000
   State=IDLE
   Partitions=cpu

NodeName=g01 CPUTot=64 Gres=gpu:h100:8(S:0-1) RealMemory=512000 State=IDLE Partitions=all,gpu
NodeName=g02 CPUTot=64 Gres=gpu:h100:8(S:0,1),shard:16 RealMemory=512000 State=IDLE Partitions=all,gpu
NodeName=g03 CPUTot=64 Gres=gpu:h100:8 RealMemory=512000 State=IDLE+DRAIN Partitions=all,gpu Reason=was Gres=gpu:1
NodeName=login CPUTot=64 Gres=(null) RealMemory=512000 State=IDLE
";
const TREE: &str =
    "SwitchName=s1 Nodes=c1,g01\nSwitchName=s2 Nodes=g[02-03]\nSwitchName=top Switches=s[1-2]\n";

fn run(sacct: impl AsRef<[u8]>, nodes: &str, topology: &str, flags: &str) -> Result<Replay, String> {
    let files =
        [("sacct.txt", sacct.as_ref()), ("nodes.txt", nodes.as_bytes()), ("topology", topology.as_bytes())];
    replay(&files, &format!("slurm sacct.txt --nodes nodes.txt --topology topology {flags}"))
}

/// As sacct prints without -P: it pads and cuts by bytes.
fn fixed_width(barred: &str, width: impl Fn(&str) -> usize) -> Vec<u8> {
    let rows: Vec<Vec<&str>> = barred.lines().map(|line| line.split('|').collect()).collect();
    let widths: Vec<usize> = rows[0].iter().map(|name| width(name)).collect();
    let rule: Vec<String> = widths.iter().map(|width| "-".repeat(*width)).collect();
    let cell = |(text, width): (&&str, &usize)| match width.checked_sub(text.len()) {
        Some(padding) => format!("{}{text} ", " ".repeat(padding)).into_bytes(),
        None => [&text.as_bytes()[..width - 1], b"+ "].concat(),
    };
    let line = |row: &Vec<&str>| row.iter().zip(&widths).flat_map(cell).chain(*b"\n").collect::<Vec<u8>>();
    [&rows[0], &rule.iter().map(String::as_str).collect()]
        .into_iter()
        .chain(&rows[1..])
        .flat_map(line)
        .collect()
}

#[test]
fn jobs_run_in_their_partitions_from_when_they_were_eligible() {
    let result = run(SACCT, SCONTROL, TREE, "").unwrap();
    assert_eq!(result.starts(), ["1 0 g02+g03", "2_0 60 c1", "3 300 g01"]);
    assert_eq!(result.0["summary"]["end"], 25 * 3600);
    assert!((result.used("gpu") - (12.0 * 1500.0 + 8.0 * 10.0) / (24.0 * 1500.0)).abs() < 1e-9);
    let waits = &result.0["compared_waits"]["all"];
    assert_eq!([&waits["recorded"]["p50"], &waits["recorded"]["max"], &waits["posse"]["max"]], [120, 600, 0]);
    result.assert_notes(&["in no partition: 1 node (`login`)", "taken as up: 1 node (`g03`)"]);
}

#[test]
fn each_form_of_sacct_gives_the_same() {
    let clean = run(SACCT, SCONTROL, TREE, "").unwrap();
    let (header, rows) = SACCT.split_once('\n').unwrap();
    let named = format!("--header {}", header.replace('|', "%20,"));
    let old = "JobID|Partition|Submit|Start|ElapsedRaw|NNodes|NCPUS|ReqMem|ReqGRES|TimelimitRaw
1|gpu|1773478800|1773479400|90000|2|16|32Gn|gpu:h100:6|UNLIMITED
2_0|cpu|1773478860|1773478980|1800|1|32|48Mc||60
3|gpu|1773479100|1773479100|600|1|4|8000M|hbm:0,gpu:8(IDX:0-6,7)|
";
    let quoted: String = SACCT.lines().map(|line| format!("\"{}\"\n", line.replace('|', "\",\""))).collect();
    let with_bars = |text: &str| text.replace("train", "\"a|b");
    for (saved, flags) in [
        (SACCT.replace('\n', "|\r\n").into_bytes(), ""),
        (utf16(SACCT), ""),
        (format!("$ sacct -P\n{}", with_bars(SACCT)).into_bytes(), ""),
        (rows.into(), named.as_str()),
        (with_bars(rows).replace('\n', "|\n").into_bytes(), named.as_str()),
        (quoted.into_bytes(), ""),
        (old.into(), ""),
        (fixed_width(SACCT, |name| if name == "State" { 10 } else { 70 }), ""),
        (
            fixed_width(
                &SACCT.replace("prép", "prepare-é-more"),
                |name| if name == "JobName" { 10 } else { 70 },
            ),
            "",
        ),
    ] {
        let result = run(&saved, SCONTROL, TREE, flags).unwrap();
        assert_eq!(result.outcome(), clean.outcome(), "{}", String::from_utf8_lossy(&saved));
    }
}

#[test]
fn steps_repeats_and_jobs_that_never_started_are_counted() {
    let more = "1.batch|batch||2026-03-14T09:10:00||2026-03-14T09:10:00||1-01:00:00||COMPLETED|cpu=8,node=1
4_[1-9]|x|gpu|2026-03-14T09:05:00|Unknown|Unknown|Unknown|00:00:00|01:00:00|PENDING|
";
    let earlier = SACCT
        .replace("2026-03-15T10:10:00|1-01:00:00|UNLIMITED|COMPLETED", "Unknown|05:00:00|UNLIMITED|RUNNING");
    let result = run(format!("{earlier}{SACCT}{more}"), SCONTROL, TREE, "").unwrap();
    assert_eq!(result.outcome(), run(SACCT, SCONTROL, TREE, "").unwrap().outcome());
    result.assert_notes(&[
        "as a step of a job that has its own row: 1 row",
        "never started: 1 row",
        "as a repeat of another row: 3 rows",
    ]);
    run(earlier, SCONTROL, TREE, "")
        .unwrap()
        .assert_notes(&["Still running, and replayed for the time so far: 1 job (`1`)"]);
}

#[test]
fn sinfo_gives_the_same_nodes_as_scontrol() {
    let clean = run(SACCT, SCONTROL, TREE, "").unwrap();
    for nodes in [
        "NODELIST|CPUS|MEMORY|GRES|PARTITION\nc1|32|64000|(null)|cpu\ng[01-03]|64|512000|gpu:h100:8(S:0-1)|all*\ng[01-03]|64|512000|gpu:h100:8(S:0-1)|gpu\n",
        "Sat Mar 14 09:00:00 2026\nPARTITION NODES CPUS MEMORY GRES NODELIST REASON\ncpu*  1  32  64000  (null)  c1  none\n\
         gpu  3  64  512000  gpu:8  g[01,02-03]  a bad fan\nempty  0  0  0  (null)\n",
    ] {
        assert_eq!(run(SACCT, nodes, TREE, "").unwrap().outcome(), clean.outcome(), "{nodes}");
    }
}

#[test]
fn each_form_of_a_topology_gives_the_same() {
    let clean = run(SACCT, SCONTROL, TREE, "").unwrap();
    for topology in [
        "# Ours\r\nswitchname = s1 NODES=c1,\\\r\ng01,login LinkSpeed=100 # old\r\nSwitchName=s2 Nodes=g02,g03\r\n",
        "SwitchName=s1 Level=0 Nodes=c1,g01\nSwitchName=s2 Level=0 Nodes=g[02-03]\nSwitchName=top Level=1 Nodes=c1,g[01-03] Switches=s[1-2]\n",
        "BlockName=b1 Nodes=c1,g01\nBlockName=b2 Nodes=g[02-03]\nBlockSizes=2\n",
        "---\n- topology: other\n  flat: true\n- topology: ours\n  cluster_default: true\n  tree:\n    switches:\n\
         \x20   - {switch: top, children: 's[1-2]'}\n    - {switch: s1, nodes: 'c1,g01'}\n    - {switch: s2, nodes: 'g[02-03]'}\n",
    ] {
        assert_eq!(run(SACCT, SCONTROL, topology, "").unwrap().outcome(), clean.outcome(), "{topology}");
    }
}

#[test]
fn a_job_spans_switches_only_under_a_root_or_if_it_has_to() {
    // The first three jobs are each held to a node, so that g01 and g02 come free before g03.
    let sacct = "JobID|Submit|Elapsed|AllocTRES|Partition
1|0|100|gres/gpu=8,node=1|p1
2|0|200|gres/gpu=8,node=1|p2
3|0|300|gres/gpu=8,node=1|p3
4|10|50|gres/gpu=16,node=2|
5|900|50|gres/gpu=24,node=3|
";
    let nodes = "name,gpus,partition\nc1,0,p0\ng01,8,p1\ng02,8,p2\ng03,8,p3";
    assert_eq!(run(sacct, nodes, TREE, "").unwrap().starts()[3], "4 200 g01+g02");
    let rootless = run(sacct, nodes, &TREE.replace("SwitchName=top", "#"), "").unwrap();
    assert_eq!(rootless.starts()[3..], ["4 300 g02+g03", "5 900 g01+g02+g03"]);
    rootless.assert_notes(&["allowed to span several: 1 job (`5`)"]);
}

#[test]
fn bad_files_are_refused_with_their_line_and_the_way_out() {
    for (sacct, expected) in [
        (
            fixed_width(SACCT, |_| 20),
            "sacct.txt:3:1: AllocTRES = \"cpu=16,gres/gpu:h10+\": sacct has cut this cell short; run it with -P",
        ),
        (SACCT.split_once('\n').unwrap().1.into(), "name the columns with --header"),
        (SACCT.replace("Submit", "Other").into(), "sacct.txt:1:1: the header lacks Submit; run `sacct -a"),
        (SACCT.replace("cpu=32", "cpu=many").into(), "sacct.txt:3:1: AllocTRES = "),
    ] {
        assert_refused(run(sacct, SCONTROL, TREE, ""), expected);
    }
    for (nodes, expected) in [
        (
            "NODELIST CPUS\ng[01-03] 32+",
            "nodes.txt:2:1: CPUS = \"32+\": sinfo has put nodes that differ in one row",
        ),
        ("NODELIST GRES\ng01 gpu:nvidia_h100_80gb", "this seems cut short"),
        ("NODELIST NODES CPUS\ng[01-02] 3 8", "the list of names has 2"),
        ("NodeName=g01 CPUTot=8", "nodes.txt:1:1: this node has no RealMemory"),
    ] {
        assert_refused(run(SACCT, nodes, TREE, ""), expected);
    }
    for (topology, expected) in [
        ("\nSwitchName=s Node=g01", "topology:2:1: unknown key `Node`; did you mean `Nodes`?"),
        ("SwitchName=s Nodes=g[1-999999999999]", "a list has at most 1000000 names"),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "under a cycle"),
        ("SwitchName=a Switches=b", "lists `b`, which the file does not define"),
        ("SwitchName=a Nodes=g01\nSwitchName=a Nodes=g02", "topology:2:1: the switch `a` is repeated"),
        ("SwitchName=a Nodes=other", "it names none of the nodes"),
        ("- topology: t\n  torus3d: {}", "is not a `tree`"),
    ] {
        assert_refused(run(SACCT, SCONTROL, topology, ""), expected);
    }
}

#[test]
fn a_job_that_a_later_output_has_whole_is_not_said_to_run_still() {
    let earlier = SACCT
        .replace("2026-03-15T10:10:00|1-01:00:00|UNLIMITED|COMPLETED", "Unknown|05:00:00|UNLIMITED|RUNNING");
    let files = [("jobs", format!("{earlier}{SACCT}").into_bytes()), ("nodes", SCONTROL.into())];
    let files = files.each_ref().map(|(name, bytes)| (*name, &bytes[..]));
    let text = crate::support::posse(&files, "replay slurm jobs --nodes nodes").unwrap();
    assert!(text.contains("as a repeat of another row") && !text.contains("Still running"), "{text}");
}

#[test]
fn mig_slices_beside_whole_gpus_draw_a_note() {
    let nodes = "NODELIST|CPUS|MEMORY|GRES|PARTITION\nc1|32|64000|(null)|cpu\ng[01-03]|64|512000|gpu:h100:8,gpu:1g.10gb:7|gpu\n";
    run(SACCT, nodes, TREE, "")
        .unwrap()
        .assert_notes(&["or MIG slices, and each counts as a whole GPU of any of them: 3 nodes"]);
}
