//! What the machine and the user's environment offer to the cures.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use faultline_mapping::default_memory_limit;
use faultline_process::given_variable;
use faultline_results::HugePageHost;
use procfs::{Current, Meminfo};

use super::table;
use crate::huge_page_host;

#[derive(Clone, Debug, Default)]
pub(super) struct Host {
    pub(super) thp: HugePageHost,
    pub(super) has_hugetlb_pool: bool,
    pub(super) memory_bytes: u64,
    pub(super) available_bytes: u64,
    /// The library of each allocator that is installed.
    pub(super) allocators: BTreeMap<String, String>,
    /// What the user has in the variables that cures set.
    pub(super) variables: BTreeMap<String, String>,
    /// Those that are not text, and so cannot be added to.
    pub(super) opaque_variables: BTreeSet<String>,
}

impl Host {
    pub(super) fn now() -> Self {
        let memory = Meminfo::current().ok();
        let surplus =
            std::fs::read_to_string("/proc/sys/vm/nr_overcommit_hugepages").is_ok_and(|pages| pages.trim() != "0");
        let mut host = Self {
            thp: huge_page_host(),
            has_hugetlb_pool: surplus
                || memory.as_ref().is_some_and(|memory| memory.hugetlb.or(memory.hugepages_total) > Some(0)),
            memory_bytes: memory.map_or(0, |memory| memory.mem_total),
            available_bytes: default_memory_limit(),
            ..Self::default()
        };
        let names = std::env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(|name| table::separator(name).is_some());
        for (variable, value) in
            names.chain(table::variables()).filter_map(|name| given_variable(&name).map(|value| (name, value)))
        {
            match value.to_str() {
                Some(value) => drop(host.variables.insert(variable, value.to_owned())),
                None => drop(host.opaque_variables.insert(variable)),
            }
        }
        let own = given_variable("LD_LIBRARY_PATH").unwrap_or_default();
        let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let usual = ["/usr/local/lib", "/usr/local/lib64", &multiarch, "/usr/lib64", "/usr/lib"].map(PathBuf::from);
        let folders: Vec<PathBuf> =
            std::env::split_paths(&own).filter(|folder| folder.is_absolute()).chain(usual).collect();
        for allocator in table::allocators().iter().filter(|_| !host.opaque_variables.contains("LD_PRELOAD")) {
            let paths =
                folders.iter().flat_map(|folder| allocator.libraries.iter().map(|library| folder.join(library)));
            // LD_PRELOAD has no way to quote these.
            let mut paths =
                paths.filter(|path| path.is_file()).filter_map(|path| path.into_os_string().into_string().ok());
            host.allocators
                .extend(paths.find(|path| !path.contains([' ', ':'])).map(|path| (allocator.name.clone(), path)));
        }
        host
    }
}
