//! Sizes past which input is refused.

/// Bytes in the name of a node, gang, role, task, resource or label.
pub const NAME_BYTES: usize = 512;
/// Tasks in one gang.
pub const TASKS_PER_GANG: u32 = 1_000_000;
/// Roles in one gang.
pub const ROLES_PER_GANG: usize = 256;
/// Devices on one node, or in one request.
pub const DEVICES_PER_NODE: u32 = 4096;
/// Named devices that one task takes, and its requests and rules for them.
pub const NAMED_DEVICES_PER_TASK: usize = 256;
/// Alternatives of one request for devices.
pub const DEVICE_ALTERNATIVES: usize = 16;
/// Labels, taints, resources, tolerations or selector terms on one object.
pub const ENTRIES: usize = 1024;
/// Distinct resource names over a runtime's life.
pub const RESOURCE_NAMES: usize = 4096;
/// Topology levels.
pub const LEVELS: usize = 16;
/// Tiers that hold a score plugin.
pub const SCORE_TIERS: usize = 3;
/// Plugins in a configuration.
pub const PLUGINS: usize = 100;
/// Threads for the built-in plugins.
pub const THREADS: usize = 1024;

/// Maintenance windows that have not ended.
pub const WINDOWS: usize = 100_000;
/// Reservations at once.
pub const RESERVATIONS: usize = 64;
/// Queues.
pub const QUEUES: usize = 100_000;
/// Queues on the way from a leaf to the root.
pub const QUEUE_DEPTH: usize = 32;
/// Users, and groups, with a limit of their own in one queue.
pub const LIMITS_PER_QUEUE: usize = 100_000;
/// Node templates.
pub const NODE_TEMPLATES: usize = 256;
/// Pools.
pub const POOLS: usize = 128;

pub(crate) fn at_most(limit: usize, count: usize, key: &str) -> Result<(), crate::Invalid> {
    count_at_most(limit, count).map_err(|invalid| invalid.under(key))
}

pub(crate) fn count_at_most(limit: usize, count: usize) -> Result<(), crate::Invalid> {
    if count > limit {
        return Err(crate::Invalid::new(format!("{count} entries are above the limit of {limit}")));
    }
    Ok(())
}
