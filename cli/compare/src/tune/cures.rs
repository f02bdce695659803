//! The cures that `tune` knows: which fit a program, how each is applied, and how to tell that it took effect.

use std::collections::BTreeMap;
use std::path::PathBuf;

use faultline_account::text::bytes;
use faultline_host::huge_page_size;
use faultline_process::advice::{Advice, Launch, Scope};
use faultline_process::footprint::Loaded;

use faultline_results::tuning::{Diagnosis, HugePages, Site};
use faultline_results::{Arm, HugePageHost, Run};

use super::diagnosis::{churns, has_small_pages};

/// An allocator that can be preloaded.
struct Allocator {
    name: &'static str,
    /// How the names of its libraries begin, and those that are looked for.
    prefix: &'static str,
    libraries: &'static [&'static str],
    package: &'static str,
    keeps_memory: &'static [(&'static str, &'static str)],
    uses_huge_pages: &'static [(&'static str, &'static str)],
}

const ALLOCATORS: [Allocator; 3] = [
    Allocator {
        name: "mimalloc",
        prefix: "libmimalloc",
        libraries: &["libmimalloc.so.3", "libmimalloc.so.2", "libmimalloc.so.1"],
        package: "libmimalloc-dev",
        // The first is for version 2.1 and later, and the second for 2.0.
        keeps_memory: &[("MIMALLOC_PURGE_DELAY", "-1"), ("MIMALLOC_ALLOW_DECOMMIT", "0")],
        uses_huge_pages: &[("MIMALLOC_LARGE_OS_PAGES", "1")],
    },
    Allocator {
        name: "jemalloc",
        prefix: "libjemalloc",
        libraries: &["libjemalloc.so.2"],
        package: "libjemalloc2",
        keeps_memory: &[("MALLOC_CONF", "dirty_decay_ms:-1,muzzy_decay_ms:-1,oversize_threshold:0")],
        uses_huge_pages: &[("MALLOC_CONF", "thp:always")],
    },
    Allocator {
        name: "tcmalloc",
        prefix: "libtcmalloc",
        libraries: &["libtcmalloc_minimal.so.4", "libtcmalloc.so.4"],
        package: "libtcmalloc-minimal4",
        keeps_memory: &[("TCMALLOC_RELEASE_RATE", "0")],
        // Its only setting for huge pages needs a hugetlbfs mount.
        uses_huge_pages: &[],
    },
];

/// Setting any of these stops glibc from adjusting its thresholds, so the first two set both.
const GLIBC_KEEPS_MEMORY: [(&str, &str); 3] = [
    ("glibc no trimming", "glibc.malloc.trim_threshold=0x100000000:glibc.malloc.mmap_threshold=0x2000000"),
    ("glibc no trimming or mmap", "glibc.malloc.trim_threshold=0x100000000:glibc.malloc.mmap_max=0"),
    ("glibc top pad", "glibc.malloc.top_pad=0x4000000"),
];

/// What a cure is meant to do. Two of one aim are never tried together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Aim {
    /// To allocate faster.
    Allocate,
    KeepMemory,
    /// To collect garbage less often.
    GrowHeap,
    MoreHugePages,
    NoHugePages,
}

/// One way to run the command.
#[derive(Clone, Debug)]
pub(super) struct Cure {
    pub(super) name: String,
    aims: Vec<Aim>,
    /// The allocator that it is for, if it needs one.
    allocator: Option<&'static str>,
    /// How the name of the library that it preloads begins.
    preloads: Option<&'static str>,
    settings: Vec<(&'static str, String)>,
    pub(super) huge_pages: HugePages,
    scope: Option<Scope>,
    pub(super) sites: Vec<Site>,
}

impl Cure {
    fn new(name: impl Into<String>, aims: &[Aim], settings: &[(&'static str, &str)]) -> Self {
        Self {
            name: name.into(),
            aims: aims.to_vec(),
            allocator: None,
            preloads: None,
            settings: settings.iter().map(|&(variable, value)| (variable, value.to_owned())).collect(),
            huge_pages: HugePages::Unchanged,
            scope: None,
            sites: Vec::new(),
        }
    }

    pub(super) fn baseline() -> Self {
        Self::new("baseline", &[], &[])
    }

    /// Advice for the mappings in `scope`, which `sites` make.
    pub(super) fn advising(scope: Scope, sites: Vec<Site>) -> Self {
        let (name, huge_pages) = match scope {
            Scope::All => ("huge pages for all", HugePages::All),
            _ => ("huge pages for dense mappings", HugePages::Sites),
        };
        Self { huge_pages, scope: Some(scope), sites, ..Self::new(name, &[Aim::MoreHugePages], &[]) }
    }

    /// Both cures at once, if they go together.
    pub(super) fn with(&self, other: &Self) -> Option<Self> {
        let pair = [self, other];
        let overlaps = self.aims.iter().any(|aim| other.aims.contains(aim));
        let has = |aim| pair.iter().any(|cure| cure.aims.contains(&aim));
        let needs_two = self.allocator.zip(other.allocator).is_some_and(|(one, another)| one != another);
        // A plain allocator adds nothing to one of its own settings.
        let adds_nothing = has(Aim::Allocate) && self.allocator == other.allocator;
        // The sites of advice for all are those of the program as it is, so with another cure it has no line to give.
        let advises_all = pair.iter().any(|cure| cure.huge_pages == HugePages::All);
        if overlaps || needs_two || adds_nothing || advises_all || (has(Aim::MoreHugePages) && has(Aim::NoHugePages)) {
            return None;
        }
        let outside = if self.huge_pages == HugePages::Unchanged { other } else { self };
        let added = other.settings.iter().filter(|setting| !self.settings.contains(setting));
        Some(Self {
            name: format!("{} + {}", self.name, other.name),
            aims: [&self.aims[..], &other.aims].concat(),
            allocator: self.allocator.or(other.allocator),
            preloads: self.preloads.or(other.preloads),
            settings: self.settings.iter().chain(added).cloned().collect(),
            ..outside.clone()
        })
    }

    /// The variables to set. One that holds a list keeps what the user has in it.
    fn environment(&self) -> BTreeMap<String, String> {
        let mut environment = BTreeMap::<String, String>::new();
        for (variable, value) in &self.settings {
            let earlier = environment.remove(*variable).or_else(|| std::env::var(variable).ok());
            let value = match (*variable, earlier.filter(|earlier| !earlier.is_empty())) {
                // The first library wins, and in the other lists the last item.
                ("LD_PRELOAD", Some(earlier)) => format!("{value}:{earlier}"),
                ("GLIBC_TUNABLES", Some(earlier)) => format!("{earlier}:{value}"),
                ("MALLOC_CONF" | "GODEBUG", Some(earlier)) => format!("{earlier},{value}"),
                ("JAVA_TOOL_OPTIONS" | "NODE_OPTIONS", Some(earlier)) => format!("{earlier} {value}"),
                _ => value.clone(),
            };
            environment.insert((*variable).to_owned(), value);
        }
        environment
    }

    pub(super) fn launch(&self) -> Launch {
        Launch {
            environment: self.environment(),
            denies_huge_pages: self.huge_pages == HugePages::None,
            advice: self.scope.clone().map(|scope| Advice { scope, is_sham: false }),
        }
    }

    /// How much it takes to ship: a point for a setting, and more for a library or a change to the program.
    pub(super) fn complexity(&self) -> usize {
        let change = match self.huge_pages {
            HugePages::Unchanged => 0,
            HugePages::None => 5,
            HugePages::Sites => 6,
            HugePages::All => 20,
        };
        self.settings.len() + 2 * usize::from(self.preloads.is_some()) + change
    }

    /// Whether it may give huge pages to a sparse mapping.
    pub(super) fn may_swell(&self) -> bool {
        self.aims.contains(&Aim::MoreHugePages) && self.huge_pages != HugePages::Sites
    }

    /// What shows that `run` went as if the cure had not been applied, if anything does.
    pub(super) fn lack_of_effect(&self, run: &Run, loaded: Option<&Loaded>, baseline: &Arm) -> Option<String> {
        if self.preloads.is_some_and(|library| !loaded.is_some_and(|loaded| loaded.has(library))) {
            return Some("the library was not seen in the program".to_owned());
        }
        let (huge, usual_huge) = (run.huge_bytes.unwrap_or(0), baseline.huge_bytes.unwrap_or(0));
        let (faults, usual_faults) = (run.fault_count?, baseline.fault_count?);
        let (peak, usual_peak) = (run.peak_resident_bytes?, baseline.peak_resident_bytes?);
        let has_fewer_faults = faults < usual_faults - usual_faults / 50;
        self.aims.iter().find_map(|aim| match aim {
            // Huge pages that come and go can fall between two looks, but they still spare faults.
            Aim::MoreHugePages if huge <= usual_huge && (self.preloads.is_some() || !has_fewer_faults) => {
                Some(format!("it got {} in huge pages, no more than the baseline", bytes(huge)))
            }
            Aim::NoHugePages if huge >= usual_huge => Some(format!("it still got {} in huge pages", bytes(huge))),
            Aim::KeepMemory if !has_fewer_faults => Some("it took no fewer page faults".to_owned()),
            Aim::GrowHeap if !has_fewer_faults && peak.abs_diff(usual_peak) < usual_peak / 50 => {
                Some("its memory and page faults stayed the same".to_owned())
            }
            _ => None,
        })
    }
}

/// The cures that fit and need no adviser, the likeliest first. `notes` gets what was left out, and why.
pub(super) fn fitting(
    diagnosis: &Diagnosis,
    loaded: &Loaded,
    host: &HugePageHost,
    notes: &mut Vec<String>,
) -> Vec<Cure> {
    let wants_huge = has_small_pages(diagnosis) && host.ban().is_none();
    let mut cures = runtime_switches(diagnosis, loaded, wants_huge);
    if !loaded.is_go {
        if !ALLOCATORS.iter().any(|allocator| loaded.has(allocator.prefix)) {
            let tunable = |name, aim, value| Cure {
                allocator: Some("glibc"),
                ..Cure::new(name, &[aim], &[("GLIBC_TUNABLES", value)])
            };
            let keeping = GLIBC_KEEPS_MEMORY.iter().filter(|_| churns(diagnosis));
            cures.extend(keeping.map(|(name, value)| tunable(*name, Aim::KeepMemory, *value)));
            cures.extend(wants_huge.then(|| tunable("glibc huge pages", Aim::MoreHugePages, "glibc.malloc.hugetlb=1")));
        }
        if loaded.has("libc.so") || loaded.has("libc-2") {
            cures.extend(allocators(diagnosis, loaded, wants_huge, notes));
        } else {
            notes.push(
                "No other allocator was tried: the program was not seen to load glibc, so it may be static.".to_owned(),
            );
        }
    }
    if diagnosis.huge_bytes >= Some(huge_page_size() as u64) {
        cures.push(Cure { huge_pages: HugePages::None, ..Cure::new("no huge pages", &[Aim::NoHugePages], &[]) });
    }
    cures
}

fn runtime_switches(diagnosis: &Diagnosis, loaded: &Loaded, wants_huge: bool) -> Vec<Cure> {
    let switch = |name, aim, variable, value: &str| Cure::new(name, &[aim], &[(variable, value)]);
    let mut cures = Vec::new();
    if loaded.has("libjvm.") {
        let (options, heap) = ("JAVA_TOOL_OPTIONS", format!("-Xms{}m", (2 * diagnosis.peak_resident_bytes) >> 20));
        cures.extend(
            wants_huge.then(|| switch("JVM huge pages", Aim::MoreHugePages, options, "-XX:+UseTransparentHugePages")),
        );
        cures.push(switch("JVM larger first heap", Aim::GrowHeap, options, &heap));
    }
    if loaded.is_go {
        cures.push(switch("Go GOGC=200", Aim::GrowHeap, "GOGC", "200"));
        cures.push(switch("Go GOGC=400", Aim::GrowHeap, "GOGC", "400"));
        cures
            .extend(churns(diagnosis).then(|| switch("Go lazy release", Aim::KeepMemory, "GODEBUG", "madvdontneed=0")));
    }
    if loaded.files.contains("node") || loaded.has("libnode.") {
        cures.push(switch("Node larger young space", Aim::GrowHeap, "NODE_OPTIONS", "--max-semi-space-size=64"));
    }
    cures
}

fn allocators(diagnosis: &Diagnosis, loaded: &Loaded, wants_huge: bool, notes: &mut Vec<String>) -> Vec<Cure> {
    let (mut plain, mut tuned, mut missing) = (Vec::new(), Vec::new(), Vec::new());
    for allocator in &ALLOCATORS {
        let library = match allocator.installed() {
            _ if loaded.has(allocator.prefix) => None,
            Some(library) => Some(library),
            None => {
                missing.push(format!("{} ({})", allocator.name, allocator.package));
                continue;
            }
        };
        let cure = |suffix: &str, aim, settings: &[(&'static str, &'static str)]| {
            let preload = library.as_deref().map(|library| ("LD_PRELOAD", library));
            let settings: Vec<_> = preload.into_iter().chain(settings.iter().copied()).collect();
            let cure = Cure::new(format!("{}{suffix}", allocator.name), &[aim], &settings);
            Cure { allocator: Some(allocator.name), preloads: preload.map(|_| allocator.prefix), ..cure }
        };
        plain.extend(library.is_some().then(|| cure("", Aim::Allocate, &[])));
        let has_huge = wants_huge && !allocator.uses_huge_pages.is_empty();
        tuned.extend(has_huge.then(|| cure(" huge pages", Aim::MoreHugePages, allocator.uses_huge_pages)));
        tuned.extend(churns(diagnosis).then(|| cure(" keeping memory", Aim::KeepMemory, allocator.keeps_memory)));
    }
    if !missing.is_empty() {
        notes.push(format!(
            "Not installed, and so not tried: {}. Debian's packages are in brackets.",
            missing.join(", ")
        ));
    }
    [plain, tuned].concat()
}

impl Allocator {
    fn installed(&self) -> Option<String> {
        let own = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let usual = ["/usr/local/lib", "/usr/local/lib64", &multiarch, "/usr/lib64", "/usr/lib"].map(PathBuf::from);
        let folders = std::env::split_paths(&own).filter(|folder| folder.is_absolute()).chain(usual);
        let mut paths = folders.flat_map(|folder| self.libraries.iter().map(move |library| folder.join(library)));
        paths.find(|path| path.is_file())?.into_os_string().into_string().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitting_for(files: &[&str], is_go: bool, repeat_faults: u64, peak_resident_bytes: u64) -> Vec<Cure> {
        let diagnosis = Diagnosis { repeat_faults, peak_resident_bytes, ..Diagnosis::default() };
        let loaded = Loaded { files: files.iter().map(|&file| file.to_owned()).collect(), is_go, resident_bytes: 0 };
        let host = HugePageHost { enabled: Some("madvise".to_owned()), ..HugePageHost::default() };
        fitting(&diagnosis, &loaded, &host, &mut Vec::new())
    }

    fn named<'a>(cures: &'a [Cure], name: &str) -> &'a Cure {
        cures.iter().find(|cure| cure.name == name).unwrap()
    }

    #[test]
    fn only_cures_that_fit_are_offered() {
        assert!(fitting_for(&["static"], false, 0, 1 << 20).is_empty());
        assert!(fitting_for(&["server"], true, 9000, 1 << 30).iter().all(|cure| cure.name.starts_with("Go ")));
        let own = fitting_for(&["libc.so.6", "libjemalloc.so.2"], false, 9000, 1 << 30);
        assert!(own.iter().all(|cure| !cure.name.starts_with("glibc") && cure.name != "jemalloc"));
        assert!(named(&own, "jemalloc huge pages").preloads.is_none());
    }

    #[test]
    fn cures_combine_if_they_differ_in_aim_and_agree_on_the_allocator() {
        let cures = [
            fitting_for(&["libjvm.so"], false, 9000, 1 << 30),
            fitting_for(&["libc.so.6", "libjemalloc.so.2"], false, 9000, 1 << 30),
        ]
        .concat();
        let both = |one, other| named(&cures, one).with(named(&cures, other));
        let tunables = both("glibc top pad", "glibc huge pages").unwrap().environment();
        assert!(tunables["GLIBC_TUNABLES"].ends_with("top_pad=0x4000000:glibc.malloc.hugetlb=1"));
        assert!(both("JVM huge pages", "jemalloc keeping memory").is_some());
        assert!(both("glibc top pad", "glibc no trimming").is_none());
        assert!(both("glibc top pad", "jemalloc huge pages").is_none());
    }
}
