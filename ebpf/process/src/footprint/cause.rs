//! Why a mapping has no huge pages. The checks follow the kernel's order, so the first that fails is the cause.

use std::collections::HashMap;

use faultline_account::{Mapping, MappingPurpose, SmallPageCause};
use faultline_host::smaps::Area;
use faultline_host::{huge_page_size, page_size, thp_mode};

/// The most mappings whose huge bytes are remembered from one look to the next.
const MOST_REMEMBERED: usize = 4096;

/// The host's modes, and what has happened since watching began.
#[derive(Default)]
pub(super) struct Causes {
    pub(super) mode: Option<String>,
    pub(super) shared_mode: Option<String>,
    /// Whether anonymous memory can get huge pages below the full size.
    pub(super) smaller_sizes: bool,
    /// The whole host's counts of refusals and splits at the start.
    first_counts: [u64; 2],
    /// What they have gained.
    pub(super) gained: [u64; 2],
    /// The most huge bytes seen in each mapping, by process and first address.
    most_huge: HashMap<(Option<u32>, u64), u64>,
}

impl Causes {
    pub(super) fn since_now() -> Self {
        let full = huge_page_size();
        let mut smaller =
            std::iter::successors(Some(2 * page_size()), |size| Some(size * 2)).take_while(|&size| size < full);
        let mode = |size, name| thp_mode(size, name).map(|(mode, _)| mode);
        let is_on = |size| mode(size, "enabled").is_some_and(|mode| mode != "never");
        Self {
            mode: mode(full, "enabled"),
            shared_mode: mode(full, "shmem_enabled"),
            smaller_sizes: smaller.any(is_on),
            first_counts: host_counts(),
            ..Self::default()
        }
    }

    pub(super) fn refresh(&mut self) {
        let now = host_counts();
        self.gained = [0, 1].map(|index| now[index].saturating_sub(self.first_counts[index]));
    }

    /// `None` if half of `mapping` is in huge pages, or it is a file's.
    pub(super) fn of(&mut self, mapping: &Mapping, area: &Area, is_disabled: bool) -> Option<SmallPageCause> {
        let (start, end, huge) = (area.range.start, area.range.end, huge_page_size() as u64);
        if self.most_huge.len() == MOST_REMEMBERED {
            self.most_huge.clear();
        }
        let most_huge = self.most_huge.entry((mapping.pid, start)).or_default();
        *most_huge = mapping.huge_bytes.max(*most_huge);
        let obtained = mapping.huge_bytes + mapping.smaller_huge_bytes.unwrap_or(0);
        if mapping.purpose == MappingPurpose::File || obtained * 2 >= mapping.resident_bytes {
            return None;
        }
        let is_shared = matches!(mapping.purpose, MappingPurpose::Memfd | MappingPurpose::Shared);
        // A host's count explains a mapping only if it covers a good part of the huge pages that are missing.
        let missing = (mapping.resident_bytes - obtained).div_ceil(2 * huge);
        let [refusals, splits] = self.gained;
        Some(match if is_shared { &self.shared_mode } else { &self.mode }.as_deref() {
            _ if area.has("nh") => SmallPageCause::AdvisedAgainst,
            _ if is_disabled => SmallPageCause::Disabled,
            None | Some("never" | "deny") if is_shared => SmallPageCause::SharedMemoryMode,
            None | Some("never") => SmallPageCause::HostMode,
            _ if start.next_multiple_of(huge) + huge > end => SmallPageCause::TooSmall,
            Some("madvise" | "advise") if !area.has("hg") => SmallPageCause::NotAdvised,
            // `PR_THP_DISABLE_EXCEPT_ADVISED` shows nowhere else.
            Some("always") if !area.has("hg") && !area.may_be_huge => SmallPageCause::NotAdvised,
            _ if *most_huge * 2 >= mapping.resident_bytes => SmallPageCause::Split,
            _ if refusals >= missing => SmallPageCause::Refused,
            _ if splits >= missing => SmallPageCause::Split,
            _ => SmallPageCause::TouchedFirst,
        })
    }
}

fn host_counts() -> [u64; 2] {
    let counts = procfs::vmstat().unwrap_or_default();
    let count = |key: &str| counts.get(key).map_or(0, |count| count.unsigned_abs());
    [count("thp_fault_fallback") + count("thp_file_fallback"), count("thp_split_pmd")]
}
