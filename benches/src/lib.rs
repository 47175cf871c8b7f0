//! Clusters, gangs and process figures that the benchmarks share.

pub mod costly;
pub mod scenario_files;
pub mod watcher;

use posse::{Gang, Needs, Node, Role};

/// The one that the `posse` binary has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// GPUs on each node.
pub const GPUS_PER_NODE: usize = 8;
/// Nodes in each InfiniBand cluster.
pub const NODES_PER_IB: usize = 500;
const NODES_PER_RACK: usize = 20;

/// An eight-GPU node. Every other rack has the older model, and one node in fifty is tainted.
pub fn node(index: usize) -> Node {
    let (name, rack) = (format!("node-{index}"), index / NODES_PER_RACK);
    let node =
        Node::new(&name).resource("cpu", 96).resource("memory", "768Gi").resource("gpu", GPUS_PER_NODE);
    let node = node
        .label("host", name)
        .label("ib", format!("ib-{}", index / NODES_PER_IB))
        .label("rack", format!("rack-{rack}"));
    let node = node.label("model", if rack.is_multiple_of(2) { "h100" } else { "a100" });
    if index % 50 == 49 { node.taint("spot:NoSchedule") } else { node }
}

/// Distinct needs for each `shape`: no GPU, a share or whole ones, some with a selector or a toleration.
pub fn needs(shape: usize) -> Needs {
    let gpus = [1.0, 2.0, 0.5, 0.0][shape % 4];
    let (cpu, memory) = (1 + shape / 4 % 8, format!("{}Mi", 8192 + 64 * (shape / 4)));
    let needs = Needs::new().request("gpu", gpus).request("cpu", cpu).request("memory", memory);
    match shape % 5 {
        0 => needs.select("model", "h100"),
        1 => needs.tolerate("spot"),
        _ => needs,
    }
}

/// A gang of one role.
pub fn gang(name: String, replicas: u32, needs: Needs) -> Gang {
    Gang::new(name).role(Role::new("worker").replicas(replicas).needs(needs))
}

/// The process's peak resident memory. `None` where there is no `/proc`.
pub fn peak_mib() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    line.split_whitespace().next()?.parse().ok().map(|kib: f64| kib / 1024.0)
}

/// The nanoseconds that the runtime's threads have run. `None` where there is no `/proc`.
pub fn runtime_cpu_nanos() -> Option<u64> {
    let of_thread = |thread: std::fs::DirEntry| {
        let read = |file| std::fs::read_to_string(thread.path().join(file)).ok();
        read("comm").filter(|name| name.starts_with("posse-"))?;
        read("schedstat")?.split_whitespace().next()?.parse::<u64>().ok()
    };
    std::fs::read_dir("/proc/self/task")
        .ok()?
        .flatten()
        .filter_map(of_thread)
        .reduce(|sum, nanos| sum + nanos)
}

/// A figure that the platform may not have.
pub fn shown(figure: Option<f64>, unit: &str) -> String {
    figure.map_or("not measured here".to_owned(), |figure| format!("{figure:.0} {unit}"))
}
