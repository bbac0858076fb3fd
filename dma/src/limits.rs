//! The host's limits on DMA memory, read to explain a refusal.

use std::fs;
use std::path::Path;

use crate::Error;
use crate::error::Size;

/// The huge pages of one size on one NUMA node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FreePages {
    /// The node.
    pub node: u32,
    /// The pages that nothing uses.
    pub free: u64,
    /// The pages in its pool.
    pub total: u64,
}

pub(crate) const NODES: &str = "/sys/devices/system/node";

fn pool_folder(page_size: usize) -> String {
    format!("hugepages/hugepages-{}kB", page_size >> 10)
}

/// Reads the pools of `page_size` of every node under `nodes`.
pub(crate) fn huge_pools(nodes: &Path, page_size: usize) -> Vec<FreePages> {
    let read = |entry: fs::DirEntry| {
        let pool = entry.path().join(pool_folder(page_size));
        let count = |name| fs::read_to_string(pool.join(name)).ok()?.trim().parse().ok();
        let node = entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
        Some(FreePages { node, free: count("free_hugepages")?, total: count("nr_hugepages")? })
    };
    let mut pools: Vec<_> =
        fs::read_dir(nodes).into_iter().flatten().flatten().filter_map(read).collect();
    pools.sort();
    pools
}

pub(crate) fn explain_pool(
    page_size: usize,
    needed: u64,
    node: Option<u32>,
    pools: &[FreePages],
) -> String {
    let size = Size(page_size as u64);
    if pools.is_empty() {
        return format!("this kernel has no pool of {size} pages; choose another page size");
    }
    let usable = || pools.iter().filter(|pool| node.is_none_or(|node| node == pool.node));
    let free: u64 = usable().map(|pool| pool.free).sum();
    let total: u64 = usable().map(|pool| pool.total).sum();
    // Pages that look free were refused all the same if another mapping has reserved them.
    let wanted = total + if free < needed { needed - free } else { needed };
    let (place, root) = match node {
        Some(node) => (format!(" on node {node}"), format!("{NODES}/node{node}")),
        None => (String::new(), "/sys/kernel/mm".to_owned()),
    };
    let nodes: Vec<_> =
        pools.iter().map(|pool| format!("{} on node {}", pool.free, pool.node)).collect();
    format!(
        "too few huge pages of {size}{place}: {needed} needed, free are {}; \
         run `echo {wanted} | sudo tee {root}/{}/nr_hugepages`",
        nodes.join(", "),
        pool_folder(page_size)
    )
}

/// The error for `requested` bytes, if the memlock limit is why they could not be pinned.
pub(crate) fn memlock_exceeded(process: &Path, requested: u64) -> Option<Error> {
    let number_after = |file, label| -> Option<u64> {
        let text = fs::read_to_string(process.join(file)).ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
    };
    // "unlimited" is no number. VFIO charges every adapter's pinned pages to VmLck.
    let limit = number_after("limits", "Max locked memory")?;
    let pinned = number_after("status", "VmLck:")? << 10;
    (pinned.saturating_add(requested) > limit).then_some(Error::Memlock {
        requested,
        pinned,
        limit,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    #[test]
    fn pages_only_on_the_far_node_are_reported_by_node() {
        let nodes = tree(&[
            ("node0/hugepages/hugepages-2048kB/free_hugepages", "1\n"),
            ("node0/hugepages/hugepages-2048kB/nr_hugepages", "3\n"),
            ("node1/hugepages/hugepages-2048kB/free_hugepages", "512\n"),
            ("node1/hugepages/hugepages-2048kB/nr_hugepages", "512\n"),
            ("online", "0-1\n"),
        ]);
        let pools = huge_pools(nodes.path(), 2 << 20);
        assert_eq!(
            explain_pool(2 << 20, 8, Some(0), &pools),
            "too few huge pages of 2 MiB on node 0: 8 needed, free are 1 on node 0, 512 on node 1; \
             run `echo 10 | sudo tee \
             /sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages`"
        );
        let anywhere = explain_pool(2 << 20, 600, None, &pools);
        assert!(anywhere.contains("echo 602 | sudo tee /sys/kernel/mm/hugepages/"), "{anywhere}");
        let absent = explain_pool(1 << 30, 1, None, &huge_pools(nodes.path(), 1 << 30));
        assert!(absent.contains("no pool of 1 GiB pages"), "{absent}");
    }

    #[test]
    fn the_memlock_need_counts_what_is_already_pinned() {
        let status = ("status", "VmSize:\t 9000 kB\nVmLck:\t    6144 kB\n");
        let limited = tree(&[status, ("limits", "Max locked memory  8388608  9999999  bytes\n")]);
        assert!(memlock_exceeded(limited.path(), 2 << 20).is_none());
        let message = memlock_exceeded(limited.path(), 4 << 20).unwrap().to_string();
        for part in ["limit is 8 MiB", "10 MiB is needed", "6 MiB already pinned", "ulimit -l"] {
            assert!(message.contains(part), "{message}");
        }
        let unlimited =
            tree(&[status, ("limits", "Max locked memory unlimited unlimited bytes\n")]);
        assert!(memlock_exceeded(unlimited.path(), 1 << 40).is_none());
    }
}
